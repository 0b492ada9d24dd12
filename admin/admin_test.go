package admin_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/admin"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

var anyone = admin.Options{Authorize: func(*http.Request) bool { return true }}

func mount(door *doorstep.Door, options admin.Options) http.Handler {
	return http.StripPrefix("/door", admin.Handler(door, options))
}

func shop(door *doorstep.Door) http.Handler {
	policy := doorstep.Policy{TTL: time.Hour, StaleWhileRevalidate: time.Hour, IgnoreQuery: []string{"utm_*"}}
	user := doorstep.PerUser(func(r *http.Request) string { return r.Header.Get("Authorization") })
	mux := http.NewServeMux()
	mux.Handle("/p/", kit.Public(door, policy).Ceiling(9).Handler(kit.Numbered(0, `Cache-Groups: "products"`)))
	mux.Handle("/me/", door.Chain().For(user).Cache(policy).Handler(kit.Numbered(0, "X-Card: secret-card")))
	mux.Handle("/members/", door.Chain().For(doorstep.Everyone).Cache(policy).Handler(kit.Numbered(0)))
	mux.Handle("/dry", kit.Public(door, policy).DryRun(true).Handler(kit.Numbered(0)))
	return mux
}

func post(h http.Handler, form string, headers ...string) kit.Reply {
	r := kit.Request("POST", "/door/", append(headers, "Content-Type: application/x-www-form-urlencoded")...)
	r.Body = io.NopCloser(strings.NewReader(form))
	return kit.Do(h, r)
}

type report struct {
	Routes []struct {
		Route                 string
		HitRate, LoadMultiple float64
		Advice                []doorstep.Advice
		HitRates              []float64
	}
	History    []struct{ RequestsPerSecond, HitRate float64 }
	Ceiling    doorstep.CeilingStats
	MostRead   []struct{ Path string }
	Mismatches []doorstep.Mismatch
	Stored     struct {
		Entries []struct {
			State   string
			Private bool
			Age     time.Duration
		}
	}
}

func read(t *testing.T, page http.Handler, query string) (r report) {
	t.Helper()
	reply := kit.Get(page, "/door/?"+query, "Accept: Application/JSON")
	if err := json.Unmarshal(reply.Body.Bytes(), &r); err != nil || reply.Code != 200 {
		t.Fatalf("got %d %q: %v", reply.Code, reply.Body, err)
	}
	return r
}

func TestReport(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, admin.Options{})
		kit.Get(page, "/door/").WantStatus(t, 200, "Content-Type: text/html; charset=utf-8", "Cache-Control: no-store")
		kit.Pass(10 * time.Minute)
		for i := range 20 {
			kit.Get(h, fmt.Sprint("/p/", i%4/3))
			kit.Get(h, "/p/0", "Cookie: theme=dark")
		}
		kit.Get(h, "/dry")
		kit.Get(h, "/dry")
		kit.Pass(5 * time.Second)

		r := read(t, page, "url=/p/1%3Futm_source=mail")
		if p := r.Routes[0]; p.Route != "/p/" || p.HitRate != 18.0/40 || p.LoadMultiple != 40.0/22 || p.Advice[0].Name != "theme" || p.HitRates[58] != -1 || p.HitRates[59] != p.HitRate {
			t.Errorf("got the route %+v", p)
		}
		if len(r.History) != 60 || r.History[59].RequestsPerSecond != 42.0/5 || r.Ceiling.CeilingSize != 9 || len(r.Mismatches) != 1 {
			t.Errorf("got %+v", r)
		}
		if got := fmt.Sprint(r.MostRead, r.Stored.Entries); got != "[{/p/0} {/p/1}] [{fresh false 5s}]" {
			t.Errorf("got %s", got)
		}
		html := kit.Get(page, "/door/?url=/p/1").Body.String()
		for _, want := range []string{"45.0%", "IgnoreCookies", "bypass: credentials", "Mismatches", "fresh", "read-only", "</html>"} {
			if !strings.Contains(html, want) {
				t.Errorf("the page lacks %q", want)
			}
		}
		kit.Get(page, "/door/?url=products").WantStatus(t, 400)
	})
}

func TestNothingPrivateIsShown(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		for range 20 {
			kit.Get(h, "/me/secret-order", "Authorization: secret-alice")
			kit.Get(h, "/me/", "Authorization: secret-alice")
			kit.Get(h, "/members/secret-plan")
			kit.Get(h, "/p/1?token=secret-token", "X-Tenant: secret-tenant")
			kit.Get(h, "/p/1", "Cookie: sid=secret-session")
		}
		if entries := read(t, page, "url=/me/").Stored.Entries; len(entries) != 1 || !entries[0].Private {
			t.Errorf("got %+v, want one private entry", entries)
		}
		for _, query := range []string{"url=/me/", "url=/me/&format=json"} {
			if body := kit.Get(page, "/door/?"+query).Body.String(); strings.Contains(body, "secret") || strings.Contains(body, "v1") {
				t.Errorf("%s shows a secret or a body:\n%s", query, body)
			}
		}
	})
}

func TestWhatAClientSentStaysText(t *testing.T) {
	const markup = `"'><script>alert(1)</script>`
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		target := "/p/" + url.PathEscape(markup)
		for range 20 {
			r := kit.Request("GET", target)
			r.Host = markup
			kit.Do(h, r)
			kit.Get(h, "/p/1", "Cookie: "+markup+"=1")
			r = kit.Request("GET", "/dry")
			r.Header.Set("X-B3-"+markup, fmt.Sprint(time.Now()))
			kit.Do(h, r)
		}
		for _, reply := range []kit.Reply{
			kit.Get(page, "/door/?url="+url.QueryEscape("/p/"+markup)+"&done="+url.QueryEscape(markup)),
			post(page, "action=suspend&target="+url.QueryEscape(markup)),
		} {
			if body := reply.Body.String(); strings.Contains(body, "<script") || !strings.Contains(body, "&lt;script&gt;") {
				t.Errorf("want the markup as text, got:\n%s", body)
			}
		}
	})
}

func TestActions(t *testing.T) {
	for _, target := range []string{"by=tag&target=products", "by=url&target=+https://shop.example/p/1+", "by=prefix&target=/p/"} {
		for action, want := range map[string]string{"purge": "v2", "expire": "v1"} {
			kit.Bubble(t, action+" "+target, func(t *testing.T, door *doorstep.Door) {
				h, page := shop(door), mount(door, anyone)
				kit.Get(h, "/p/1")
				post(page, "action="+action+"&"+target, "Sec-Fetch-Site: same-origin").WantStatus(t, 303, "Location: ?done="+action)
				kit.Get(h, "/p/1").Want(t, 200, want)
				kit.Pass(time.Second)
				kit.Get(h, "/p/1").Want(t, 200, "v2")
			})
		}
	}
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		kit.Get(h, "/p/1")
		post(page, "action=suspend&target=/p/", "Accept: application/json").WantStatus(t, 200, "Content-Type: application/json")
		kit.Get(h, "/p/1").Want(t, 200, "v2")
		post(page, "action=resume&target=/p/").WantStatus(t, 303)
		for _, bad := range []string{"", "action=purge&by=prefix&target=", "action=purge&by=url&target=p", "action=drop&by=tag&target=products", "target=" + strings.Repeat("x", 1<<17)} {
			post(page, bad).WantStatus(t, 400)
		}
		kit.Get(h, "/p/1").Want(t, 200, "v1")
	})
}

func TestActionsAreGuarded(t *testing.T) {
	const purge = "action=purge&by=prefix&target=/"
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := shop(door)
		kit.Get(h, "/p/1")
		guarded := mount(door, admin.Options{Authorize: func(r *http.Request) bool { return r.Header.Get("X-Role") == "operator" }})
		post(mount(door, admin.Options{}), purge).WantStatus(t, 403)
		post(guarded, purge).WantStatus(t, 403)
		post(guarded, purge, "X-Role: operator", "Sec-Fetch-Site: cross-site").WantStatus(t, 403)
		post(guarded, purge, "X-Role: operator", "Origin: https://elsewhere.example").WantStatus(t, 403)
		kit.Get(guarded, "/door/?"+purge, "X-Role: operator").WantStatus(t, 200)
		kit.Do(guarded, kit.Request("DELETE", "/door/", "X-Role: operator")).WantStatus(t, 405)
		kit.Get(h, "/p/1").Want(t, 200, "v1")
		post(guarded, purge, "X-Role: operator").WantStatus(t, 303)
		kit.Get(h, "/p/1").Want(t, 200, "v2")
	})
}
