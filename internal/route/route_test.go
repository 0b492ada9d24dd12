package route_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/doorstep/doorstep/internal/route"
)

type wrapper = func(http.Handler) http.Handler

var handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// placements returns routers for /api/items/{id} with the middleware in each place that it can have.
func placements(m wrapper) map[string]http.Handler {
	withChi := func(root, sub, route []wrapper) chi.Router {
		r := chi.NewRouter()
		r.Use(root...)
		r.Route("/api", func(r chi.Router) {
			r.Use(sub...)
			r.With(route...).Get("/items/{id}", handler)
		})
		return r
	}
	withMux := func(h http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("/api/items/{id}", h)
		return mux
	}
	mounted, inner := chi.NewRouter(), chi.NewRouter()
	inner.Get("/items/{id}", handler)
	mounted.Mount("/api", m(inner))
	one := []wrapper{m}
	return map[string]http.Handler{
		"around chi": m(withChi(nil, nil, nil)), "chi's Use": withChi(one, nil, nil), "a subrouter's Use": withChi(nil, one, nil),
		"chi's With": withChi(nil, nil, one), "around a mounted router": mounted,
		"after StripSlashes": withChi([]wrapper{middleware.StripSlashes}, one, nil),
		"around a ServeMux":  m(withMux(handler)), "on a ServeMux": withMux(m(handler)),
	}
}

func TestThePatternIsTheSameWhereverItIsAskedFor(t *testing.T) {
	var got string
	ask := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			got = route.Of(r, next)
			next.ServeHTTP(w, r)
		})
	}
	for name, h := range placements(ask) {
		for target, want := range map[string]string{"/api/items/7": "/api/items/{id}", "/api/items/a%2Fb": "/api/items/{id}", "/api/other": ""} {
			got = ""
			if h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", target, nil)); got != want {
				t.Errorf("%s: %s has the pattern %q, want %q", name, target, got, want)
			}
		}
	}
}

func TestAContextThatOutlivesItsRequestKeepsItsParameters(t *testing.T) {
	var kept []context.Context
	r := chi.NewRouter()
	r.Get("/{name}", func(_ http.ResponseWriter, r *http.Request) { kept = append(kept, route.Outlive(r.Context())) })
	for _, target := range []string{"/a", "/b"} {
		ctx, cancel := context.WithCancel(t.Context())
		r.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "GET", target, nil))
		cancel()
	}
	if name := chi.URLParamFromCtx(kept[0], "name"); name != "a" || kept[0].Err() != nil {
		t.Errorf("got the name %q, and the error %v", name, kept[0].Err())
	}
}

func TestHEADIsNotGETUnderARouterThatOnlyConfigRouteKnows(t *testing.T) {
	r := httptest.NewRequest("HEAD", "/items/7", nil)
	if !route.HeadIsGet(r, handler, "") || route.HeadIsGet(r, handler, "/items/:id") {
		t.Error("want true with no router, and false with a pattern that no known router gave")
	}
}
