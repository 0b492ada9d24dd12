package redisstore_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"time"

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

// The refused misses outnumber the rest a hundred to one, and each asks Redis for a lease.
func TestAFloodOfRefusedURLsStarvesNothing(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, env redistest.Env) {
		const pages = 10
		warm := cached(join(t, env, "shop").ready(env).Door).Handler(kit.Numbered(0))
		for i := range pages {
			kit.Get(warm, fmt.Sprint("/page", i))
		}
		client := env.Client()
		env.Within(time.Second, "Redis is warm", func() bool { return len(keys(t, client, "*:e:*")) == pages })

		n := join(t, env, "shop").ready(env)
		delay(env, 5*time.Millisecond)
		h := cached(n.Door).Limit(doorstep.Rate{PerSecond: 0.001, Burst: 1}).Handler(kit.Numbered(0))
		kit.Get(h, "/first")
		quota := n.Quota(doorstep.Quota{Requests: pages, Window: time.Hour})(kit.Numbered(0))
		var wg sync.WaitGroup
		wg.Go(func() {
			if got := kit.Count(kit.Herd(100*pages, func(i int) kit.Reply { return kit.Get(h, fmt.Sprint("/cold", i)) }), 429); got != 100*pages {
				t.Errorf("%d misses were refused", got)
			}
		})
		time.Sleep(time.Millisecond)
		wg.Go(func() { n.lockAll(t, pages) })
		wg.Go(func() {
			if err := n.Invalidate(t.Context(), "t"); err != nil {
				t.Error(err)
			}
		})
		for i := range pages {
			wg.Go(func() { kit.Get(quota, "/").WantStatus(t, 200) })
			wg.Go(func() {
				kit.Get(h, fmt.Sprint("/page", i)).WantStatus(t, 200, "Cache-Status: doorstep; hit; detail=redis")
			})
		}
		wg.Wait()
		n.wantHealthy(t)
		other := join(t, env, "shop").Quota(doorstep.Quota{Requests: pages, Window: time.Hour})
		kit.Get(other(kit.Numbered(0)), "/").WantStatus(t, 429)
		env.Within(time.Second, "the refused misses have freed their leases", func() bool { return len(keys(t, client, "*:r:*")) == 0 })
	})
}

// BenchmarkLocksInAFlood takes one lock after another while 1,000 clients ask for
// URLs that are refused. Other work may keep Redis or the node short of CPU too.
func BenchmarkLocksInAFlood(b *testing.B) {
	for _, busy := range []string{"nothing", "redis", "node"} {
		b.Run("busy="+busy, func(b *testing.B) {
			env := redistest.Single(b)
			n, other := joinOn(b, env.Client(), "shop", 0).ready(env), env.Client()
			h := cached(n.Door).Limit(doorstep.Rate{PerSecond: 1}).Handler(kit.Numbered(0))
			flood, stop := context.WithCancel(b.Context())
			var wg sync.WaitGroup
			defer wg.Wait()
			defer stop()
			for client := range 1000 {
				wg.Go(func() {
					for i := 0; flood.Err() == nil; i++ {
						kit.Get(h, fmt.Sprint("/", client, "/", i))
						time.Sleep(time.Millisecond)
					}
				})
			}
			wg.Go(func() {
				for busy == "redis" && flood.Err() == nil {
					other.Eval(flood, "for i = 1, 2e6 do end", nil)
				}
			})
			work := make([]byte, 2<<20) // about a millisecond's
			for range 400 {
				wg.Go(func() {
					for busy == "node" && flood.Err() == nil {
						sha256.Sum256(work)
						runtime.Gosched()
					}
				})
			}
			failed, locker := 0, n.Lock(doorstep.Lock{})
			for b.Loop() {
				if locker.Do(b.Context(), "card", func(context.Context) error { return nil }) != nil {
					failed++
				}
			}
			b.ReportMetric(100*float64(failed)/float64(b.N), "%failed")
		})
	}
}
