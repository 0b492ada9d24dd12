package middleware_test

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/middleware"
)

func TestADryRunChangesNoAnswer(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			time.Sleep(time.Second)
			kit.Add(w.Header(), "X-Saw: "+r.URL.RawQuery+r.Header.Get("If-None-Match")+w.Header().Get("X-Outer"))
			kit.Say(w, "body")
		})
		outer := func(w http.ResponseWriter, _ *http.Request) {
			kit.Add(w.Header(), "X-Outer: 1", "Set-Cookie: AWSALB=1")
		}
		policy := doorstep.Policy{TTL: time.Minute, IgnoreQuery: []string{"utm"}}
		h := around(kit.Public(door, policy).Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 3}).Ceiling(1).DryRun(true).Handler(origin), outer)

		wantCount(t, herd(10, h, "/a"), 200, 10) // a run and nine followers
		got, want := kit.Get(h, "/a?utm=1", "If-None-Match: *"), kit.Get(around(origin, outer), "/a?utm=1", "If-None-Match: *")
		if got.Want(t, 200, "body"); !reflect.DeepEqual(got.Header(), want.Header()) {
			t.Errorf("got header %v, want %v", got.Header(), want.Header())
		}
		// Two more tokens: one runs, one meets the ceiling, and two find the bucket empty.
		wantCount(t, kit.Herd(4, func(i int) kit.Reply { return kit.Get(h, fmt.Sprint("/", i)) }), 200, 4)
		origin.WantRuns(t, 16)

		s := door.Stats()
		if want := (middleware.DryRunCounts{Requests: 15, Hits: 1, Followers: 9, Shed: 3, Runs: 2}); s.DryRun != want || s.DryRun.HitRate() != 1.0/15 {
			t.Errorf("foresaw %+v, want %+v", s.DryRun, want)
		}
		if s.HandlerRuns != 15 || s.Bypasses["dry-run"] != 15 || s.MemoryBytes != 0 || s.CeilingSize != 0 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestADryRunCatchesAUserInAListedHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log kit.Log
		door := kit.Door(t, doorstep.Config{Logger: log.Logger()})
		mux := http.NewServeMux()
		mux.Handle("GET /me", kit.Public(door, kit.Minute).DryRun(true).Handler(echo("Via")))
		kit.Get(mux, "/me?q=s3cret", "Via: alice", "Te: a").Want(t, 200, "alice")
		kit.Get(mux, "/me?q=s3cret", "Via: alice", "Te: b").Want(t, 200, "alice")
		kit.Get(mux, "/me?q=s3cret", "Via: bob", "Te: a").Want(t, 200, "bob")

		want := []middleware.Mismatch{{Route: "GET /me", Time: time.Now(), Path: "/me", Age: time.Second, Headers: []string{"Via"}}}
		if got := door.Stats().Mismatches; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		text := log.String()
		if !strings.Contains(text, "Via") || strings.Contains(text, "alice") || strings.Contains(text, "bob") || strings.Contains(text, "s3cret") {
			t.Errorf("the log is %s", text)
		}
		herd(150, mux, "/me?q=s3cret")
		if s := door.Stats(); len(s.Mismatches) != 100 || s.DryRun.Mismatches != 151 || strings.Count(log.String(), "\n") != 8 {
			t.Errorf("kept %d of %d mismatches, and logged %s", len(s.Mismatches), s.DryRun.Mismatches, &log)
		}
	})
}

func TestADryRunCatchesAWriteThatForgotToInvalidate(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		var version atomic.Int64
		h := kit.Public(door, kit.Minute).DryRun(true).Handler(versioned(&version))
		for _, step := range []struct {
			afterWrite func()
			mismatches int
		}{
			{func() {}, 0}, // nothing is stored yet
			{func() { mustInvalidate(t, door, "t") }, 0},
			{func() { kit.Do(h, kit.Request("PUT", "/")) }, 0},
			{func() {}, 1},
		} {
			version.Add(1)
			step.afterWrite()
			kit.Get(h, "/").Want(t, 200, fmt.Sprint("v", version.Load()))
			if got := door.Stats().Mismatches; len(got) != step.mismatches || len(got) > 0 && len(got[0].Headers) > 0 {
				t.Errorf("version %d: mismatches %+v", version.Load(), got)
			}
		}
	})
}

func TestADryRunLeavesLiveChainsAndTheFleetAlone(t *testing.T) {
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		chain := kit.Public(join(t, env).Door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1e-3, Fleet: true}).Ceiling(1)
		dry, live := chain.DryRun(true).Handler(echo("Via")), chain.Handler(echo("Via"))
		kit.Get(dry, "/", "Via: dry")
		if keys := env.Client().Keys(t.Context(), "*").Val(); len(keys) != 1 {
			t.Errorf("Redis holds %v, want only the log", keys)
		}
		running := kit.StartGet(dry, "/", "Via: dry")
		reply := kit.Get(live, "/", "Via: live")
		reply.Want(t, 200, "live")
		wantTook(t, reply, time.Second)
		running.Wait()
		kit.Get(dry, "/", "Via: dry").Want(t, 200, "dry")
		kit.Get(live, "/").Want(t, 200, "live", "Cache-Status: doorstep; hit")
	})
}

func TestADryRunCatchesALeakToAFollower(t *testing.T) {
	for _, takes := range []string{"1s", "3s"} { // it ends before its leader, and after
		kit.Bubble(t, takes, func(t *testing.T, door *doorstep.Door) {
			origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
				d, _ := time.ParseDuration(r.Header.Get("Via"))
				time.Sleep(d)
				kit.Say(w, d.String())
			})
			h := door.Chain().For(doorstep.Public).Coalesce(doorstep.Flight{}).DryRun(true).Handler(origin)
			leader, twin := kit.StartGet(h, "/", "Via: 2s"), kit.StartGet(h, "/", "Via: 2s")
			if flights := door.Stats().Flights; flights != 0 {
				t.Errorf("%d live flights", flights)
			}
			kit.Get(h, "/", "Via: "+takes).Want(t, 200, takes)
			leader.Wait()
			twin.Wait()
			want := []doorstep.Mismatch{{Route: "(unmatched)", Time: time.Now(), Path: "/", Headers: []string{"Via"}}}
			if got := door.Stats().Mismatches; !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestADryRunShedsWhatALiveChainDoes(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := kit.Public(door, doorstep.Policy{TTL: time.Minute, StaleIfError: time.Hour}).Limit(doorstep.Rate{PerSecond: 1e-6})
		for _, dry := range []bool{false, true} {
			h := chain.DryRun(dry).Handler(kit.Numbered(time.Second))
			kit.Get(h, "/kept")
			kit.Pass(time.Minute)
			for _, target := range []string{"/kept", "/cold"} {
				for range 20 {
					kit.StartGet(h, target)
				}
				kit.Pass(time.Second)
			}
		}
		s := door.Stats()
		if want := (doorstep.DryRunCounts{Requests: 41, Runs: 1, Hits: 20, Shed: 20}); s.DryRun != want || s.Stale != 20 || s.Refusals["bucket"] != 20 {
			t.Errorf("got %+v", s.Counts)
		}
	})
}

func TestADryPerUserChainStillGuardsAPublicOneOutside(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		inner := door.Chain().For(doorstep.PerUser(doorstep.ByHeader("Via"))).Cache(kit.Minute).DryRun(true)
		h := kit.Public(door, kit.Minute).Handler(inner.Handler(echo("Via")))
		kit.Get(h, "/", "Via: alice").Want(t, 200, "alice")
		kit.Get(h, "/", "Via: bob").Want(t, 200, "bob")
		if s := door.Stats(); s.Misses != 2 {
			t.Errorf("got %+v", s.Counts)
		}
	})
}

func TestADryRunCatchesARedirectAndALargeBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{MaxBody: 5})
		h := kit.Public(door, kit.Minute).DryRun(true).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			if user := r.Header.Get("Via"); r.URL.Path == "/home" {
				w.Header().Set("Location", "/"+user)
				w.WriteHeader(301)
			} else {
				kit.Say(w, user)
			}
		}))
		for i, target := range []string{"/home", "/name"} {
			kit.Get(h, target, "Via: ann")
			kit.Get(h, target, "Via: bartholomew")
			if got := door.Stats().Mismatches; len(got) != i+1 {
				t.Errorf("%s: got %+v", target, got)
			}
		}
	})
}

func TestADryRunSeesNoFollowerWhereThereIsNone(t *testing.T) {
	for name, origin := range map[string]func(doorstep.Chain) http.Handler{
		"variants": func(doorstep.Chain) http.Handler { return kit.Numbered(time.Second, "Vary: X-N") },
		"throttled": func(doorstep.Chain) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { time.Sleep(time.Second); w.WriteHeader(429) })
		},
		"nested": func(c doorstep.Chain) http.Handler { return c.Handler(kit.Numbered(time.Second, "Vary: X-N")) },
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			chain := kit.Public(door, kit.Minute).DryRun(true)
			h := chain.Handler(origin(chain))
			kit.Herd(10, func(i int) kit.Reply { return kit.Get(h, "/", fmt.Sprint("X-N: ", i)) })
			if got := door.Stats().DryRun; got != (doorstep.DryRunCounts{Requests: 10, Runs: 10}) {
				t.Errorf("foresaw %+v", got)
			}
		})
	}
}

func TestADryWriteIsNotHeldBack(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().DryRun(true).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(201)
			panic("planned")
		}))
		if reply := kit.Do(h, kit.Request("POST", "/")); reply.Code != 201 || reply.Panic != "planned" {
			t.Errorf("got %d and the panic %q", reply.Code, reply.Panic)
		}
	})
}

func TestADryRunNamesAnIgnoredCookie(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, IgnoreCookies: []string{"sid"}}).DryRun(true).Handler(echo("Cookie"))
		kit.Get(h, "/", "Cookie: sid=a")
		kit.Get(h, "/", "Cookie: sid=b")
		if got := door.Stats().Mismatches; len(got) != 1 || !reflect.DeepEqual(got[0].Headers, []string{"Cookie"}) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestADryFlightHasItsFillOfFollowers(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Coalesce(doorstep.Flight{MaxFollowers: 3}).DryRun(true).Handler(echo("X-None"))
		wantCount(t, herd(10, h, "/"), 200, 10)
		if got := door.Stats().DryRun; got != (doorstep.DryRunCounts{Requests: 10, Runs: 1, Followers: 3, Shed: 6}) {
			t.Errorf("foresaw %+v", got)
		}
	})
}

func TestADryRunForeseesTheStandIns(t *testing.T) {
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		hits    bool
	}{
		"neither is read": {page, true},
		"the address":     {func(w http.ResponseWriter, r *http.Request) { kit.Say(w, "you are "+r.Header.Get("X-Forwarded-For")) }, false},
		"the Referer":     {func(w http.ResponseWriter, r *http.Request) { kit.Say(w, "back to "+r.Referer()) }, false},
		"an unknown value": {func(w http.ResponseWriter, r *http.Request) {
			kit.Say(w, r.Context().Value(adviceKey{}).(*visitor).name)
		}, false},
		"an allow-list": {func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Forwarded-For") != "198.51.100.0" {
				w.WriteHeader(http.StatusForbidden)
			}
			kit.Say(w, "page")
		}, false},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			for _, dry := range []bool{false, true} {
				h := kit.Public(door, kit.Minute).DryRun(dry).Handler(c.handler)
				for i := range 30 {
					kit.Do(h, withValue(&visitor{fmt.Sprint(i)},
						kit.Request("GET", "/", fmt.Sprint("X-Forwarded-For: 198.51.100.", i%3), fmt.Sprint("Referer: https://example.org/", i))))
				}
			}
			if s := door.Stats(); s.DryRun.Hits != s.MemoryHits || (s.MemoryHits > 0) != c.hits || s.Mismatched > 0 {
				t.Errorf("foresaw %+v, where the live chain had %d hits", s.DryRun, s.MemoryHits)
			}
		})
	}
}
