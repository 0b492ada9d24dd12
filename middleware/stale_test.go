package middleware_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func TestStaleWhileRevalidate(t *testing.T) {
	kit.Bubble(t, "the old body at once, then the new", func(t *testing.T, door *doorstep.Door) {
		origin := heedful(time.Second)
		h := kit.Public(door, lenient).Handler(origin)
		kit.Get(h, "/")
		kit.Pass(65 * time.Second)
		kit.StartGet(h, "/").Wait() // whose context has ended by now
		for _, reply := range herd(100, h, "/") {
			reply.Want(t, 200, "v1", "Age: 65", "Cache-Status: doorstep; hit; ttl=-5; detail=stale-while-revalidate")
			wantTook(t, reply, 0)
		}
		kit.Pass(time.Second)
		kit.Get(h, "/").Want(t, 200, "v2", "Cache-Status: doorstep; hit")
		origin.WantRuns(t, 2)
		kit.Pass(2 * time.Minute)
		kit.Get(h, "/").Want(t, 200, "v3", "Cache-Status: doorstep; fwd=stale; stored; detail=expired")
	})
	for control, want := range map[string]string{
		"max-age=60":                           "v1",
		"max-age=60, stale-while-revalidate=0": "v2",
		"max-age=60, must-revalidate":          "v2",
		"max-age=60, proxy-revalidate":         "v2",
		"s-maxage=60":                          "v2",
	} {
		kit.Bubble(t, control, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, lenient).Handler(kit.Numbered(0, "Cache-Control: "+control))
			kit.Get(h, "/")
			kit.Pass(61 * time.Second)
			kit.Get(h, "/").Want(t, 200, want)
		})
	}
	kit.Bubble(t, "declared by the handler", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{}).Handler(kit.Numbered(0, "Cache-Control: max-age=0, stale-while-revalidate=9"))
		kit.Get(h, "/")
		kit.Get(h, "/").Want(t, 200, "v1")
	})
}

func TestARefreshSeesItsOwnRouteParameters(t *testing.T) {
	for _, use := range []bool{true, false} {
		kit.Bubble(t, fmt.Sprint("Use ", use), func(t *testing.T, door *doorstep.Door) {
			origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
				time.Sleep(time.Second)
				kit.Say(w, chi.URLParam(r, "name")+r.PathValue("name"), run)
			})
			r, chain := chi.NewRouter(), kit.Public(door, lenient)
			if use {
				r.Use(chain.Handler)
				r.Handle("/u/{name}", origin)
			} else {
				r.With(chain.Handler).Handle("/u/{name}", origin)
			}
			kit.Get(r, "/u/alice")
			kit.Pass(time.Minute)
			kit.Get(r, "/u/alice").Want(t, 200, "alicealice1")
			synctest.Wait()
			kit.Get(r, "/u/bob").Want(t, 200, "bobbob3")
			synctest.Wait()
			kit.Get(r, "/u/alice").Want(t, 200, "alicealice2")
		})
	}
}

// thenBad answers "good" once, and then as bad says.
func thenBad(bad http.HandlerFunc) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
		if run > 1 {
			bad(w, r)
		} else {
			kit.Say(w, "good")
		}
	})
}

func hangs(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestARefreshIsBounded(t *testing.T) {
	stale := func(chain doorstep.Chain, origin http.Handler, targets ...string) http.Handler {
		h := chain.Handler(origin)
		for _, target := range targets {
			kit.Get(h, target)
		}
		kit.Pass(time.Minute)
		return h
	}
	t.Run("it recovers, logs and backs off", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var log kit.Log
			origin := thenBad(func(http.ResponseWriter, *http.Request) { panic("boom") })
			h := stale(kit.Public(kit.Door(t, doorstep.Config{Logger: log.Logger()}), lenient), origin, "/?secret")
			for range 100 {
				kit.Get(h, "/?secret").Want(t, 200, "good")
				kit.Pass(100 * time.Millisecond)
			}
			origin.WantRuns(t, 1+4) // at 0, 1, 3 and 7 s
			if !strings.Contains(log.String(), "boom") || strings.Contains(log.String(), "secret") {
				t.Errorf("the log is %s", &log)
			}
		})
	})
	kit.Bubble(t, "it times out, and ends on Close", func(t *testing.T, door *doorstep.Door) {
		origin := thenBad(hangs)
		h := stale(kit.Public(door, lenient).Ceiling(1), origin, "/")
		kit.Get(h, "/")
		kit.Pass(29 * time.Second)
		kit.Get(h, "/other").WantStatus(t, 503) // the refresh holds the slot
		kit.Pass(3 * time.Second)
		kit.Get(h, "/").Want(t, 200, "good")
		synctest.Wait()
		origin.WantRuns(t, 3)
		start := time.Now()
		if err := door.Close(); err != nil || time.Since(start) != 0 {
			t.Errorf("Close took %v, with error %v", time.Since(start), err)
		}
		kit.Pass(5 * time.Second)
		kit.Get(h, "/").Want(t, 200, "good")
		synctest.Wait()
		origin.WantRuns(t, 3)
	})
	kit.Bubble(t, "it meets the bucket", func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(0)
		h := stale(kit.Public(door, lenient).Limit(doorstep.Rate{PerSecond: 1e-3}), origin, "/")
		kit.Get(h, "/").Want(t, 200, "v1")
		synctest.Wait()
		origin.WantRuns(t, 1)
	})
	t.Run("MaxRefreshes", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			origin := kit.Numbered(time.Second)
			h := stale(kit.Public(kit.Door(t, doorstep.Config{MaxRefreshes: 2}), lenient), origin, "/1", "/2", "/3")
			for i := 1; i <= 3; i++ {
				kit.Get(h, fmt.Sprint("/", i)).Want(t, 200, fmt.Sprint("v", i))
			}
			synctest.Wait()
			origin.WantRuns(t, 3+2)
		})
	})
	kit.Bubble(t, "a response that has turned private retires the entry", func(t *testing.T, door *doorstep.Door) {
		h := stale(kit.Public(door, lenient), thenBad(kit.Numbered(0, "Cache-Control: private").ServeHTTP), "/")
		kit.Get(h, "/").Want(t, 200, "good")
		synctest.Wait()
		kit.Get(h, "/").Want(t, 200, "v2")
	})
}

func TestStaleIfError(t *testing.T) {
	slowly := func(status int, headers ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			kit.Add(w.Header(), headers...)
			w.WriteHeader(status)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Second)
		}
	}
	expired := func(chain doorstep.Chain, origin http.Handler) http.Handler {
		h := chain.Handler(origin)
		kit.Get(h, "/")
		kit.Pass(3 * time.Minute)
		return h
	}
	kit.Bubble(t, "5xx", func(t *testing.T, door *doorstep.Door) {
		origin := thenBad(slowly(503, "Cache-Control: max-age=600", "X-Error: 1"))
		h := expired(kit.Public(door, lenient), origin)
		for _, reply := range herd(50, h, "/") {
			reply.Want(t, 200, "good", "X-Error:")
		}
		origin.WantRuns(t, 2)
		kit.Get(h, "/").Want(t, 200, "good", "Cache-Status: doorstep; fwd=stale; fwd-status=503; ttl=-124; detail=stale-if-error")
		kit.Get(h, "/", "Range: bytes=0-1").Want(t, 206, "go")
		kit.Do(h, kit.Request("HEAD", "/")).Want(t, 200, "")
		kit.Pass(8 * time.Minute)
		kit.Get(h, "/").WantStatus(t, 503)
	})
	kit.Bubble(t, "panic", func(t *testing.T, door *doorstep.Door) {
		origin := thenBad(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second); panic("boom") })
		h := expired(kit.Public(door, lenient), origin)
		leader := kit.StartGet(h, "/")
		wantCount(t, herd(50, h, "/"), 200, 50)
		if origin.WantRuns(t, 2); leader.Wait().Panic != "boom" {
			t.Error("the panic did not reach the leader's recoverer")
		}
	})
	kit.Bubble(t, "our 429", func(t *testing.T, door *doorstep.Door) {
		h := expired(kit.Public(door, lenient).Limit(doorstep.Rate{PerSecond: 1e-3}), kit.Numbered(0))
		for _, reply := range herd(50, h, "/") {
			reply.Want(t, 200, "v1", "Retry-After:")
		}
	})
	kit.Bubble(t, "our 503", func(t *testing.T, door *doorstep.Door) {
		h := expired(kit.Public(door, lenient).Ceiling(1), kit.Numbered(time.Second))
		busy := kit.StartGet(h, "/busy")
		kit.Get(h, "/").Want(t, 200, "v1")
		busy.Wait()
	})
	kit.Bubble(t, "declared by the handler", func(t *testing.T, door *doorstep.Door) {
		origin := around(thenBad(slowly(500)), func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=0, stale-if-error=600")
		})
		kit.Get(expired(kit.Public(door, kit.Minute), origin), "/").Want(t, 200, "good")
	})
	kit.Bubble(t, "not a 4xx", func(t *testing.T, door *doorstep.Door) {
		kit.Get(expired(kit.Public(door, lenient), thenBad(slowly(403))), "/").WantStatus(t, 403)
	})
	kit.Bubble(t, "not unless asked for", func(t *testing.T, door *doorstep.Door) {
		kit.Get(expired(kit.Public(door, kit.Minute), thenBad(slowly(500))), "/").WantStatus(t, 500)
	})
}

func TestARefreshThatStreamsIsToldToStop(t *testing.T) {
	for name, r := range map[string]*http.Request{
		"GET": kit.Request("GET", "/p"), "HEAD": kit.Request("HEAD", "/p"), "conditional": kit.Request("GET", "/p", `If-None-Match: "a"`),
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			var writes atomic.Int64
			origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
				if run == 1 {
					kit.Say(w, "v1")
					return
				}
				kit.Add(w.Header(), "Cache-Control: no-store", `Etag: "a"`)
				for r.Context().Err() == nil {
					if _, err := io.WriteString(w, "more"); err != nil {
						return
					}
					writes.Add(1)
					time.Sleep(time.Second)
				}
			})
			h := kit.Public(door, doorstep.Policy{TTL: time.Second, StaleWhileRevalidate: time.Hour}).Handler(origin)
			kit.Get(h, "/p")
			kit.Pass(2 * time.Second)
			kit.Do(h, r)
			kit.Pass(time.Minute)
			origin.WantRuns(t, 2)
			if n := writes.Load(); n > 0 {
				t.Errorf("%d writes to nobody succeeded", n)
			}
		})
	}
}

func TestAStaleAnswerNamesTheStatusOfABrokenRun(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Second, StaleIfError: time.Hour}).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			if run > 1 {
				w.Header().Set("Content-Length", "100")
			}
			kit.Say(w, "v", run)
		}))
		kit.Get(h, "/")
		kit.Pass(3 * time.Second)
		r := kit.Get(h, "/")
		r.Want(t, 200, "v1")
		if got := r.Field("Cache-Status"); !strings.Contains(got, "fwd-status=200") {
			t.Error(got)
		}
	})
}
