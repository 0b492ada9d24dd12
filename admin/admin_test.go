package admin_test

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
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
		Recent                struct{ Reads, Writes, HandlerRuns int }
		Mismatched            int
		Advice                []doorstep.Advice
		HitRates              []float64
	}
	History  []struct{ RequestsPerSecond, HitRate float64 }
	Refusals []struct {
		Route, Layer   string
		Ceiling, Count int
		Since, Until   time.Time
		Ongoing        bool
	}
	Ceiling  doorstep.CeilingStats
	Ceilings []doorstep.CeilingState
	Redis    struct {
		State     string
		AwaySince time.Time
	}
	MostRead   []struct{ Path string }
	Mismatches []doorstep.Mismatch
	Stored     struct {
		Entries []struct {
			Query, State string
			Private      bool
			Age          time.Duration
		}
	}
}

// text returns a page as it reads, with its tags.
func text(reply kit.Reply) string { return html.UnescapeString(reply.Body.String()) }

func wantText(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got[max(strings.Index(got, "<header>"), 0):])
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
		if len(r.History) != 60 || r.History[59].RequestsPerSecond != 42.0/5 || r.Ceiling.CeilingSize != 9 || len(r.Mismatches) != 1 || r.Routes[1].Mismatched != 1 {
			t.Errorf("got %+v", r)
		}
		if got := fmt.Sprint(r.MostRead, r.Stored.Entries); got != "[{/p/0} {/p/1}] [{ fresh false 5s}]" {
			t.Errorf("got %s", got)
		}
		wantText(t, text(kit.Get(page, "/door/?url=/p/1")), "45.0%", "makes requests private", "bypass: credentials", `id="mismatches"`,
			"mismatches in all <b>1<", "fresh", "read-only", "<span>"+clock(time.Now().Add(-295*time.Second)), "<span>"+clock(time.Now()), "</html>")
		kit.Get(page, "/door/?url=products").WantStatus(t, 400)
	})
}

func TestNothingPrivateIsShown(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		for range 20 {
			kit.Get(h, "/me/secret-order", "Authorization: secret-alice")
			kit.Get(h, "/me/?q=secret-search", "Authorization: secret-alice")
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
			kit.Get(h, "/p/2?"+markup)
			r = kit.Request("GET", "/dry")
			r.Header.Set("X-B3-"+markup, fmt.Sprint(time.Now()))
			kit.Do(h, r)
		}
		for _, reply := range []kit.Reply{
			kit.Get(page, "/door/?url="+url.QueryEscape("/p/"+markup)+"&done="+url.QueryEscape(markup)),
			kit.Get(page, "/door/?url=/p/2"),
			post(page, "action=suspend&target="+url.QueryEscape(markup)),
			post(page, "action=purge&by=url&target="+url.QueryEscape(markup)),
			submit(t, page, "action=purge&by=tag&target="+url.QueryEscape(markup)),
		} {
			if body := reply.Body.String(); strings.Contains(body, "<script") || !strings.Contains(body, "&lt;script&gt;") {
				t.Errorf("want the markup as text, got:\n%s", body)
			}
		}
	})
}

func clock(t time.Time) string { return t.Format(time.TimeOnly) }

func TestALookUpListsEveryQuery(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		for _, target := range []string{"/p/1?page=1&utm_source=mail", "/p/1?page=2", "/p/1", "/p/1/2", "/p/10"} {
			kit.Get(h, target)
			kit.Pass(time.Second)
		}
		for target, want := range map[string]string{"/p/1": ",page=2,page=1,", "/p/1?page=1": "page=1,,page=2,", "localhost:8080/p/1#top": ",page=2,page=1,"} {
			var got string
			for _, e := range read(t, page, "url="+url.QueryEscape(target)).Stored.Entries {
				got += e.Query + ","
			}
			if got != want {
				t.Errorf("%s has the queries %q, want %q", target, got, want)
			}
		}
	})
}

func TestFiguresAreRecentAndOfReads(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		mux, page, cached := http.NewServeMux(), mount(door, anyone), kit.Public(door, doorstep.Policy{TTL: time.Hour})
		mux.Handle("/gone-cold/", cached.Handler(kit.Numbered(0)))
		mux.Handle("/idle", cached.Handler(kit.Numbered(0)))
		mux.Handle("/written/", cached.Handler(kit.Numbered(0)))
		mux.Handle("/search", cached.ReadOnly().Handler(kit.Numbered(0)))
		mux.Handle("/refusing/", cached.Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 2}).Handler(kit.Numbered(0)))
		for range 300 {
			kit.Get(mux, "/gone-cold/")
			kit.Get(mux, "/idle")
		}
		kit.Pass(70 * time.Second)
		for i := range 150 {
			kit.Get(mux, fmt.Sprint("/gone-cold/", i))
		}
		for i := range 10 {
			kit.Get(mux, "/written/a")
			kit.Do(mux, kit.Request("PUT", "/written/b"))
			kit.Do(mux, kit.Request("POST", "/search"))
			kit.Get(mux, fmt.Sprint("/refusing/", i))
		}
		var got []string
		for _, r := range read(t, page, "").Routes {
			got = append(got, fmt.Sprint(r.Route, " ", r.Recent, r.HitRate, r.LoadMultiple))
		}
		want := []string{"/gone-cold/ {150 0 150} 0 1", "/written/ {10 10 11} 0.9 10", "/refusing/ {10 0 2} 0 1", "/search {10 0 1} 0.9 10", "/idle {0 0 0} -1 -1"}
		if !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
		wantText(t, text(kit.Get(page, "/door/")), `data-label="Handler runs">150`, `data-label="Hit rate">–`)
	})
}

func TestRefusalsSayWhoAndSinceWhen(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		mux, page, began := http.NewServeMux(), mount(door, anyone), time.Now()
		mux.Handle("/stopped", door.Chain().Ceiling(1).Handler(kit.Numbered(time.Second)))
		mux.Handle("/unused", door.Chain().Ceiling(7).Handler(kit.Numbered(time.Second)))
		mux.Handle("/present", door.Chain().Ceiling(2).Handler(kit.Numbered(time.Second)))
		overload := func(route string, seconds int) {
			for range seconds {
				kit.Herd(3, func(int) kit.Reply { return kit.Get(mux, route) })
			}
		}
		kit.Pass(time.Second / 2) // so that no request ties with a sample
		overload("/present", 10)  // a period of its own
		overload("/stopped", 110)
		overload("/present", 360)

		r := read(t, page, "")
		var got []string
		for _, f := range r.Refusals {
			got = append(got, fmt.Sprint(f.Route, " ", f.Layer, f.Ceiling, f.Ongoing, f.Count, f.Since.Sub(began), f.Until.Sub(began)))
		}
		if want := []string{"/present ceiling3 true 360 2m5s 8m0s", "/stopped ceiling1 false 220 15s 2m0s"}; !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
		if len(r.Ceilings) != 2 || r.Ceilings[0].Limit != 1 || r.Ceilings[1].Limit != 2 {
			t.Errorf("got the ceilings %+v", r.Ceilings)
		}
		wantText(t, text(kit.Get(page, "/door/")), "refusing now", clock(began.Add(125*time.Second)), "stopped at "+clock(began.Add(2*time.Minute)), "Ceiling 3, fixed")

		kit.Pass(15 * time.Second)
		if strings.Contains(text(kit.Get(page, "/door/")), "refusing now") {
			t.Error("a ceiling is said to refuse 15 s after it stopped")
		}
		kit.Pass(time.Hour)
		if old := read(t, page, "").Refusals; len(old) > 0 {
			t.Errorf("an hour later there is still %+v", old)
		}
	})
}
