package middleware_test

import (
	"fmt"
	"net/http"
	"reflect"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/middleware"
)

func TestLayersComposedByHandDoWhatTheChainDoes(t *testing.T) {
	rate, user := doorstep.Rate{PerSecond: 1e-3, Burst: 3}, func(*http.Request) string { return "a" }
	play := func(build func(*doorstep.Door, http.Handler) http.Handler) (story []string, counts doorstep.Counts) {
		kit.WithDoor(t, func(_ *testing.T, door *doorstep.Door) {
			h := build(door, kit.Numbered(time.Second))
			tell := func(r kit.Reply) { story = append(story, fmt.Sprint(r.Code, r.Header()["Cache-Status"], r.Took)) }
			calls := []*kit.Call{kit.StartGet(h, "/"), kit.StartGet(h, "/"), kit.StartGet(h, "/full")}
			story = append(story, fmt.Sprint(door.Stats().Flights))
			for _, call := range calls {
				tell(call.Wait())
			}
			for _, r := range []*http.Request{get("/"), kit.Request("PUT", "/"), get("/")} {
				tell(kit.Do(h, r))
			}
			counts = door.Stats().Counts
		})
		return story, counts
	}
	want, wantCounts := play(func(door *doorstep.Door, h http.Handler) http.Handler {
		return door.Chain().For(doorstep.PerUser(user)).Cache(kit.Minute).Limit(rate).Ceiling(1).Handler(h)
	})
	got, counts := play(func(door *doorstep.Door, h http.Handler) http.Handler {
		n := door.Node()
		cache, coalesce := middleware.Cache(n, middleware.PerUser(user), kit.Minute), middleware.Coalesce(n, middleware.PerUser(user), middleware.Flight{})
		return cache(coalesce(middleware.Limit(n, rate)(middleware.Ceiling(n, 1)(h))))
	})
	if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(counts, wantCounts) || counts.Followers != 1 || counts.MemoryHits != 1 {
		t.Errorf("got  %q %+v\nwant %q %+v", got, counts, want, wantCounts)
	}
}

func TestLayersApart(t *testing.T) {
	kit.Bubble(t, "a cache alone runs each miss", func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(time.Second)
		h := middleware.Cache(door.Node(), middleware.Public, kit.Minute)(origin)
		herd(3, h, "/")
		kit.Get(h, "/").WantStatus(t, 200, "Cache-Status: doorstep; hit")
		origin.WantRuns(t, 3)
	})
	kit.Bubble(t, "middleware between the two", func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(time.Second)
		inner := middleware.Coalesce(door.Node(), middleware.Public, middleware.Flight{})(origin)
		h := middleware.Cache(door.Node(), middleware.Public, kit.Minute)(around(inner, func(http.ResponseWriter, *http.Request) {}))
		herd(3, h, "/")
		kit.Get(h, "/").Want(t, 200, "v1", "Cache-Status: doorstep; hit")
		if s := door.Stats(); s.Misses != 1 || s.Followers != 2 || s.HandlerRuns != 1 {
			t.Errorf("got %+v", s.Counts)
		}
	})
	bothWays(t, "the narrower audience counts", func(t *testing.T, door *doorstep.Door, serve pair) {
		tenant := middleware.PerUser(func(*http.Request) string { return "one tenant" })
		inner := middleware.Coalesce(door.Node(), middleware.PerUser(byHeader("Authorization")), middleware.Flight{})
		_, b := serve(middleware.Cache(door.Node(), tenant, kit.Minute)(inner(echo("Authorization"))), get("/", "Authorization: a"), get("/", "Authorization: b"))
		b.Want(t, 200, "b")
	})
}

func TestEachDoorCountsItsOwn(t *testing.T) {
	summary := func(door *doorstep.Door) string {
		s := door.Stats()
		return fmt.Sprint(s.Requests, " requests, ", s.Misses, " misses, ", s.MemoryHits, " hits, ", s.HandlerRuns, " runs")
	}
	want := func(t *testing.T, door *doorstep.Door, text string) {
		t.Helper()
		if got := summary(door); got != text {
			t.Errorf("got %s, want %s", got, text)
		}
	}
	kit.Bubble(t, "beside a layer without one", func(t *testing.T, door *doorstep.Door) {
		limit, cache := middleware.Limit(nil, middleware.Rate{PerSecond: 9}), middleware.Cache(door.Node(), middleware.Public, kit.Minute)
		for i, h := range []http.Handler{cache(limit(kit.Numbered(0))), limit(cache(kit.Numbered(0)))} {
			kit.Get(h, fmt.Sprint("/", i))
			kit.Get(h, fmt.Sprint("/", i))
		}
		want(t, door, "4 requests, 2 misses, 2 hits, 2 runs")
	})
	kit.Bubble(t, "nested", func(t *testing.T, outer *doorstep.Door) {
		inner := kit.Door(t, doorstep.Config{})
		h := kit.Public(outer, doorstep.Policy{TTL: time.Second}).Handler(kit.Public(inner, kit.Minute).Handler(
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				kit.Add(w.Header(), "Cache-Control: public")
				kit.Say(w, "body")
			})))
		kit.Get(h, "/")
		kit.Get(h, "/")
		kit.Pass(time.Second)
		kit.Get(h, "/")
		want(t, outer, "3 requests, 2 misses, 1 hits, 2 runs")
		want(t, inner, "2 requests, 1 misses, 1 hits, 1 runs")
	})
}

func TestASubRequestForTheEndOfItsParentsPath(t *testing.T) {
	for _, wrapped := range []bool{false, true} {
		kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
			mux, each := http.NewServeMux(), door.Chain().Handler
			router := http.Handler(mux)
			if wrapped {
				router, each = each(mux), func(h http.Handler) http.Handler { return h }
			}
			mux.Handle("/items", each(kit.Numbered(0)))
			mux.Handle("/home/items", each(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				sub := r.Clone(r.Context())
				sub.URL.Path = "/items"
				kit.Say(w, kit.Do(router, sub).Body.String())
			})))
			kit.Get(router, "/home/items").Want(t, 200, "v1")
			if s := door.Stats(); s.Routes["/items"].Requests != 1 || s.Routes["/home/items"].Requests != 1 {
				t.Errorf("got %+v", s.Routes)
			}
		})
	}
}

func TestARefusedRefreshRefusesNoClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusals atomic.Int64
		door := kit.Door(t, doorstep.Config{Refuse: func(http.ResponseWriter, *http.Request, doorstep.Refusal) { refusals.Add(1) }})
		h := kit.Public(door, lenient).Limit(doorstep.Rate{PerSecond: 1e-3}).Handler(kit.Numbered(0))
		kit.Get(h, "/")
		kit.Pass(time.Minute)
		kit.Get(h, "/").Want(t, 200, "v1")
		kit.Pass(time.Second)
		if kit.Get(h, "/cold").WantStatus(t, 429); refusals.Load() != 1 {
			t.Errorf("Refuse was called %d times, for one client", refusals.Load())
		}
	})
}

func TestEachRouteHasABucket(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/a/{id}", kit.Numbered(0))
	mux.Handle("/healthz", kit.Numbered(0))
	byPrefix := func(r *http.Request) string { return r.URL.Path[:2] }
	for name, c := range map[string]struct {
		config doorstep.Config
		router http.Handler
	}{
		"behind ETag":    {doorstep.Config{}, doorstep.ETag(mux)},
		"another router": {doorstep.Config{Route: byPrefix}, http.HandlerFunc(mux.ServeHTTP)},
	} {
		t.Run(name, func(t *testing.T) {
			h := kit.Door(t, c.config).Chain().Limit(doorstep.Rate{PerSecond: 1e-3}).Handler(c.router)
			kit.Get(h, "/a/1").WantStatus(t, 200)
			kit.Get(h, "/a/2").WantStatus(t, 429)
			kit.Get(h, "/healthz").WantStatus(t, 200)
		})
	}
}
