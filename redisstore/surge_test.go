package redisstore_test

import (
	"context"
	_ "embed"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// delay makes a Redis in memory take d a round trip. A real one takes its own time.
func delay(env redistest.Env, d time.Duration) {
	if fake, ok := env.Server.(*fakeredis.Server); ok {
		fake.Delay(d)
	}
}

// lockAll takes n free locks at once, and fails the test unless it gets them all.
func (n *node) lockAll(t *testing.T, locks int) {
	t.Helper()
	locker := n.Lock(doorstep.Lock{})
	var wg sync.WaitGroup
	for i := range locks {
		wg.Go(func() {
			if err := locker.Do(t.Context(), fmt.Sprint(i), func(context.Context) error { return nil }); err != nil {
				t.Errorf("lock %d: %v", i, err)
			}
		})
	}
	wg.Wait()
}

func (n *node) wantHealthy(t *testing.T) {
	t.Helper()
	if s := n.Stats(); s.BreakerOpen || len(s.Unshared) > 0 || n.log.String() != "" {
		t.Errorf("breaker open: %v; unshared: %v; log:\n%s", s.BreakerOpen, s.Unshared, &n.log)
	}
}

// ready waits until the node has read the log.
func (n *node) ready(env redistest.Env) *node {
	env.Within(3*time.Second, "the node is in step", func() bool { return n.Invalidate(context.Background(), "nothing") == nil })
	return n
}

func TestAThousandColdReadersStarveNothing(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, env redistest.Env) {
		n := join(t, env, "shop").ready(env)
		delay(env, 5*time.Millisecond) // at which one call a connection would take the default pool 250 ms
		h := cached(n.Door).Handler(kit.Numbered(0))
		quota := n.Quota(doorstep.Quota{Requests: 30, Window: time.Hour})(kit.Numbered(0))
		var wg sync.WaitGroup
		wg.Go(func() {
			if got := kit.Count(kit.Herd(1000, func(i int) kit.Reply { return kit.Get(h, fmt.Sprint("/", i)) }), 200); got != 1000 {
				t.Errorf("%d reads succeeded", got)
			}
		})
		time.Sleep(time.Millisecond)
		wg.Go(func() { n.lockAll(t, 160) })
		wg.Go(func() {
			if err := n.Invalidate(t.Context(), "t"); err != nil {
				t.Error(err)
			}
		})
		kit.Herd(30, func(int) kit.Reply { return kit.Get(quota, "/") })
		wg.Wait()
		n.wantHealthy(t)
		if waits := n.client.PoolStats().WaitCount; waits > 0 {
			t.Errorf("%d calls waited for a connection", waits)
		}
		// Another node knows of those 30 only if each was counted in Redis.
		other := join(t, env, "shop").Quota(doorstep.Quota{Requests: 30, Window: time.Hour})
		kit.Get(other(kit.Numbered(0)), "/").WantStatus(t, 429)
	})
}

func TestAHerdOfColdKeysCostsOneRunEach(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		const pages = 200
		origin := kit.Numbered(20 * time.Millisecond)
		nodes, h := fleet(t, env, cached, origin)
		delay(env, 5*time.Millisecond)
		kit.Herd(3*pages, func(i int) kit.Reply { return kit.Get(h[i%3], fmt.Sprint("/", i/3)) })
		origin.WantRuns(t, pages)
		for _, n := range nodes {
			n.wantHealthy(t)
		}
	})
}

func TestWaitingForManyRunsBoundsThePolls(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		const pages, runTime = 400, 300 * time.Millisecond
		origin := kit.Numbered(runTime)
		nodes, h := fleet(t, env, cached, origin)
		kit.Herd(2*pages, func(i int) kit.Reply {
			time.Sleep(time.Duration(i%2) * time.Millisecond)
			return kit.Get(h[i%2], fmt.Sprint("/", i/2))
		})
		origin.WantRuns(t, pages)
		// Each key has its first look and its last. At 32 ms a poll, the rest would be 5,000.
		if polls := nodes[1].calls.Load() - 2*pages; polls > 2000 {
			t.Errorf("%d polls in %v", polls, runTime)
		}
	})
}

func TestASlowRedisSharesRunsOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		const pages = 80
		origin := kit.Numbered(50 * time.Millisecond)
		nodes, h := fleet(t, env, cached, origin)
		kit.Pass(0)
		delay(env, 100*time.Millisecond)
		var wg sync.WaitGroup
		defer wg.Wait()
		for i := range 60 * 6 {
			wg.Go(func() {
				time.Sleep(time.Duration(i) * time.Second / 60)
				_ = nodes[i%3].Invalidate(t.Context(), fmt.Sprint(i)) // which may be late
			})
		}
		// A herd's first call goes alone, and may need a new connection, which takes several round trips.
		var counted int
		for herd := range 3 {
			time.Sleep(time.Second)
			before := origin.Runs()
			kit.Herd(3*pages, func(i int) kit.Reply { return kit.Get(h[i%3], fmt.Sprint("/", herd, "/", i/3)) })
			time.Sleep(time.Second)
			if runs := origin.Runs() - before; runs > pages+10 {
				t.Errorf("herd %d cost %d runs", herd, runs)
			}
		}
		for _, n := range nodes {
			s := n.Stats()
			counted += int(s.Unshared["slow"])
			if s.BreakerOpen || n.logged("\n") != len(s.Unshared) || n.logged("not sharing") != len(s.Unshared) {
				t.Errorf("unshared: %v; log:\n%s", s.Unshared, &n.log)
			}
		}
		if origin.Runs() > 3*pages+counted {
			t.Errorf("the herds cost %d runs, with %d look-ups counted as slow", origin.Runs(), counted)
		}
	})
}

func TestARequestWaitsForASlowRedisOneTimeOutInAll(t *testing.T) {
	t.Parallel()
	for _, roundTrip := range []time.Duration{40 * time.Millisecond, 100 * time.Millisecond, 140 * time.Millisecond} {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			n := join(t, env, "shop")
			chain := cached(n.Door).Limit(doorstep.Rate{PerSecond: 99, Fleet: true})
			read := n.Quota(doorstep.Quota{Requests: 99, Window: time.Hour})(chain.Handler(kit.Numbered(0)))
			write := n.SkipUnchanged(devices).Handler(chain.Handler(kit.Numbered(0)))
			for i := range 4 {
				for _, reply := range []kit.Reply{kit.Get(read, fmt.Sprint("/", i)), put(write, i)} {
					if reply.Code != 200 || reply.Took > defaultTimeout {
						t.Errorf("at %v a round trip, request %d got %d after %v", roundTrip, i, reply.Code, reply.Took)
					}
					kit.Pass(time.Second)
				}
				delay(env, roundTrip)     // now that Redis knows the scripts
				kit.Pass(3 * time.Second) // for the node to notice, and to open more connections
			}
			if put(write, 3).Code != 204 {
				t.Errorf("at %v a round trip, a release that nobody waited for has left no fingerprint", roundTrip)
			}
			kit.Pass(time.Second)
		})
	}
}

func TestQuickCallsDoNotUseUpARequestsTimeOut(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		n := join(t, env, "shop").ready(env)
		delay(env, 2*time.Millisecond)
		kit.Get(cached(n.Door).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			for i := range 100 {
				if err := n.Invalidate(r.Context(), fmt.Sprint(i)); err != nil {
					t.Fatal(err)
				}
			}
		})), "/")
	})
}

func TestASlowKeyHasTwoRunsInTheFleet(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		origin := kit.Numbered(3 * time.Second)
		_, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain {
			return cached(d).Coalesce(doorstep.Flight{Stall: 500 * time.Millisecond})
		}, origin)
		kit.Herd(3, func(i int) kit.Reply { return kit.Get(h[i], "/") })
		origin.WantRuns(t, 2)
	})
}

func TestAFloodOfRefusedURLsCostsRedisNextToNothing(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*testing.T, doorstep.Chain) doorstep.Chain{
		"bucket": func(_ *testing.T, c doorstep.Chain) doorstep.Chain {
			c = c.Limit(doorstep.Rate{PerSecond: 0.001, Burst: 1})
			kit.Get(c.Handler(kit.Numbered(0)), "/first")
			return c
		},
		"ceiling": func(t *testing.T, c doorstep.Chain) doorstep.Chain {
			c = c.Ceiling(1).Coalesce(doorstep.Flight{Stall: time.Millisecond}) // which ends the lease's renewals
			holder := newGate(func(http.ResponseWriter) {})
			holder.hold(t, c.Handler(holder))
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			everywhere(t, func(t *testing.T, env redistest.Env) {
				const namespace, pages = "sh*p[1]", 50 // which SCAN must not take for a pattern
				warm := join(t, env, namespace)
				for i := range pages {
					kit.Get(cached(warm.Door).Handler(kit.Numbered(0)), fmt.Sprint("/page", i))
				}
				client := env.Client()
				env.Within(time.Second, "Redis is warm", func() bool { return len(keys(t, client, "*:e:*")) == pages })

				n := join(t, env, namespace).ready(env)
				h := limit(t, cached(n.Door)).Handler(kit.Numbered(0))
				var leases atomic.Int64
				n.client.AddHook(redistest.OnScript(func(_ context.Context, cmd redis.Cmder) error {
					if args := cmd.Args(); len(args) == 9 && strings.Contains(fmt.Sprint(args[4]), ":r:") && args[8] == "2000" && args[7] != "" {
						leases.Add(1)
					}
					return nil
				}))
				sent := 0
				flood := func(requests int) (calls int64) {
					before := n.calls.Load()
					for range requests {
						sent++
						if reply := kit.Get(h, fmt.Sprint("/cold", sent)); reply.Code < 400 {
							t.Fatalf("got %d", reply.Code)
						}
					}
					return n.calls.Load() - before
				}
				env.Within(10*time.Millisecond, "the flood costs nothing", func() bool { return flood(50) == 0 })

				var calls int64
				for i := range pages {
					calls += flood(20)
					kit.Get(h, fmt.Sprint("/page", i)).Want(t, 200, "v1", "Cache-Status: doorstep; hit; detail=redis")
				}
				if !env.Real && (calls > 2 || leases.Load() != 1) { // a real clock may pause for so long that the flood is over
					t.Errorf("%d refusals made %d calls, and all %d asked for %d leases", 20*pages, calls, sent, leases.Load())
				}

				// The listing lacks what has been stored since, so a second request looks anyway.
				kit.Get(cached(warm.Door).Handler(kit.Numbered(0)), "/new")
				env.Within(time.Second, "the new page is a hit", func() bool { return kit.Get(h, "/new").Code == 200 })
			})
		})
	}
}

func TestAFloodLeavesPagesInUseTheirLeases(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		origin := kit.Numbered(100 * time.Millisecond)
		nodes, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain {
			byPage := doorstep.Rate{PerSecond: 0.001, Burst: 2, Tenant: func(r *http.Request) string { return r.URL.Path }}
			return kit.Public(d, doorstep.Policy{TTL: time.Second, StaleIfError: time.Hour}).Limit(byPage)
		}, origin)
		everyNode := func(target string) (runs int) {
			before := origin.Runs()
			kit.Herd(3, func(i int) kit.Reply { return kit.Get(h[i], target) })
			return origin.Runs() - before
		}
		everyNode("/popular")
		kit.Pass(2 * time.Second)
		kit.Herd(90, func(i int) kit.Reply { return kit.Get(h[i%3], fmt.Sprint("/flood?", i)) })
		if runs := everyNode("/popular"); runs != 1 {
			t.Errorf("a page in use ran %d times", runs)
		}
		runs := everyNode("/cold")
		kit.Pass(0)
		for _, n := range nodes {
			if counted := n.Stats().Unshared["shedding"]; runs != 3 || counted != 1 || n.logged("reason=shedding") != 1 {
				t.Errorf("a cold page ran %d times, and a node counted %d and logged:\n%s", runs, counted, &n.log)
			}
		}
		kit.Pass(time.Second)
		if runs := everyNode("/later"); runs != 1 {
			t.Errorf("after the flood a cold page ran %d times", runs)
		}
	})
}

//go:embed lua/seek.lua
var seekSource string

func TestMissesYieldToARedisThatCannotKeepUp(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		var running, most atomic.Int64
		lookUp := redis.NewScript(seekSource).Hash()
		client, began := env.Client(), time.Now()
		client.AddHook(redistest.OnScript(func(_ context.Context, cmd redis.Cmder) error {
			if cmd.Name() == "evalsha" && cmd.Args()[1] == lookUp {
				if now := running.Add(1); time.Since(began) > 1500*time.Millisecond {
					most.Store(max(most.Load(), now))
				}
				time.Sleep(3 * time.Millisecond)
				running.Add(-1)
			}
			return nil
		}))
		h := cached(joinOn(t, client, "shop", 0).ready(env).Door).Handler(kit.Numbered(0, "Cache-Control: no-store"))
		kit.Herd(1000, func(i int) kit.Reply {
			time.Sleep(time.Duration(i/100) * 200 * time.Millisecond)
			return kit.Get(h, fmt.Sprint("/", i))
		})
		kit.Pass(2 * time.Second)
		if most.Load() != 1 {
			t.Errorf("%d round trips of look-ups at once", most.Load())
		}
	})
}
