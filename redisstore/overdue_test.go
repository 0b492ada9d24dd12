package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

func TestWithoutRedisAnEntryInUseIsRefreshed(t *testing.T) {
	t.Parallel()
	for name, reached := range map[string]bool{"Redis is lost": true, "Redis was never there": false} {
		t.Run(name, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				if !reached {
					env.Kill()
				}
				origin := newSource()
				nodes, h := fleet(t, env, cached, origin)
				if origin.reaches(env, 0, h[:]...); reached {
					kit.Pass(10 * time.Second)
					env.Freeze()
				}
				defer env.Mend()
				origin.version.Add(1)
				kit.Do(nodes[0].Chain().Handler(kit.Numbered(0)), kit.Request("PUT", "/"))
				kit.Pass(4 * time.Second)
				kit.Get(h[1], "/").Want(t, 200, "v0", "Cache-Status: doorstep; hit")
				kit.Pass(1100 * time.Millisecond)
				kit.Get(h[1], "/").Want(t, 200, "v1")

				before := origin.Runs()
				for range 210 {
					kit.Pass(100 * time.Millisecond)
					kit.Get(h[1], "/").Want(t, 200, "v1")
				}
				origin.WantRuns(t, before+4)
				for _, reply := range kit.Herd(50, func(int) kit.Reply { return kit.Get(h[2], "/") }) {
					reply.Want(t, 200, "v1")
				}
			})
		})
	}
}

func TestABriefOutageRefreshesNothing(t *testing.T) {
	t.Parallel()
	for limit, outage := range map[time.Duration]time.Duration{0: 2 * time.Second, doorstep.Off: 15 * time.Second} {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			origin := kit.Numbered(0)
			h := cached(kit.Door(t, doorstep.Config{Shared: redisstore.New(env.Client(), "shop"), OutageTTL: limit})).Handler(origin)
			kit.Get(h, "/")
			kit.Pass(10 * time.Second)
			env.Freeze()
			time.AfterFunc(outage, env.Mend)
			for range (outage + 10*time.Second) / (100 * time.Millisecond) {
				kit.Get(h, "/")
				kit.Pass(100 * time.Millisecond)
			}
			origin.WantRuns(t, 1)
		})
	}
}

func TestTheCopyIsServedWhenItsRefreshFails(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]http.HandlerFunc{
		"500":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) },
		"a panic": func(http.ResponseWriter, *http.Request) { panic("planned") },
		"a hang":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				env.Kill()
				const pages = 100
				origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
					if run > pages {
						fail(w, r)
					} else {
						kit.Say(w, "old")
					}
				})
				h := cached(join(t, env, "shop").Door).Handler(origin)
				for i := range pages {
					kit.Get(h, fmt.Sprint("/", i))
				}
				kit.Pass(10 * time.Second)
				for _, reply := range kit.Herd(5*pages, func(i int) kit.Reply { return kit.Get(h, fmt.Sprint("/", i%pages)) }) {
					if reply.Want(t, 200, "old"); reply.Took > 2*time.Second {
						t.Errorf("took %v", reply.Took)
					}
				}
				if runs := origin.Runs() - pages; runs == 0 || runs > pages || name == "a hang" && runs > 8 {
					t.Errorf("there were %d refreshes", runs)
				}
			})
		})
	}
}

// Nodes share nothing during an outage, so one stands for all. Each answer is the
// time at which it was read, as if every product changed all the time.
func TestTheShareGoesToTheMostReadPages(t *testing.T) {
	t.Parallel()
	const products, outage = 50_000, 20 * time.Second
	for _, c := range []struct {
		rate int // of this node
		work time.Duration
	}{{1000, 30 * time.Millisecond}, {300, 3 * time.Millisecond}} {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			env.Kill() // miniredis is too slow to warm a node
			start := time.Now()
			origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) {
				kit.Say(w, "", int(time.Since(start).Milliseconds()))
				time.Sleep(c.work)
			})
			h := kit.Public(join(t, env, "shop").Door, doorstep.Policy{TTL: time.Minute}).Handler(origin)
			zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.2, 1, products-1)
			var wg sync.WaitGroup
			var late atomic.Int64
			load := func() (reads, runs int) {
				before := origin.Runs()
				for began := time.Now(); time.Since(began) < outage; reads++ {
					product, at := zipf.Uint64(), time.Since(start)
					wg.Go(func() {
						read, err := strconv.Atoi(kit.Get(h, fmt.Sprint("/", product)).Body.String())
						if err != nil || product < 100 && at-time.Duration(read)*time.Millisecond > 7*time.Second {
							late.Add(1)
						}
					})
					time.Sleep(time.Second / time.Duration(c.rate))
				}
				wg.Wait()
				return reads, origin.Runs() - before
			}
			load()
			late.Store(0)
			reads, runs := load()
			t.Logf("%d reads, %d runs, %d late", reads, runs, late.Load())
			if late.Load() > 0 || 3*runs > reads {
				t.Error("want no late answer, and at most a third as many runs as reads")
			}
		})
	}
}
