package middleware_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A pair serves two requests, and returns their replies.
type pair func(h http.Handler, a, b *http.Request) (kit.Reply, kit.Reply)

// bothWays runs test for two callers who come one after the other, and for two who overlap.
func bothWays(t *testing.T, name string, test func(*testing.T, *doorstep.Door, pair)) {
	t.Helper()
	kit.Bubble(t, name+"/in turn", func(t *testing.T, door *doorstep.Door) {
		test(t, door, func(h http.Handler, a, b *http.Request) (kit.Reply, kit.Reply) { return kit.Do(h, a), kit.Do(h, b) })
	})
	kit.Bubble(t, name+"/overlapping", func(t *testing.T, door *doorstep.Door) {
		test(t, door, func(h http.Handler, a, b *http.Request) (kit.Reply, kit.Reply) {
			first, second := kit.Start(h, a), kit.Start(h, b)
			return first.Wait(), second.Wait()
		})
	})
}

func get(target string, headers ...string) *http.Request {
	return kit.Request(http.MethodGet, target, headers...)
}

// echo takes a second, and answers with the request's named header.
func echo(name string, headers ...string) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
		time.Sleep(time.Second)
		kit.Add(w.Header(), headers...)
		kit.Say(w, r.Header.Get(name))
	})
}

func byHeader(name string) func(*http.Request) string {
	return func(r *http.Request) string { return r.Header.Get(name) }
}

// around returns h behind middleware that first calls before.
func around(h http.Handler, before func(http.ResponseWriter, *http.Request)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(w, r)
		h.ServeHTTP(w, r)
	})
}

func TestAResponseThatForbidsSharingIsNotShared(t *testing.T) {
	everyone := doorstep.PerUser(func(*http.Request) string { return "one account" })
	for _, headers := range [][]string{
		{"Cache-Control: private"},
		{"Cache-Control: no-store"},
		{"Cache-Control: no-cache"},
		{"Cache-Control: max-age=60", "Cache-Control: PRIVATE"},
		{`Cache-Control: max-age=60, private="Via"`},
		{"Cache-Control: max-age=60; private"},
		{"Cache-Control: max-age=0"},
		{"Expires: 0"},
		{"Pragma: no-cache"},
		{"Cache-Control: public, max-age=60", "Set-Cookie: session=1"},
		{"Vary: Accept, *"},
		{"Vary: X Name"},
		{`Cache-Groups: "unterminated`},
		{"Trailer: X-Sum"},
		{"Content-Length: 99"},
		{"Content-Type: Text/Event-Stream; charset=utf-8"},
	} {
		for name, audience := range map[string]doorstep.Audience{"public": doorstep.Public, "per user": everyone} {
			bothWays(t, fmt.Sprint(headers, name), func(t *testing.T, door *doorstep.Door, serve pair) {
				h := door.Chain().For(audience).Cache(kit.Minute).Handler(echo("Via", headers...))
				a, b := serve(h, get("/", "Via: a"), get("/", "Via: b"))
				a.Want(t, 200, "a")
				b.Want(t, 200, "b")
			})
		}
	}
	for _, status := range []int{206, 304} {
		bothWays(t, fmt.Sprint(status), func(t *testing.T, door *doorstep.Door, serve pair) {
			origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) {
				time.Sleep(time.Second)
				w.Header().Set("Cache-Control", "max-age=60")
				w.WriteHeader(status)
			})
			serve(kit.Public(door, kit.Minute).Handler(origin), get("/"), get("/"))
			origin.WantRuns(t, 2)
		})
	}
	bothWays(t, "429", func(t *testing.T, door *doorstep.Door, serve pair) {
		a, b := serve(kit.Public(door, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			w.Header().Set("Cache-Control", "max-age=60")
			w.WriteHeader(http.StatusTooManyRequests)
			kit.Say(w, r.Header.Get("Via"))
		})), get("/", "Via: a"), get("/", "Via: b"))
		a.Want(t, 429, "a")
		b.Want(t, 429, "b")
	})
}

func TestACookieReachesOnlyItsOwner(t *testing.T) {
	for _, name := range []string{"Set-Cookie", "set-cookie"} {
		bothWays(t, name, func(t *testing.T, door *doorstep.Door, serve pair) {
			h := kit.Public(door, kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
				time.Sleep(time.Second)
				w.Header()[name] = []string{fmt.Sprint("session=", run)}
				w.Header().Set("Cache-Control", "public, max-age=60")
				kit.Say(w, "body")
			}))
			a, b := serve(h, get("/"), get("/"))
			a.WantStatus(t, 200, "Set-Cookie: session=1", "Cache-Status: doorstep; fwd=uri-miss; detail=set-cookie")
			b.WantStatus(t, 200, "Set-Cookie: session=2")
		})
	}
}

func TestCredentialsBypassAPublicChain(t *testing.T) {
	for _, name := range []string{"Cookie", "Authorization", "x-api-key", "X-Auth-Token", "X-Forwarded-User"} {
		bothWays(t, name, func(t *testing.T, door *doorstep.Door, serve pair) {
			h := kit.Public(door, kit.Minute).Handler(echo(name))
			a, anonymous := serve(h, get("/", name+": a"), get("/"))
			a.Want(t, 200, "a", "Cache-Status: doorstep; fwd=bypass; detail=credentials")
			anonymous.Want(t, 200, "")
			kit.Get(h, "/", name+": b").Want(t, 200, "b")
		})
	}
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{CredentialHeaders: []string{"x-shop-login"}})
		h := kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 3}).Handler(kit.Numbered(0))
		kit.Get(h, "/").Want(t, 200, "v1")
		kit.Get(h, "/", "X-Shop-Login: a").Want(t, 200, "v2")
		kit.Get(h, "/?api_key=a").Want(t, 200, "v3", "Cache-Status: doorstep; fwd=bypass; detail=credentials")
		kit.Get(h, "/", "Cookie: a=1").WantStatus(t, 429, "Cache-Status:")
	})
}

func TestPerUser(t *testing.T) {
	for _, c := range []struct {
		name, a, b string
		runs       int
	}{{"two users", "a", "b", 2}, {"one user", "a", "a", 1}, {"no user", "", "", 2}} {
		bothWays(t, c.name, func(t *testing.T, door *doorstep.Door, serve pair) {
			origin := echo("Authorization")
			h := door.Chain().For(doorstep.PerUser(byHeader("Authorization"))).Cache(kit.Minute).Handler(origin)
			a, b := serve(h, get("/", "Authorization: "+c.a), get("/", "Authorization: "+c.b))
			a.Want(t, 200, c.a)
			b.Want(t, 200, c.b)
			origin.WantRuns(t, c.runs)
		})
	}
}

func TestWhatTellsRequestsApart(t *testing.T) {
	rewritten := func(received, path string) *http.Request {
		r := get(received)
		r.URL.Path = path
		return r
	}
	withBody := get("/")
	withBody.ContentLength = 3
	for name, c := range map[string]struct {
		a, b *http.Request
		runs int
	}{
		"query":            {get("/?page=1"), get("/?page=2"), 2},
		"bare ?":           {get("/p"), get("/p?"), 2},
		"escapes":          {get("/a%2Fb"), get("/a/b"), 2},
		"escaped ?":        {get("/a%3Fb"), get("/a?b"), 2},
		"host":             {get("http://a.test/"), get("http://b.test/"), 2},
		"scheme":           {get("http://a.test/"), get("https://a.test/"), 2},
		"received target":  {rewritten("/v1/p", "/p"), rewritten("/v2/p", "/p"), 2},
		"rewritten target": {rewritten("/p", "/en/p"), rewritten("/p", "/de/p"), 2},
		"forwarded proto":  {get("/", "X-Forwarded-Proto: http"), get("/", "X-Forwarded-Proto: https"), 2},
		"forwarded host":   {get("/", "X-Forwarded-Host: a"), get("/"), 2},
		"which header":     {get("/", "X-Forwarded-Host: a"), get("/", "X-Forwarded-Proto: a"), 2},
		"original URL":     {get("/", "X-Original-URL: /admin"), get("/"), 2},
		"Forwarded proto":  {get("/", "Forwarded: for=a;proto=http"), get("/", "Forwarded: for=a;proto=https"), 2},
		"Forwarded quote":  {get("/", `Forwarded: for="a;proto=https`), get("/", "Forwarded: for=a;proto=https"), 2},
		"Forwarded client": {get("/", `Forwarded: for="[::1]:1";proto=https`), get("/", "Forwarded: For=b;proto=https"), 1},
		"key header":       {get("/", "X-Api-Version: 1"), get("/", "X-Api-Version: 2"), 2},
		"other header":     {get("/", "X-Forwarded-For: 1"), get("/", "X-Forwarded-For: 2"), 1},
		"offer of h2c":     {get("/", "Upgrade: h2c"), get("/"), 1},
		"a body":           {withBody, get("/"), 2},
	} {
		bothWays(t, name, func(t *testing.T, door *doorstep.Door, serve pair) {
			origin := kit.Numbered(time.Second)
			serve(kit.Public(door, doorstep.Policy{TTL: time.Minute, KeyHeaders: []string{"x-api-version"}}).Handler(origin), c.a, c.b)
			origin.WantRuns(t, c.runs)
		})
	}
}

func TestWhatTheKeyLeavesOutIsHidden(t *testing.T) {
	bothWays(t, "", func(t *testing.T, door *doorstep.Door, serve pair) {
		policy := doorstep.Policy{TTL: time.Minute, IgnoreQuery: []string{"utm_*", "gclid"}, IgnoreCookies: []string{"_ga*"}}
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			time.Sleep(time.Second)
			w.Header().Set("Vary", "Cookie")
			kit.Say(w, strings.Join([]string{r.URL.RawQuery, r.RequestURI, r.FormValue("gclid"), r.Header.Get("Cookie")}, "|"))
		})
		h := around(kit.Public(door, policy).Handler(origin), func(_ http.ResponseWriter, r *http.Request) { _ = r.ParseForm() })
		first := get("/p?utm_a=1&page=2&gclid=x", "Cookie: _ga=1; _ga_X=2")
		a, b := serve(h, first, get("/p?page=2"))
		a.Want(t, 200, "page=2|/p?page=2||")
		b.Want(t, 200, "page=2|/p?page=2||")
		kit.Get(h, "/p?page=2&utm_b", "Cookie: _ga=3").Want(t, 200, "page=2|/p?page=2||", "Cache-Status: doorstep; hit")
		origin.WantRuns(t, 1)
		if first.URL.RawQuery != "utm_a=1&page=2&gclid=x" || first.Header.Get("Cookie") == "" {
			t.Error("outer middleware's request was changed")
		}
		kit.Get(h, "/p", "Cookie: _ga=1", "Cookie: session=a").WantStatus(t, 200, "Cache-Status: doorstep; fwd=bypass; detail=credentials")
	})
}

func TestFollowersRegroupByVariant(t *testing.T) {
	for name, chain := range map[string]func(*doorstep.Door) doorstep.Chain{
		"cached": func(d *doorstep.Door) doorstep.Chain { return kit.Public(d, kit.Minute) },
		"coalesced": func(d *doorstep.Door) doorstep.Chain {
			return d.Chain().For(doorstep.Public).Coalesce(doorstep.Flight{})
		},
	} {
		for _, later := range []time.Duration{0, time.Second} {
			kit.Bubble(t, fmt.Sprint(name, later), func(t *testing.T, door *doorstep.Door) {
				origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
					time.Sleep(map[bool]time.Duration{true: time.Second, false: later}[run == 1])
					w.Header().Set("Vary", "via")
					kit.Say(w, r.Header.Get("Via"))
				})
				h := chain(door).Handler(origin)
				for i, reply := range kit.Herd(30, func(i int) kit.Reply { return kit.Get(h, "/", fmt.Sprint("Via: ", i%3)) }) {
					reply.Want(t, 200, fmt.Sprint(i%3))
					if reply.Took > time.Second+later {
						t.Errorf("took %v: the variants did not run side by side", reply.Took)
					}
				}
				origin.WantRuns(t, 3)
			})
		}
	}
}

func TestImpliedVary(t *testing.T) {
	for request, response := range map[string]string{
		"Accept-Encoding": "Content-Encoding: br",
		"Origin":          "Access-Control-Allow-Origin: https://a.test",
	} {
		bothWays(t, request, func(t *testing.T, door *doorstep.Door, serve pair) {
			h := kit.Public(door, kit.Minute).Handler(echo(request, response))
			_, b := serve(h, get("/", request+": a"), get("/", request+": b"))
			b.Want(t, 200, "b", "Vary: "+request)
		})
	}
}

func TestOuterMiddlewareKeepsItsHeaders(t *testing.T) {
	bothWays(t, "", func(t *testing.T, door *doorstep.Door, serve pair) {
		origin := kit.Numbered(time.Second, "Vary: Accept", "X-Request-Id: inner", "X-Own: kept", "Content-Type: text/csv", "Connection: X-Hop", "X-Hop: 1")
		inner := kit.Public(door, kit.Minute).Handler(origin)
		h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			id := r.Header.Get("Via")
			kit.Add(w.Header(), "X-Request-Id: "+id, "Access-Control-Allow-Origin: "+id, "Vary: Origin", "Content-Type: application/json")
			inner.ServeHTTP(w, r)
			for _, values := range w.Header() {
				values[0] = "scribbled"
			}
		})
		a, b := serve(h, get("/", "Via: a"), get("/", "Via: b"))
		for id, reply := range map[string]kit.Reply{"a": a, "b": b, "c": kit.Get(h, "/", "Via: c")} {
			reply.Want(t, 200, "v1", "X-Request-Id: "+id, "Access-Control-Allow-Origin: "+id, "X-Own: kept",
				"Vary: Origin, Accept", "Content-Type: text/csv", "Connection:", "X-Hop:")
		}
		for range 2 { // and where nothing has to be merged
			bare := kit.Get(inner, "/")
			bare.WantStatus(t, 200, "X-Own: kept", "Access-Control-Allow-Origin:")
			bare.Header()["X-Own"][0] = "scribbled"
		}
	})
	kit.Bubble(t, "but cannot make a private response public", func(t *testing.T, door *doorstep.Door) {
		h := around(kit.Public(door, kit.Minute).Handler(kit.Numbered(0, "Cache-Control: private", "Set-Cookie: b=2")),
			func(w http.ResponseWriter, _ *http.Request) {
				kit.Add(w.Header(), "Cache-Control: public, max-age=9", "Set-Cookie: a=1")
			})
		kit.Get(h, "/").WantStatus(t, 200, "Cache-Control: private", "Set-Cookie: a=1 | b=2")
	})
	kit.Bubble(t, "nor one that must be revalidated", func(t *testing.T, door *doorstep.Door) {
		h := around(kit.Public(door, kit.Minute).Handler(kit.Numbered(0, "Cache-Control: no-cache", `ETag: "x"`)),
			func(w http.ResponseWriter, _ *http.Request) { kit.Add(w.Header(), "Cache-Control: public, max-age=9") })
		kit.Get(h, "/").WantStatus(t, 200, "Cache-Control: no-cache")
	})
}

func TestHalfAResponseIsNotShared(t *testing.T) {
	half := func(end func(*http.Request)) *kit.Origin {
		return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			w.Header().Set("Cache-Control", "max-age=60")
			if run > 1 {
				kit.Say(w, "whole")
				return
			}
			if r.URL.RawQuery != "silent" {
				kit.Say(w, "half")
			}
			end(r)
		})
	}
	panics := func(*http.Request) { time.Sleep(time.Second); panic("boom") }
	waits := func(r *http.Request) { <-r.Context().Done() }
	recoverer := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			chimw.Recoverer(next).ServeHTTP(w, chimw.WithLogEntry(r, quiet{}))
		})
	}
	for _, target := range []string{"/", "/?silent"} {
		for name, inner := range map[string]func(doorstep.Chain) http.Handler{
			"panic":           func(doorstep.Chain) http.Handler { return half(panics) },
			"inner Recoverer": func(doorstep.Chain) http.Handler { return recoverer(half(panics)) },
			"inner Timeout":   func(doorstep.Chain) http.Handler { return chimw.Timeout(time.Second)(half(waits)) },
			"behind ETag":     func(doorstep.Chain) http.Handler { return doorstep.ETag(recoverer(half(panics))) },
			"nested":          func(c doorstep.Chain) http.Handler { return c.Handler(recoverer(half(panics))) },
		} {
			bothWays(t, name+target, func(t *testing.T, door *doorstep.Door, serve pair) {
				chain := kit.Public(door, kit.Minute)
				_, b := serve(chain.Ceiling(1).Handler(inner(chain)), get(target, "Connection: Upgrade"), get(target))
				b.Want(t, 200, "whole")
			})
		}
		kit.Bubble(t, "cancelled"+target, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, kit.Minute).Handler(half(waits))
			a := kit.StartGet(h, target)
			a.Cancel()
			a.Wait()
			kit.Get(h, target).Want(t, 200, "whole")
		})
	}
}

// quiet keeps chi's Recoverer from printing.
type quiet struct{}

func (quiet) Write(int, int, http.Header, time.Duration, any) {}
func (quiet) Panic(any, []byte)                               {}

func TestSilenceIsNotShared(t *testing.T) {
	bothWays(t, "", func(t *testing.T, door *doorstep.Door, serve pair) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) {
			time.Sleep(time.Second)
			w.Header().Set("X-Own", "1")
		})
		a, b := serve(kit.Public(door, kit.Minute).Handler(origin), get("/"), get("/"))
		a.Want(t, 200, "", "X-Own: 1")
		b.Want(t, 200, "", "X-Own: 1")
		origin.WantRuns(t, 2)
	})
}
