package redisstore_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

func tookAbout(t *testing.T, env redistest.Env, reply kit.Reply, want time.Duration) {
	t.Helper()
	if !env.Real && (reply.Took < want-50*time.Millisecond || reply.Took > want+100*time.Millisecond) {
		t.Errorf("took %v, want about %v", reply.Took, want)
	}
}

// A gate is an origin whose first run waits to be let go.
type gate struct {
	*kit.Origin
	entered, open chan struct{}
}

func newGate(first func(http.ResponseWriter)) gate {
	g := gate{entered: make(chan struct{}), open: make(chan struct{})}
	g.Origin = kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
		if run == 1 {
			close(g.entered)
			first(w)
			<-g.open
		}
		kit.Say(w, "v", run)
	})
	return g
}

// hold starts the first run through h, and ends it with the test.
func (g gate) hold(t *testing.T, h http.Handler) {
	done := make(chan kit.Reply)
	go func() { done <- kit.Get(h, "/") }()
	<-g.entered
	t.Cleanup(func() { close(g.open); <-done })
}

func TestADeadHolderDelaysOthersBriefly(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		origin := newGate(func(http.ResponseWriter) {})
		nodes, h := fleet(t, env, cached, origin)
		origin.hold(t, h[0])
		_ = nodes[0].Close() // it renews no more, and releases nothing
		for _, reply := range kit.Herd(20, func(i int) kit.Reply { return kit.Get(h[1+i%2], "/") }) {
			reply.Want(t, 200, "v2")
			tookAbout(t, env, reply, 2*time.Second)
		}
	})
}

func TestALivingHolderKeepsItsLeaseUntilItStalls(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		const stall = 3 * time.Second // beyond the lease's own lifetime
		origin := newGate(func(http.ResponseWriter) {})
		_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain { return cached(d).Coalesce(doorstep.Flight{Stall: stall}) }, origin)
		start := time.Now()
		origin.hold(t, h[0])
		for _, reply := range kit.Herd(30, func(i int) kit.Reply { return kit.Get(h[i%3], "/") }) {
			reply.Want(t, 200, "v2")
			tookAbout(t, env, reply, stall)
		}
		if time.Since(start) < stall {
			t.Errorf("the lease was lost after %v", time.Since(start))
		}
	})
}

func TestAnUnshareableResponseReleasesTheFleet(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		// Every later run waits for all the others, so none can be waiting for another.
		const waiting = 20
		all := make(chan struct{})
		origin := newGate(func(w http.ResponseWriter) {
			time.Sleep(200 * time.Millisecond)
			w.Header().Set("Cache-Control", "private")
			w.WriteHeader(200)
		})
		together := kit.NewOrigin(func(_ http.ResponseWriter, _ *http.Request, run int) {
			if run == waiting {
				close(all)
			}
			<-all
		})
		origin.hold(t, cached(join(t, env, "shop").Door).Handler(origin))
		_, h := fleet(t, env, cached, together)
		for _, reply := range kit.Herd(waiting, func(i int) kit.Reply { return kit.Get(h[i%3], "/") }) {
			reply.WantStatus(t, 200)
			tookAbout(t, env, reply, 200*time.Millisecond)
		}
	})
}

func TestWhatARunLeavesForOtherNodes(t *testing.T) {
	t.Parallel()
	t.Run("an expiring key is refreshed once while all serve stale", func(t *testing.T) {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			origin := kit.Numbered(time.Second)
			_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain {
				return kit.Public(d, doorstep.Policy{TTL: 5 * time.Second, StaleWhileRevalidate: time.Minute})
			}, origin)
			kit.Get(h[0], "/")
			kit.Get(h[1], "/") // the third node will find it stale in Redis
			kit.Pass(5 * time.Second)
			for _, want := range []string{"v1", "v2"} {
				for _, reply := range kit.Herd(300, func(i int) kit.Reply { return kit.Get(h[i%3], "/") }) {
					reply.Want(t, 200, want)
					tookAbout(t, env, reply, 0)
				}
				kit.Pass(2 * time.Second)
			}
			origin.WantRuns(t, 2)
		})
	})
	t.Run("after a failure the next node tries", func(t *testing.T) {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
				if time.Sleep(time.Second); run == 1 {
					w.WriteHeader(500)
				}
				kit.Say(w, "body")
			})
			_, h := fleet(t, env, cached, origin)
			if got := kit.Count(kit.Herd(30, func(i int) kit.Reply { return kit.Get(h[i%3], "/") }), 200); got != 29 {
				t.Errorf("%d requests succeeded, want 29", got)
			}
			origin.WantRuns(t, 2)
		})
	})
	t.Run("a response that is not stored still serves each node's followers", func(t *testing.T) {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			origin := kit.Numbered(time.Second)
			_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain { return kit.Public(d, doorstep.Policy{}) }, origin)
			kit.Herd(30, func(i int) kit.Reply { return kit.Get(h[i%3], "/") })
			for _, reply := range kit.Herd(30, func(i int) kit.Reply { return kit.Get(h[i%3], "/") }) {
				tookAbout(t, env, reply, time.Second)
			}
			origin.WantRuns(t, 6)
		})
	})
	t.Run("MaxWait bounds the wait for another node", func(t *testing.T) {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			origin := newGate(func(http.ResponseWriter) {})
			_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain {
				return cached(d).Coalesce(doorstep.Flight{MaxWait: 200 * time.Millisecond})
			}, origin)
			origin.hold(t, h[0])
			tookAbout(t, env, kit.Get(h[1], "/"), 200*time.Millisecond)
		})
	})
}

// A stalling context holds its request up, once, as the door looks for its route:
// after it has found memory empty, and before it joins a flight.
type stalling struct {
	context.Context
	stall func()
}

func (c stalling) Value(key any) any {
	if key == chi.RouteCtxKey {
		c.stall()
	}
	return c.Context.Value(key)
}

func TestARequestDoesNotWaitForARefreshThatOvertookIt(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain {
			return kit.Public(d, doorstep.Policy{TTL: 5 * time.Second, StaleWhileRevalidate: time.Minute})
		}, kit.Numbered(time.Second))
		kit.Get(h[0], "/")
		kit.Pass(5 * time.Second)

		const delay = 100 * time.Millisecond
		ctx := stalling{t.Context(), sync.OnceFunc(func() { time.Sleep(delay) })}
		overtaken := kit.Start(h[1], kit.Request("GET", "/").WithContext(ctx))
		kit.Get(h[1], "/").Want(t, 200, "v1") // from Redis, and it begins the refresh
		reply := overtaken.Wait()
		reply.Want(t, 200, "v1")
		tookAbout(t, env, reply, delay)
		kit.Pass(2 * time.Second)
	})
}

// The client leaves at each of the moments from the handler's last write to the response's first.
func TestALeaseEndsWheneverItsRunsContextDoes(t *testing.T) {
	for _, moment := range []string{"before the write", "after the write", "as the header leaves"} {
		t.Run(moment, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				at := func(now string) {
					if now == moment {
						leave()
						synctest.Wait()
					}
				}
				_, h := fleet(t, env, cached, kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
					at("before the write")
					kit.Say(w, "v", run)
					at("after the write")
				}))
				w := &intercept.Writer{Client: httptest.NewRecorder(), BeforeSend: func(*intercept.Writer) { at("as the header leaves") }}
				h[0].ServeHTTP(w, kit.Request("GET", "/").WithContext(ctx))
				moment = ""
				kit.Pass(50 * time.Millisecond)
				reply := kit.Get(h[1], "/")
				reply.WantStatus(t, 200)
				tookAbout(t, env, reply, 0)
			})
		})
	}
}

func TestAHandlersOwn429ReleasesNoHerd(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			time.Sleep(150 * time.Millisecond)
			if run == 1 {
				w.WriteHeader(http.StatusTooManyRequests)
			}
			kit.Say(w, "v", run)
		})
		_, h := fleet(t, env, cached, origin)
		kit.Herd(30, func(i int) kit.Reply { return kit.Get(h[i%3], "/") })
		origin.WantRuns(t, 3) // the 429, the same request with its real address, and one run for all others
	})
}
