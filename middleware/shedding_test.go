package middleware_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/middleware"
)

func TestABurstAdmitsExactlyItsSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.Limit(nil, middleware.Rate{PerSecond: 0.25, Burst: 25})(kit.Numbered(0))
		wantCount(t, herd(50, h, "/"), 200, 25)

		refused := kit.Get(h, "/")
		refused.WantStatus(t, 429, "Retry-After: 4", "Content-Type: application/problem+json", "Cache-Control: no-store")
		var problem struct {
			Title  string
			Status int
		}
		if err := json.Unmarshal(refused.Body.Bytes(), &problem); err != nil || problem.Status != 429 || problem.Title != "Too Many Requests" {
			t.Errorf("problem %+v, error %v", problem, err)
		}
		kit.Pass(3500 * time.Millisecond)
		kit.Get(h, "/").WantStatus(t, 429, "Retry-After: 1")
		kit.Pass(500 * time.Millisecond)
		wantCount(t, herd(5, h, "/"), 200, 1) // the refusals cost nothing
	})
}

func TestClientsChooseNoBucket(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		mux := http.NewServeMux()
		mux.Handle("/{id}", door.Chain().Limit(doorstep.Rate{PerSecond: 1, Burst: 2}).Handler(kit.Numbered(0)))
		for i, want := range []int{200, 200, 429} {
			kit.Get(mux, fmt.Sprint("/", i), fmt.Sprint("X-Forwarded-For: 192.0.2.", i)).WantStatus(t, want)
			kit.Do(mux, kit.Request(fmt.Sprint("MADEUP", i), "/1")).WantStatus(t, want)
		}
	})
}

// routers puts a chain in each place that a user might, around /api/a/{id} and /api/b/{id}.
func routers(chain doorstep.Chain, h http.Handler) map[string]func() http.Handler {
	routes := func(r chi.Router, prefix string) {
		r.Handle(prefix+"/a/{id}", h)
		r.Handle(prefix+"/b/{id}", h)
	}
	withChi := func(build func(*chi.Mux) http.Handler) func() http.Handler {
		return func() http.Handler { return build(chi.NewRouter()) }
	}
	mux := func(wrap func(http.Handler) http.Handler) *http.ServeMux {
		m := http.NewServeMux()
		m.Handle("/api/a/{id}", wrap(h))
		m.Handle("/api/b/{id}", wrap(h))
		return m
	}
	return map[string]func() http.Handler{
		"in ServeMux":     func() http.Handler { return mux(chain.Handler) },
		"around ServeMux": func() http.Handler { return chain.Handler(mux(func(h http.Handler) http.Handler { return h })) },
		"chi With":        withChi(func(r *chi.Mux) http.Handler { routes(r.With(chain.Handler), "/api"); return r }),
		"chi Use":         withChi(func(r *chi.Mux) http.Handler { r.Use(chain.Handler); routes(r, "/api"); return r }),
		"around chi":      withChi(func(r *chi.Mux) http.Handler { routes(r, "/api"); return chain.Handler(r) }),
		"chi subrouter Use": withChi(func(r *chi.Mux) http.Handler {
			r.Route("/api", func(sub chi.Router) { sub.Use(chain.Handler); routes(sub, "") })
			return r
		}),
		"around mounted chi": withChi(func(r *chi.Mux) http.Handler {
			sub := chi.NewRouter()
			routes(sub, "")
			r.Mount("/api", chain.Handler(sub))
			return r
		}),
		"chi Use in ServeMux": withChi(func(r *chi.Mux) http.Handler {
			r.Use(chain.Handler)
			routes(r, "/api")
			m := http.NewServeMux()
			m.Handle("/api/", r)
			return m
		}),
	}
}

func TestABucketBelongsToAPatternAndMethod(t *testing.T) {
	for name := range routers(doorstep.Chain{}, nil) {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			id := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { kit.Say(w, r.PathValue("id")) })
			h := routers(kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1}).Ceiling(1), id)[name]()
			kit.Get(h, "/api/a/1").Want(t, 200, "1")
			kit.Get(h, "/api/a/2").WantStatus(t, 429)
			kit.Get(h, "/api/b/2").Want(t, 200, "2")
			kit.Do(h, kit.Request("PUT", "/api/a/3")).Want(t, 200, "3")
			kit.Get(h, "/api/nowhere").WantStatus(t, 404)
			if !strings.HasPrefix(name, "in ") && name != "chi With" {
				kit.Do(h, kit.Request("POST", "/api/elsewhere")).WantStatus(t, 429)
			}
		})
	}
}

func TestOuterMiddlewareSeesThePattern(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := routers(kit.Public(door, kit.Minute).Ceiling(1), kit.Numbered(0))["around ServeMux"]()
		for _, r := range []*http.Request{get("/api/a/1"), get("/api/a/1"), get("/api/a/1", "Cookie: a=1"), kit.Request("PUT", "/api/a/1")} {
			if kit.Do(h, r); r.Pattern != "/api/a/{id}" {
				t.Errorf("the pattern is %q", r.Pattern)
			}
		}
	})
}

func TestPathsThatShareABucketAreWarnedOfOnce(t *testing.T) {
	origin := kit.Numbered(0)
	for name, c := range map[string]struct {
		handler  http.Handler
		paths    string // the fourth request is refused
		warnings int
	}{
		"an unknown router":               {origin, "/a /b /c", 1},
		"an unknown router, one path":     {origin, "/a /a /a /a", 0},
		"a function":                      {http.HandlerFunc(origin.ServeHTTP), "/a /b /c", 0},
		"a function, refusing":            {http.HandlerFunc(origin.ServeHTTP), "/a /b /a /a /b", 1},
		"a function, refusing the first":  {http.HandlerFunc(origin.ServeHTTP), "/a /b /a /a", 1},
		"a function, refusing one path":   {http.HandlerFunc(origin.ServeHTTP), "/a /a /a /a", 0},
		"a known router that has neither": {http.NewServeMux(), "/a /b /a /b", 0},
	} {
		var log kit.Log
		h := kit.Door(t, doorstep.Config{Logger: log.Logger()}).Chain().Limit(doorstep.Rate{PerSecond: 0.001, Burst: 3}).Handler(c.handler)
		for path := range strings.FieldsSeq(c.paths) {
			kit.Get(h, path)
		}
		if got := strings.Count(log.String(), "Config.Route"); got != c.warnings {
			t.Errorf("%s: %d warnings, want %d", name, got, c.warnings)
		}
	}
}

func TestAFullTableOfBucketsAdmitsNewcomersAndKeepsHeavyTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.Limit(nil, middleware.Rate{PerSecond: 0.1, Tenant: byHeader("X-Tenant"), MaxBuckets: 2})(kit.Numbered(0))
		askAsHeavy := func(status int, headers ...string) {
			kit.Get(h, "/", "X-Tenant: a").WantStatus(t, status, headers...)
			kit.Get(h, "/", "X-Tenant: b").WantStatus(t, status, headers...)
		}
		askAsHeavy(200)
		askAsHeavy(429)
		for i := range 100 {
			kit.Get(h, "/", fmt.Sprint("X-Tenant: ", i)).WantStatus(t, 200)
		}
		askAsHeavy(429, "Retry-After: 10")
		kit.Pass(10 * time.Second)
		askAsHeavy(200)
	})
}

func TestAFullCeilingRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.Ceiling(nil, 3)(kit.Numbered(time.Second))
		replies := herd(100, h, "/")
		wantCount(t, replies, 200, 3)
		waits := map[string]bool{}
		for _, r := range replies {
			if r.Code != 200 {
				r.WantStatus(t, 503)
				wantTook(t, r, 0)
				waits[r.Field("Retry-After")] = true
			}
		}
		if len(waits) < 2 || waits[""] {
			t.Errorf("Retry-After is not jittered: %v", waits)
		}
		wantCount(t, herd(3, h, "/"), 200, 3)
	})
}

func TestRefusalsCanBeReplacedAndAreNeverStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{Refuse: func(w http.ResponseWriter, _ *http.Request, r doorstep.Refusal) {
			w.Header().Set("Cache-Control", "max-age=60")
			kit.Say(w, r.Layer, r.Status) // careless: a cacheable 200
		}})
		h := kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1}).Handler(kit.Numbered(0))
		kit.Get(h, "/a")
		kit.Get(h, "/b").Want(t, 429, "bucket429", "Retry-After: 1")
		kit.Pass(time.Second)
		kit.Get(h, "/b").Want(t, 200, "v2")
	})
}
