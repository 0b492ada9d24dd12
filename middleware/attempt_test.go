package middleware_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/middleware"
)

// inColour answers with the request's X-Colour, and says so in Vary from its run number first on.
func inColour(first int, control string) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
		kit.Add(w.Header(), "Cache-Control: "+control)
		if run < first {
			kit.Say(w, "grey")
			return
		}
		kit.Add(w.Header(), "Vary: X-Colour")
		kit.Say(w, r.Header.Get("X-Colour"))
	})
}

// Redis keeps one variant under the bare key, from which a node learns what the responses vary by.
func TestAnotherVariantFromRedisIsNoAnswer(t *testing.T) {
	chain := func(door *doorstep.Door) func(http.Handler) http.Handler {
		return kit.Public(door, doorstep.Policy{}).Handler
	}
	for name, c := range map[string]struct {
		layers func(*doorstep.Door) func(http.Handler) http.Handler
		header string
	}{
		"in a flight":  {chain, "Accept: */*"},
		"for a range":  {chain, "Range: bytes=0-"},
		"for a stream": {chain, "Accept: text/event-stream"},
		"with no Coalesce": {func(door *doorstep.Door) func(http.Handler) http.Handler {
			return middleware.Cache(door.Node(), doorstep.Public, doorstep.Policy{})
		}, "Accept: */*"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				origin := inColour(1, "max-age=60")
				nodes := deploy(t, 3, doorstep.Config{}, func(door *doorstep.Door) http.Handler { return c.layers(door)(origin) })
				kit.Get(nodes[0], "/", "X-Colour: blue")
				kit.Get(nodes[0], "/", "X-Colour: red")
				kit.Pass(time.Second)
				for i, colour := range []string{"blue", "green"} {
					if got := kit.Get(nodes[1+i], "/", "X-Colour: "+colour, c.header).Body.String(); got != colour {
						t.Errorf("got %q, want %q", got, colour)
					}
				}
				origin.WantRuns(t, 3)
			})
		})
	}
	t.Run("in a refresh that its request waits for", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			origin := inColour(2, "max-age=10, stale-while-revalidate=60")
			nodes := deploy(t, 2, doorstep.Config{}, func(door *doorstep.Door) http.Handler { return wrappedEachTime(chain(door), origin) })
			kit.Get(nodes[0], "/", "X-Colour: blue").Want(t, 200, "grey")
			kit.Pass(15 * time.Second)
			kit.Get(nodes[1], "/other")
			kit.Get(nodes[1], "/", "X-Colour: red").Want(t, 200, "red")
			kit.Pass(time.Second)
			kit.Get(nodes[0], "/", "X-Colour: blue").Want(t, 200, "blue")
		})
	})
}

// wrappedEachTime puts the layers in front of h anew for each request, as an adapter does.
func wrappedEachTime(layers func(http.Handler) http.Handler, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { layers(h).ServeHTTP(w, r) })
}

func TestANodesFirstRequestLeavesNoRefreshBehindAHiddenAdapter(t *testing.T) {
	policy := doorstep.Policy{TTL: time.Second, StaleWhileRevalidate: time.Hour}
	for name, c := range map[string]struct {
		service func(layers func(http.Handler) http.Handler, origin http.Handler) http.Handler
		want    string
	}{
		"under a time-out, it waits": {func(layers func(http.Handler) http.Handler, origin http.Handler) http.Handler {
			return http.TimeoutHandler(wrappedEachTime(layers, origin), time.Minute, "")
		}, "v2"},
		"straight under the server, it does not": {func(layers func(http.Handler) http.Handler, origin http.Handler) http.Handler {
			return layers(origin)
		}, "v1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				origin := kit.Numbered(time.Second)
				nodes := deploy(t, 2, doorstep.Config{}, func(door *doorstep.Door) http.Handler {
					return c.service(kit.Public(door, policy).Handler, origin)
				})
				kit.Get(nodes[0], "/").Want(t, 200, "v1")
				kit.Pass(5 * time.Second)
				kit.Get(nodes[1], "/").Want(t, 200, c.want)
				kit.Pass(5 * time.Second)
				origin.WantRuns(t, 2)
			})
		})
	}
}

func TestACacheFindsACoalesceBehindARouter(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		r := chi.NewRouter()
		r.Use(middleware.Cache(door.Node(), doorstep.Public, kit.Minute))
		r.Route("/shop", func(r chi.Router) {
			r.With(middleware.Coalesce(door.Node(), doorstep.Public, doorstep.Flight{})).Get("/{id}", func(w http.ResponseWriter, r *http.Request) {
				kit.Say(w, chi.URLParam(r, "id")+" "+chi.RouteContext(r.Context()).RoutePattern())
			})
		})
		kit.Get(r, "/shop/7").Want(t, 200, "7 /shop/{id}")
	})
}
