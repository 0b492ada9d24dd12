package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/middleware"
)

// wantMiss checks that a GET misses for one reason, in all the places that give it.
func wantMiss(t *testing.T, door *doorstep.Door, h http.Handler, reason string, headers ...string) {
	t.Helper()
	before := door.Stats().MissReasons[reason]
	r, result := doorstep.Observe(kit.Request("GET", "/", headers...))
	reply := kit.Do(h, r)
	if got := result(); got.Outcome != doorstep.Miss || got.Reason != reason {
		t.Errorf("got %s, %s; want miss, %s", got.Outcome, got.Reason, reason)
	}
	if got := reply.Field("Cache-Status"); reply.Panic == "" && !strings.HasSuffix(got, "; detail="+reason) {
		t.Errorf("got Cache-Status %q, want the detail %s", got, reason)
	}
	if stats := door.Stats(); stats.MissReasons[reason] != before+1 {
		t.Errorf("got the reasons %v, want one more of %s", stats.MissReasons, reason)
	}
}

func TestAMissSaysWhyNothingWasThere(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		policy := kit.Minute
		policy.AllowReload = true
		h := kit.Public(door, policy).Handler(kit.Numbered(0, "Vary: User-Agent", "Cache-Groups: \"all\""))
		wantMiss(t, door, h, "cold")
		wantMiss(t, door, h, "variant", "User-Agent: other")
		wantMiss(t, door, h, "reload", "Cache-Control: no-cache")
		for _, wait := range []time.Duration{time.Minute, time.Minute + 3*time.Second, time.Hour} {
			kit.Pass(wait)
			wantMiss(t, door, h, "expired")
		}
		for _, invalidate := range []func(context.Context, ...string) error{door.Invalidate, door.Expire} {
			_ = invalidate(t.Context(), "all")
			wantMiss(t, door, h, "invalidated")
			kit.Pass(2 * time.Second) // that response lasted only while the origin settled
			wantMiss(t, door, h, "invalidated")
		}
	})
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{MaxMemory: 64 << 10})
		h := kit.Public(door, kit.Minute).Handler(kit.Numbered(0))
		for range 2 {
			for i := range 500 {
				kit.Get(h, fmt.Sprint("/", i))
			}
			door.Stats() // which finishes the evictions
		}
		if reasons := door.Stats().MissReasons; reasons["evicted"] < 300 || reasons["cold"] > 550 {
			t.Errorf("got %v, want most of the second round evicted", reasons)
		}
	})
}

func TestAMissSaysWhyItsResponseWasNotStored(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", code) }
	}
	for _, c := range []struct {
		reason  string
		policy  doorstep.Policy
		handler http.Handler
	}{
		{"set-cookie", kit.Minute, kit.Numbered(0, "Set-Cookie: a=1")},
		{"no-store", kit.Minute, kit.Numbered(0, "Cache-Control: no-store")},
		{"no-cache", kit.Minute, kit.Numbered(0, "Cache-Control: no-cache", `Etag: "1"`)},
		{"status", kit.Minute, status(http.StatusForbidden)},
		{"status", kit.Minute, status(http.StatusBadGateway)},
		{"status", kit.Minute, status(http.StatusTooManyRequests)},
		{"body-limit", doorstep.Policy{TTL: time.Minute, MaxBody: 1}, kit.Numbered(0)},
		{"no-ttl", doorstep.Policy{}, kit.Numbered(0)},
		{"broken", kit.Minute, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, `{"a":`) })},
		{"empty", kit.Minute, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})},
		{"panic", kit.Minute, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") })},
	} {
		kit.Bubble(t, c.reason, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, c.policy).Handler(c.handler)
			wantMiss(t, door, h, c.reason)
			wantMiss(t, door, h, c.reason)
		})
	}
}

func TestFailedRefreshesAreCounted(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			switch run {
			case 2:
				http.Error(w, "down", http.StatusBadGateway)
			case 3:
				panic(errors.New("boom"))
			case 4:
				<-r.Context().Done()
			default:
				kit.Say(w, "v", run)
			}
		})
		h := kit.Public(door, doorstep.Policy{TTL: time.Second, StaleWhileRevalidate: time.Hour}).Handler(origin)
		for range 5 {
			kit.Get(h, "/").Want(t, 200, "v1")
			kit.Pass(time.Minute)
		}
		if s := door.Stats(); s.Refreshes != 4 || s.FailedRefreshes != 3 || s.RunTimes.Count != 5 {
			t.Errorf("%d of %d refreshes failed and %d runs were timed, want 3, 4 and 5", s.FailedRefreshes, s.Refreshes, s.RunTimes.Count)
		}
	})
}

func TestRunsAreTimedAtTheHandler(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		mux := http.NewServeMux()
		mux.Handle("/p/{id}", kit.Public(door, kit.Minute).Ceiling(50).Handler(kit.Numbered(40*time.Millisecond)))
		h := door.Quota(doorstep.Quota{Requests: 1000, Window: time.Hour})(mux)
		var calls []*kit.Call
		for i := range 30 {
			calls = append(calls, kit.StartGet(h, fmt.Sprint("/p/", i%3)))
		}
		if c := door.Stats().Routes["/p/{id}"]; c.Running != 3 {
			t.Errorf("%d runs are in progress, want 3", c.Running)
		}
		for _, call := range calls {
			call.Wait()
		}
		kit.Get(h, "/p/1")
		c := door.Stats().Routes["/p/{id}"]
		times := c.RunTimes
		if c.Running != 0 || c.PeakRunning != 3 || times.Count != 3 || times.Mean() != 40*time.Millisecond ||
			times.AtMost[25*time.Millisecond] != 0 || times.AtMost[50*time.Millisecond] != 3 {
			t.Errorf("got %d running, a peak of %d and %+v; want 3 runs of 40 ms at once", c.Running, c.PeakRunning, times)
		}
	})
}

func TestObserveKeepsThePatternInSight(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := kit.Public(door, kit.Minute)
		inside, around := http.NewServeMux(), http.NewServeMux()
		inside.Handle("GET /a/{id}", chain.Handler(kit.Numbered(0)))
		around.Handle("GET /b/{id}", kit.Numbered(0))
		for pattern, h := range map[string]http.Handler{"GET /a/{id}": inside, "GET /b/{id}": chain.Handler(around)} {
			for range 2 { // a miss and a hit
				r := kit.Request("GET", pattern[4:7]+"1")
				observed, _ := doorstep.Observe(r)
				if kit.Do(h, observed); r.Pattern != pattern {
					t.Errorf("outer middleware sees %q, want %q", r.Pattern, pattern)
				}
			}
		}
	})
}

func TestASuspendedRouteSharesNothing(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin, mux := kit.Numbered(time.Second), http.NewServeMux()
		chain := kit.Public(door, kit.Minute).Ceiling(2)
		mux.Handle("/p/{id}", chain.Handler(origin))
		mux.Handle("/other", chain.Handler(kit.Numbered(0)))
		kit.Get(mux, "/other")
		kit.Get(mux, "/p/1")
		kit.Get(mux, "/p/2")
		if err := door.Suspend("/p/1"); err == nil {
			t.Error("a path was taken for a route")
		}
		if err := door.Suspend("/p/{id}"); err != nil {
			t.Fatal(err)
		}
		kit.Get(mux, "/p/1").Want(t, 200, "v3", "Cache-Status: doorstep; fwd=bypass; detail=suspended")
		kit.Get(mux, "/other").Want(t, 200, "v1")
		if replies := kit.Herd(3, func(int) kit.Reply { return kit.Get(mux, "/p/1") }); kit.Count(replies, 503) != 1 {
			t.Error("three requests at once did not each meet the ceiling")
		}
		kit.Do(mux, kit.Request("PUT", "/p/2"))
		if got := door.Stats().Suspended; len(got) != 1 || got[0] != "/p/{id}" {
			t.Errorf("got the suspended routes %q", got)
		}
		if err := door.Resume("/p/{id}"); err != nil {
			t.Fatal(err)
		}
		kit.Get(mux, "/p/1").Want(t, 200, "v1")
		kit.Get(mux, "/p/2").Want(t, 200, "v7")
	})
}

func TestFollowersThatGiveUpAreNoHits(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := http.TimeoutHandler(kit.Public(door, kit.Minute).Handler(kit.Numbered(time.Minute)), time.Second, "")
		kit.Herd(10, func(int) kit.Reply { return kit.Get(h, "/") })
		kit.Pass(time.Hour)
		if s := door.Stats(); s.GaveUp != 9 || s.HitRate() != 0 {
			t.Errorf("%d gave up, and the hit rate is %v; want 9 and 0", s.GaveUp, s.HitRate())
		}
	})
}

func TestARunThatALaterOneOvertakesWasNotInvalidated(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := middleware.Cache(door.Node(), doorstep.Public, kit.Minute)(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			time.Sleep(time.Minute / time.Duration(run*run))
			kit.Say(w, "v", run)
		}))
		slow := kit.StartGet(h, "/")
		kit.Pass(time.Second)
		kit.Get(h, "/").Want(t, 200, "v2")
		slow.Wait().Want(t, 200, "v1")
		if reasons := door.Stats().MissReasons; reasons["cold"] != 2 {
			t.Errorf("the reasons are %v", reasons)
		}
	})
}
