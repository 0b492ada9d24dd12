package middleware_test

import (
	"fmt"
	"net/http"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

func TestEachRequestIsCountedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log kit.Log
		door := kit.Door(t, doorstep.Config{Logger: log.Logger()})
		origin := door.Chain().Ceiling(1)
		mux := http.NewServeMux()
		mux.Handle("GET /p/{id}", door.Quota(doorstep.Quota{Requests: 99, Window: time.Hour})(
			origin.For(doorstep.Public).Cache(lenient).Handler(kit.Numbered(time.Second, `ETag: "x"`))))
		mux.Handle("GET /bare", origin.For(doorstep.Public).Cache(lenient).Handler(kit.Numbered(0)))
		mux.Handle("POST /{$}", door.SkipUnchanged(devices).Handler(around(origin.Handler(saves), func(http.ResponseWriter, *http.Request) {})))

		herd(5, mux, "/p/1")
		kit.Get(mux, "/p/1", `If-None-Match: "x"`)
		busy := kit.StartGet(mux, "/p/2", "Cookie: a=1")
		kit.Get(mux, "/p/3").WantStatus(t, 503)
		if s := door.Stats(); s.CeilingUsed != 1 || s.CeilingSize != 1 {
			t.Errorf("%d of %d slots are used", s.CeilingUsed, s.CeilingSize)
		}
		busy.Wait()
		kit.Pass(time.Minute)
		kit.Get(mux, "/p/1")
		kit.Pass(time.Second)
		kit.Get(mux, "/bare")
		kit.Get(mux, "/bare", "If-None-Match: *")
		for _, body := range []string{event("a"), event("a"), "{}"} {
			post(mux, body)
		}

		type m = map[string]uint64
		want := map[string]doorstep.Counts{
			"GET /p/{id}": {Requests: 9, Misses: 1, Followers: 4, MemoryHits: 1, NotModified: 1, Stale: 1,
				Bypasses: m{"credentials": 1}, Refusals: m{"ceiling": 1}, HandlerRuns: 3, Refreshes: 1},
			"GET /bare": {Requests: 2, Misses: 1, MemoryHits: 1, NotModified: 1, HandlerRuns: 1, Bypasses: m{}, Refusals: m{}},
			"POST /{$}": {Requests: 3, Skipped: 1, HandlerRuns: 1, Bypasses: m{"uncached": 1}, Refusals: m{"skip": 1}},
		}
		s := door.Stats()
		for route, c := range s.Routes {
			if c.RunTimes.Count != c.HandlerRuns || c.MissReasons["cold"] != c.Misses || c.PeakRunning != 1 {
				t.Errorf("%s: got %+v, want each run timed and each miss cold", route, c)
			}
			c.RunTimes, c.MissReasons, c.PeakRunning = doorstep.RunTimes{}, nil, 0
			s.Routes[route] = c
		}
		if !reflect.DeepEqual(s.Routes, want) {
			t.Errorf("got  %+v\nwant %+v", s.Routes, want)
		}
		if s.LoadMultiple() != 14.0/5 || s.MemoryBytes == 0 || s.CeilingUsed+s.Flights != 0 || log.String() != "" {
			t.Errorf("got %+v, and the log %q", s, &log)
		}
	})
}

func TestLabelsAreBounded(t *testing.T) {
	for name := range routers(doorstep.Chain{}, nil) {
		t.Run(name, func(t *testing.T) {
			door := kit.Door(t, doorstep.Config{MaxMemory: 16 << 10})
			h := routers(kit.Public(door, kit.Minute), kit.Numbered(0))[name]()
			for i := range 100 {
				for _, target := range []string{"/api/a/%d", "/api/%d", "/api//a/%d", "/api/a/%d/"} {
					kit.Get(h, fmt.Sprintf(target, i))
					kit.Do(h, kit.Request(fmt.Sprint("M", i), fmt.Sprintf(target, i)))
				}
			}
			s := door.Stats()
			if s.Routes["/api/a/{id}"].Misses < 100 || len(s.Routes) > 2 || s.Evictions == 0 || s.MemoryBytes > s.MemoryLimit {
				t.Errorf("got %+v", s)
			}
		})
	}
	door := kit.Door(t, doorstep.Config{})
	h := door.Chain().Handler(kit.Numbered(0))
	for i := range 1500 {
		r := get("/")
		r.Pattern = fmt.Sprint("/", i) // a router that gives paths for patterns
		kit.Do(h, r)
	}
	if s := door.Stats(); len(s.Routes) != 1001 || s.Routes["(unmatched)"].Requests != 500 {
		t.Errorf("there are %d routes", len(s.Routes))
	}
}

func TestStatsOfAFleet(t *testing.T) {
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		a, b := join(t, env), join(t, env)
		for _, node := range []*member{a, b} {
			kit.Get(kit.Public(node.Door, kit.Minute).Handler(kit.Numbered(0)), "/")
			synctest.Wait()
		}
		b.cutOff.Store(true)
		kit.Pass(time.Second)
		if s := b.Stats(); s.RedisHits != 1 || s.HandlerRuns != 0 || !s.BreakerOpen || a.Stats().BreakerOpen {
			t.Errorf("got %+v", s)
		}
	})
}

func TestASubRequestIsARequestOfItsOwn(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		mux := http.NewServeMux()
		mux.Handle("/menu", kit.Public(door, kit.Minute).Handler(kit.Numbered(0)))
		mux.Handle("/page", door.Chain().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			clone := r.Clone(r.Context())
			clone.URL.Path = "/menu"
			kit.Do(mux, clone)
			kit.Say(w, kit.Do(mux, get("/menu").WithContext(r.Context())).Body.String())
		})))
		outer := get("/page")
		r, result := doorstep.Observe(outer)
		for range 3 { // as middleware that retries would
			kit.Do(mux, r).Want(t, 200, "v2")
		}
		if want := (doorstep.Result{Outcome: doorstep.Bypass, Reason: "uncached", Route: "/page", HandlerRan: true}); result() != want || outer.Pattern != "/page" {
			t.Errorf("got %+v, and the pattern %q", result(), outer.Pattern)
		}
		if s := door.Stats(); s.Routes["/page"].HandlerRuns != 3 || s.Routes["/menu"].MemoryHits != 4 || s.Requests != 9 {
			t.Errorf("got %+v", s.Routes)
		}
	})
}

func TestARequestBetweenLayersIsStillOne(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		inner := door.Chain().Handler(kit.Numbered(0))
		slow := around(inner, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
		kit.Get(door.Chain().Handler(http.StripPrefix("/api", inner)), "/api/a").Want(t, 200, "v1")
		kit.Get(door.Chain().Handler(http.TimeoutHandler(slow, time.Second, "")), "/").WantStatus(t, 503)
		if kit.Pass(time.Minute); door.Stats().Requests != 2 {
			t.Errorf("got %+v", door.Stats().Counts)
		}
	})
}
