package middleware_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

const secret = "s3cr3t"

// page answers by its path and its parameter q.
func page(w http.ResponseWriter, r *http.Request) { kit.Say(w, r.URL.Path+r.URL.Query().Get("q")) }

func TestAdviceNamesWhatCostsMostHits(t *testing.T) {
	languages := []string{"en", "de", "fr"}
	for _, c := range []struct {
		cause, name, fix string
		handler          http.HandlerFunc
		request          func(i int) *http.Request
	}{
		{"cookie", "theme", `IgnoreCookies: []string{"theme"}`, page, func(i int) *http.Request {
			return kit.Request("GET", "/p/1", fmt.Sprint("Cookie: _ga=1; theme=", secret, i%2, "; ", secret, "; ", secret, "=="))
		}},
		{"cookie", "JSESSIONID", "PerUser", page, func(int) *http.Request { return kit.Request("GET", "/p/1", "Cookie: JSESSIONID="+secret) }},
		{"cookie", "who", "", func(w http.ResponseWriter, r *http.Request) { kit.Say(w, r.Header.Get("Cookie")) }, func(i int) *http.Request {
			return kit.Request("GET", "/p/1", fmt.Sprint("Cookie: who=", secret, i%9))
		}},
		{"invalidated", "POST /p/{id}", "Expire", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Groups", `"likes"`)
			w.Header().Set("Cache-Group-Invalidation", `"likes"`)
			page(w, r)
		}, func(i int) *http.Request { return kit.Request([]string{"GET", "POST"}[i%2], fmt.Sprint("/p/", i%2)) }},
		{"invalidated", "POST /p/{id}", "ReadOnly", page, func(i int) *http.Request { return kit.Request([]string{"GET", "POST"}[i%2], "/p/1") }},
		{"credentials", "Authorization", "PerUser", page, func(int) *http.Request {
			return kit.Request("GET", "/p/1", "Authorization: "+secret, "Cookie: theme=1")
		}},
		{"unique-header", "Acme-Hop", `IgnoreHeaders: []string{"Acme-Hop"}`, page, func(i int) *http.Request {
			return kit.Request("GET", fmt.Sprint("/p/1?q=", i%7), fmt.Sprint("Acme-Hop: ", secret, i), "Accept-Language: "+languages[i%3])
		}},
		{"header", "X-Build", `IgnoreHeaders: []string{"X-Build"}`, page, func(i int) *http.Request {
			return kit.Request("GET", fmt.Sprint("/p/", i/8), fmt.Sprint("X-Build: ", secret, i%4))
		}},
		{"parameter", "gclid", `IgnoreQuery: []string{"gclid"}`, page, func(i int) *http.Request {
			return kit.Request("GET", fmt.Sprint("/p/1?q=", i%5, "&gclid=", secret, i))
		}},
		{"invalidated", "PUT /p/{id}", "SkipUnchanged", page, func(i int) *http.Request { return kit.Request([]string{"GET", "PUT"}[i%2], "/p/"+secret) }},
		{"body-limit", "", "MaxBody: 1 << 12", func(w http.ResponseWriter, _ *http.Request) {
			for range 30 {
				kit.Say(w, strings.Repeat("x", 100))
			}
		}, func(int) *http.Request { return kit.Request("GET", "/p/1") }},
		{"set-cookie", "seen", "", kit.Numbered(0, "Set-Cookie: seen="+secret).ServeHTTP, func(int) *http.Request { return kit.Request("GET", "/p/1") }},
	} {
		for _, dry := range []bool{false, true} {
			kit.Bubble(t, fmt.Sprint(c.cause, " ", c.name, ", dry ", dry), func(t *testing.T, door *doorstep.Door) {
				mux := http.NewServeMux()
				mux.Handle("/p/{id}", kit.Public(door, doorstep.Policy{TTL: time.Minute, MaxBody: 1000}).DryRun(dry).Handler(c.handler))
				for i := range 200 {
					kit.Do(mux, c.request(i))
				}
				advice := door.Advice()
				if len(advice) != 1 {
					t.Fatalf("got %+v, want one piece of advice", advice)
				}
				if a := advice[0]; a.Route != "/p/{id}" || a.Cause != c.cause || a.Name != c.name || !strings.Contains(a.Fix, c.fix) || (a.Fix == "") != (c.fix == "") || a.Share < 0.3 ||
					!strings.Contains(a.Problem, c.name) || strings.Contains(fmt.Sprint(a), secret) {
					t.Errorf("got %+v, want %s %s with the fix %s and no value", a, c.cause, c.name, c.fix)
				}
				kit.Pass(10 * time.Minute)
				if advice := door.Advice(); len(advice) > 0 {
					t.Errorf("got %+v for requests of ten minutes ago", advice)
				}
			})
		}
	}
}

func TestNoAdviceAgainstWhatChoosesTheResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log kit.Log
		door := kit.Door(t, doorstep.Config{Logger: log.Logger()})
		h := kit.Public(door, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if q := r.URL.Query().Get("q"); len(q) > 2 || r.URL.Path == "/search" && q[0] < '5' {
				kit.Say(w, "nothing found")
			} else {
				kit.Say(w, q+r.Header.Get("X-Tenant"))
			}
		}))
		random := rand.New(rand.NewPCG(1, 2))
		for range 2000 {
			kit.Get(h, fmt.Sprint("/search?q=", random.IntN(120)), fmt.Sprint("X-Tenant: ", random.IntN(20)))
		}
		if advice := door.Advice(); len(advice) > 0 || log.String() != "" {
			t.Errorf("got %+v and the log %q", advice, log.String())
		}
	})
}

func TestAHeaderThatStopsAllHitsIsLoggedOnce(t *testing.T) {
	for _, dry := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var log kit.Log
			door := kit.Door(t, doorstep.Config{Logger: log.Logger()})
			h := kit.Public(door, kit.Minute).DryRun(dry).Handler(http.HandlerFunc(page))
			for i := range 3000 {
				kit.Get(h, fmt.Sprint("/", i%50), fmt.Sprint("Acme-Hop: ", secret, i), "Accept: */*", fmt.Sprint("X-Request-Id: ", i))
			}
			text := log.String()
			if strings.Count(text, "\n") != 1 || !strings.Contains(text, "Acme-Hop") || !strings.Contains(text, "IgnoreHeaders") || strings.Contains(text, secret) {
				t.Errorf("dry %v: got the log %q, want one line with the name and the fix", dry, text)
			}
			if advice := door.Advice(); len(advice) != 1 || advice[0].Share < 0.5 {
				t.Errorf("dry %v: got %+v from a sample", dry, advice)
			}
		})
	}
}

func TestAdviceFindsAFaultThatBeginsLate(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{TTL: 24 * time.Hour}).Handler(kit.Numbered(0))
		for range 5000 {
			kit.Get(h, "/")
		}
		kit.Pass(time.Hour)
		for range 20 {
			kit.Get(h, "/", "Cookie: consent=1")
		}
		if advice := door.Advice(); len(advice) != 1 || advice[0].Share < 0.9 {
			t.Errorf("got %+v, want the cookie for nearly all recent requests", advice)
		}
	})
}

func TestNoAdviceToIgnoreASessionsCookie(t *testing.T) {
	door := kit.Door(t, doorstep.Config{SessionCookies: []string{"acct"}})
	h := kit.Public(door, kit.Minute).Handler(kit.Numbered(0))
	for range 20 {
		kit.Get(h, "/", "Cookie: acct=1")
		kit.Get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Set-Cookie", "_gorilla_csrf=1")
			h.ServeHTTP(w, r)
		}), "/")
	}
	if advice := door.Advice(); len(advice) != 2 || strings.Contains(advice[0].Fix+advice[1].Fix, "IgnoreCookies") {
		t.Errorf("got %+v, want both cookies named, and neither ignored", advice)
	}
}
