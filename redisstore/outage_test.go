package redisstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

const defaultTimeout = 150 * time.Millisecond

func (n *node) logged(text string) int { return strings.Count(n.log.String(), text) }

func awaitBreakers(env redistest.Env, d time.Duration, state string, nodes ...*node) {
	env.Within(d, "the breakers are "+state, func() bool {
		for _, n := range nodes {
			if n.logged("breaker is "+state) == 0 {
				return false
			}
		}
		return true
	})
}

// A load is clients that read warm keys, read cold keys and write, until it is stopped.
type load struct {
	t             *testing.T
	env           redistest.Env
	inFlight      [3]atomic.Int64
	warmRuns      atomic.Int64
	cold          atomic.Int64
	open, stopped atomic.Bool // the breakers are open; the test is over
	recovered     atomic.Bool
	whileOpen     atomic.Int64
}

const (
	warmKeys = 50 // each is refreshed at a random moment, so a share of fewer would vary too much
	ceiling  = 4
	work     = 5 * time.Millisecond
)

func (l *load) origin(node int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if l.inFlight[node].Add(1) > ceiling {
			l.t.Error("the ceiling was exceeded")
		}
		defer l.inFlight[node].Add(-1)
		if strings.HasPrefix(r.URL.Path, "/warm") {
			l.warmRuns.Add(1)
		}
		time.Sleep(work)
		kit.Say(w, "body")
	}
}

func (l *load) client(h http.Handler, rng *rand.Rand) {
	for ; !l.stopped.Load(); time.Sleep(time.Duration(5+rng.IntN(20)) * time.Millisecond) {
		warm := kit.Get(h, fmt.Sprint("/warm", rng.IntN(warmKeys)))
		if warm.Code != 200 || !l.env.Real && warm.Took != 0 {
			l.t.Errorf("a warm key got %d after %v", warm.Code, warm.Took)
			return
		}
		if l.recovered.Load() && rng.IntN(100) > 0 {
			continue // miniredis is slow to run scripts
		}
		var calls atomic.Int64
		r := kit.Request([]string{"GET", "PUT"}[rng.IntN(2)], fmt.Sprint("/cold", l.cold.Add(1)))
		open := l.open.Load()
		reply := kit.Do(h, r.WithContext(context.WithValue(r.Context(), counterKey{}, &calls)))
		limit := work + defaultTimeout
		if open = open && l.open.Load(); open {
			limit = work
			l.whileOpen.Add(1)
		}
		if reply.Code != 200 && reply.Code != 503 || open && calls.Load() > 0 || !l.env.Real && reply.Took > limit {
			l.t.Errorf("%s got %d after %v and %d calls; breaker open: %v", r.Method, reply.Code, reply.Took, calls.Load(), open)
			return
		}
	}
}

func TestLosingRedisUnderLoad(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(redistest.Server){"frozen": redistest.Server.Freeze, "killed, then empty": redistest.Server.Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redistest.Each(t, func(t *testing.T, env redistest.Env) {
				env = env.Impatient()
				l := &load{t: t, env: env}
				var nodes []*node
				var wg sync.WaitGroup
				defer wg.Wait()
				defer l.stopped.Store(true)
				var h []http.Handler
				for i := range 3 {
					nodes = append(nodes, join(t, env, "shop"))
					h = append(h, cached(nodes[i].Door).Limit(doorstep.Rate{PerSecond: 1e5, Fleet: true}).Ceiling(ceiling).Handler(l.origin(i)))
					for key := range warmKeys {
						kit.Get(h[i], fmt.Sprint("/warm", key)).WantStatus(t, 200)
					}
				}
				for i := range uint64(3 * (ceiling - 1)) { // leaving room for refreshes
					wg.Go(func() { l.client(h[i%3], rand.New(rand.NewPCG(1, i))) })
				}
				time.Sleep(100 * time.Millisecond)

				fault(env)
				awaitBreakers(env, time.Second, "open", nodes...)
				l.open.Store(true)
				env.Within(time.Minute, "requests are served alone", func() bool { return l.whileOpen.Load() > 500 })
				l.open.Store(false)
				env.Mend()
				awaitBreakers(env, 3*time.Second, "closed", nodes...)
				l.recovered.Store(true)
				if env.Real { // on a busy machine the outage lasts past OutageTTL, whose refreshes are not the recovery's
					l.warmRuns.Store(warmKeys)
				}

				// A new epoch refreshes each warm key: spread over seconds, and about once for the fleet.
				time.Sleep(500 * time.Millisecond)
				if runs := l.warmRuns.Load() - warmKeys; runs > warmKeys*3/4 && !env.Real {
					t.Errorf("recovery ran %d of %d warm keys at once", runs, warmKeys)
				}
				if !env.Real {
					time.Sleep(invalidation.GapPeriod)
				}
				if runs := l.warmRuns.Load() - warmKeys; runs > warmKeys*3/2 && !env.Real || runs > 3*warmKeys {
					t.Errorf("recovery cost %d runs for %d warm keys", runs, warmKeys)
				}
				for _, n := range nodes {
					if n.logged("\n") != 2 {
						t.Errorf("want one line for the opening and one for the closing, got:\n%s", &n.log)
					}
				}
			})
		})
	}
}

func TestStartUpNeedsNoRedis(t *testing.T) {
	t.Parallel()
	for _, fault := range []func(redistest.Server){redistest.Server.Kill, redistest.Server.Freeze} {
		redistest.Each(t, func(t *testing.T, env redistest.Env) {
			env = env.Impatient()
			fault(env)
			origin := newSource()
			nodes, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain {
				return cached(d).Limit(doorstep.Rate{PerSecond: 99, Fleet: true})
			}, origin)
			for _, h := range h {
				if reply := kit.Get(h, "/"); reply.Code != 200 || !env.Real && reply.Took > defaultTimeout {
					t.Errorf("got %d after %v", reply.Code, reply.Took)
				}
			}
			origin.version.Add(1)
			if nodes[0].Invalidate(t.Context(), "t") == nil {
				t.Error("Invalidate reported no error")
			}
			kit.Get(h[0], "/").Want(t, 200, "v1")
			env.Mend()
			origin.reaches(env, 3*time.Second, h[:]...)
		})
	}
}

func TestAnInvalidationSurvives(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, after func(*testing.T, redistest.Env)
	}{
		"a freeze": {
			func(_ *testing.T, env redistest.Env) { env.Freeze() },
			func(_ *testing.T, env redistest.Env) { time.Sleep(time.Second); env.Mend() },
		},
		"an outage that ends in an old snapshot": {
			func(_ *testing.T, env redistest.Env) { env.Save(); env.Kill() },
			func(_ *testing.T, env redistest.Env) { time.Sleep(time.Second); env.Mend() },
		},
		"a restart from an old snapshot": {
			func(_ *testing.T, env redistest.Env) { env.Save() },
			func(_ *testing.T, env redistest.Env) { env.Kill(); env.Mend() },
		},
		"FLUSHALL": {
			func(*testing.T, redistest.Env) {},
			func(t *testing.T, env redistest.Env) { env.Client().FlushAll(t.Context()) },
		},
		"eviction of the log": {
			func(*testing.T, redistest.Env) {},
			func(t *testing.T, env redistest.Env) { env.Client().Del(t.Context(), "shop:1:log") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redistest.Each(t, func(t *testing.T, env redistest.Env) {
				env = env.Impatient()
				loseMessages(t, env)
				origin := newSource()
				nodes, h := fleet(t, env, cached, origin)
				origin.reaches(env, 0, h[:]...)
				awaitEntry(t, env)
				c.before(t, env)
				origin.version.Add(1)
				_ = nodes[0].Invalidate(t.Context(), "t") // which fails in an outage
				c.after(t, env)
				kit.Get(h[0], "/").Want(t, 200, "v1")
				origin.reaches(env, 3*time.Second, h[:]...)
				kit.Get(cached(join(t, env, "shop").Door).Handler(origin), "/").Want(t, 200, "v1")
			})
		})
	}
}

// loseMessages leaves the nodes only their polling.
func loseMessages(t *testing.T, env redistest.Env) {
	if fake, ok := env.Server.(*fakeredis.Server); ok {
		fake.Mute()
	} else if err := env.Client().Do(t.Context(), "ACL", "SETUSER", "default", "-publish").Err(); err != nil {
		t.Fatal(err)
	}
}

func TestALostMessageCostsAtMostASecond(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		loseMessages(t, env)
		origin := newSource()
		nodes, h := fleet(t, env, cached, origin)
		origin.reaches(env, 0, h[:]...)
		origin.version.Add(1)
		kit.Do(nodes[0].Chain().Handler(origin), kit.Request("PUT", "/")).WantStatus(t, 200)
		origin.reaches(env, time.Second, h[:]...)
	})
}

// Here nobody is left to send the invalidation again, so only the new epoch helps.
func TestAnOldSnapshotBringsNoEntryBack(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		loseMessages(t, env)
		origin := newSource()
		nodes, h := fleet(t, env, cached, origin)
		origin.reaches(env, 0, h[:]...)
		awaitEntry(t, env)
		env.Save()
		origin.version.Add(1)
		if err := nodes[0].Invalidate(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
		_ = nodes[0].Close()
		env.Kill()
		env.Mend()
		kit.Get(cached(join(t, env, "shop").Door).Handler(origin), "/").Want(t, 200, "v1")
		origin.reaches(env, invalidation.GapPeriod, h[1:]...)
	})
}

func TestMoreInvalidationsThanTheLogHolds(t *testing.T) {
	t.Parallel()
	env := redistest.Single(t) // miniredis sorts the whole set on every call
	origin := newSource()
	nodes, h := fleet(t, env, cached, origin)
	origin.reaches(env, 0, h[:]...)
	origin.version.Add(1)
	_ = nodes[0].Invalidate(t.Context(), "t")
	for _, n := range nodes {
		_ = n.Close()
	}
	writer := join(t, env, "shop")
	for batch := range invalidation.Capacity/1000 + 5 {
		var tags []string
		for i := range 1000 {
			tags = append(tags, fmt.Sprint(batch, "/", i))
		}
		if err := writer.Invalidate(t.Context(), tags...); err != nil {
			t.Fatal(err)
		}
	}
	if size := env.Client().ZCard(t.Context(), "shop:1:log").Val(); size != invalidation.Capacity+2 {
		t.Errorf("the log has %d members", size)
	}
	late := join(t, env, "shop")
	env.Within(0, "the new node has read the log", func() bool { return late.Invalidate(t.Context(), "other") == nil })
	kit.Get(cached(late.Door).Handler(origin), "/").Want(t, 200, "v1")
}

func TestAClientThatLeavesIsNoFailure(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		n := join(t, env, "shop")
		h := cached(n.Door).Limit(doorstep.Rate{PerSecond: 1000, Fleet: true}).Handler(kit.Numbered(0))
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for i := range 20 {
			kit.Do(h, kit.Request([]string{"GET", "PUT"}[i%2], fmt.Sprint("/", i)).WithContext(ctx))
		}
		if err := n.Invalidate(ctx, "t"); err != nil || n.log.String() != "" || n.calls.Load() < 20 {
			t.Errorf("error %v after %d calls, log %q", err, n.calls.Load(), &n.log)
		}
	})
}

func TestWritingToRedisDelaysNoResponse(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		h := cached(join(t, env, "shop").Door).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { env.Freeze() }))
		if reply := kit.Get(h, "/"); reply.Took != 0 {
			t.Errorf("took %v", reply.Took)
		}
		env.Mend()
	})
}

func TestNestedChainsDoNotProlongADoubt(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		origin, chain := newSource(), cached(join(t, env, "shop").Door)
		h := chain.Handler(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "max-age=3600")
			origin.ServeHTTP(w, r)
		})))
		for i := range 10 {
			kit.Get(h, fmt.Sprint("/", i))
		}
		origin.version.Add(1) // and its invalidation is lost
		env.Client().FlushAll(t.Context())
		for second := range 13 {
			for i := range 10 {
				if reply := kit.Get(h, fmt.Sprint("/", i)); second == 12 {
					reply.Want(t, 200, "v1")
				}
			}
			time.Sleep(time.Second)
		}
	})
}

func TestAClosedNodeLeavesRedisAlone(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		n := join(t, env, "shop")
		kit.Pass(time.Second)
		_ = n.Close()
		if kit.Get(cached(n.Door).Handler(kit.Numbered(0)), "/").Want(t, 200, "v1"); n.calls.Load() != 0 {
			t.Errorf("it made %d calls", n.calls.Load())
		}
	})
}

func TestFollowersDoNotWaitOutRedisAgain(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		h := cached(join(t, env, "shop").Door).Limit(doorstep.Rate{PerSecond: 99, Fleet: true}).Handler(kit.Numbered(0, "Cache-Control: private"))
		kit.Pass(time.Second)
		env.Freeze()
		defer env.Mend()
		for _, reply := range kit.Herd(4, func(int) kit.Reply { return kit.Get(h, "/") }) {
			if reply.Took != defaultTimeout {
				t.Errorf("took %v", reply.Took)
			}
		}
	})
}

func TestASubRequestDoesNotWaitOutRedisAgain(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		chain := cached(join(t, env, "shop").Door)
		part := chain.Handler(kit.Numbered(0))
		page := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			part.ServeHTTP(w, kit.Request("GET", "/part").WithContext(r.Context()))
		}))
		kit.Pass(0)
		env.Freeze()
		reply := kit.Get(page, "/page")
		if reply.Want(t, 200, "v1"); reply.Took != defaultTimeout {
			t.Errorf("took %v", reply.Took)
		}
		env.Mend()
	})
}
