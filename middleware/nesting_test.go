package middleware_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func TestNestedChains(t *testing.T) {
	kit.Bubble(t, "one chain twice", func(t *testing.T, door *doorstep.Door) {
		chain := kit.Public(door, kit.Minute)
		h := chain.Handler(chain.Handler(tagged("t", "Cache-Control: max-age=60")))
		if reply := kit.Get(h, "/"); reply.Took != 0 {
			t.Errorf("it waited %v for its own flight", reply.Took)
		}
		mustInvalidate(t, door, "t")
		kit.Get(h, "/").Want(t, 200, "v2")
	})
	tenant := doorstep.PerUser(func(*http.Request) string { return "one tenant" })
	for name, outer := range map[string]doorstep.Audience{"public": doorstep.Public, "per tenant": tenant} {
		bothWays(t, "per user inside "+name, func(t *testing.T, door *doorstep.Door, serve pair) {
			r := chi.NewRouter()
			r.Use(door.Chain().For(outer).Cache(kit.Minute).Handler)
			r.With(door.Chain().For(doorstep.PerUser(byHeader("Via"))).Cache(kit.Minute).Handler).
				Get("/", echo("Via", "Cache-Control: max-age=60").ServeHTTP)
			_, b := serve(r, get("/", "Via: a"), get("/", "Via: b"))
			b.Want(t, 200, "b")
		})
	}
	kit.Bubble(t, "a refused request within a request", func(t *testing.T, door *doorstep.Door) {
		part := door.Chain().Limit(doorstep.Rate{PerSecond: 1e-3}).Handler(kit.Numbered(0))
		kit.Get(part, "/part")
		h := kit.Public(door, kit.Minute).Handler(around(kit.Numbered(0), func(_ http.ResponseWriter, r *http.Request) {
			kit.Do(part, get("/part").WithContext(r.Context())).WantStatus(t, 429)
		}))
		kit.Get(h, "/").Want(t, 200, "v1", "Cache-Status: doorstep; fwd=uri-miss; stored; detail=cold")
	})
}

func tagged(tag string, headers ...string) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
		kit.Add(w.Header(), headers...)
		kit.Say(w, "v", run)
		doorstep.Tag(r.Context(), tag)
	})
}

func mustInvalidate(t *testing.T, door *doorstep.Door, tags ...string) {
	t.Helper()
	if err := door.Invalidate(context.Background(), tags...); err != nil {
		t.Error(err)
	}
}
