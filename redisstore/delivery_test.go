package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

// A counter is an origin whose pages show how many writes it has had.
type counter struct{ writes, reads atomic.Int64 }

func (c *counter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		c.reads.Add(1)
	} else {
		c.writes.Add(1)
	}
	doorstep.Tag(r.Context(), "t")
	fmt.Fprint(w, c.writes.Load())
}

// joinAt adds a node whose replies and messages from Redis take d.
func joinAt(t *testing.T, env redistest.Env, d time.Duration) *doorstep.Door {
	store := redisstore.New(env.Server.(*fakeredis.Server).DistantClient(d), "shop")
	return kit.Door(t, doorstep.Config{Shared: store, SettleTime: doorstep.Off, Logger: new(kit.Log).Logger()})
}

func TestTheNextRequestOnAnotherNodeSeesAWrite(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	for _, c := range []struct{ writer, reader time.Duration }{{0, 0}, {ms, ms}, {5 * ms, 5 * ms}, {0, 5 * ms}, {5 * ms, 0}, {ms / 5, 9 * ms / 10}, {ms, 4*ms + ms/2}} {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			origin := new(counter)
			a, b := cached(joinAt(t, env, c.writer)).Handler(origin), cached(joinAt(t, env, c.reader)).Handler(origin)
			kit.Pass(time.Second)
			for i := range 20 {
				kit.Get(b, "/").Want(t, 200, fmt.Sprint(i))
				if took := kit.Do(a, kit.Request("PUT", "/")).Took; took > 15*ms {
					t.Errorf("the write took %v", took)
				}
				if got := kit.Get(b, "/").Body.String(); got != fmt.Sprint(i+1) {
					t.Fatalf("with Redis %v from the writer and %v from the reader, write %d was followed by page %s", c.writer, c.reader, i+1, got)
				}
				kit.Pass(100 * ms)
			}
			if reads := origin.reads.Load(); reads != 21 {
				t.Errorf("20 writes cost %d runs", reads-1)
			}
		})
	}
}

func TestASlowOrDeadNodeHoldsUpNoWrite(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		h := joinAt(t, env, 0).Chain().Handler(new(counter))
		kit.Pass(time.Second)
		alone := kit.Do(h, kit.Request("PUT", "/")).Took
		joinAt(t, env, 20*time.Millisecond)
		joinAt(t, env, 250*time.Millisecond)
		gone := joinAt(t, env, 5*time.Millisecond)
		kit.Pass(time.Second)
		_ = gone.Close()
		kit.Pass(3 * time.Second)
		if took := kit.Do(h, kit.Request("PUT", "/")).Took; took != alone {
			t.Errorf("a write took %v, and %v without the other nodes", took, alone)
		}
	})
}

func TestAWriteWaitsOnceForAllThatItsHandlerInvalidates(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusOK, http.StatusConflict} {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			origin, a := new(counter), joinAt(t, env, 0)
			reads := cached(joinAt(t, env, 5*time.Millisecond)).Handler(origin)
			writes := a.Chain().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				origin.writes.Add(1)
				for i := range 100 {
					_ = a.Invalidate(r.Context(), fmt.Sprint("row:", i))
				}
				_ = a.Invalidate(r.Context(), "t")
				w.WriteHeader(status)
			}))
			kit.Pass(time.Second)
			kit.Get(reads, "/").Want(t, 200, "0")
			if took := kit.Do(writes, kit.Request("PUT", "/rows")).Took; took > 15*time.Millisecond {
				t.Errorf("the write took %v", took)
			}
			kit.Get(reads, "/").Want(t, 200, "1")
		})
	}
}

func TestAnInvalidationThatIsSentAgainCountsOnce(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		origin := new(counter)
		healthy := cached(joinAt(t, env, 0)).Handler(origin)
		slow := joinAt(t, env, 250*time.Millisecond)
		kit.Pass(3 * time.Second)
		kit.Get(healthy, "/")
		for write := range int64(2) { // the second is sent along with the first, which is never confirmed
			origin.writes.Add(1)
			if slow.Invalidate(t.Context(), "t") == nil {
				t.Fatal("the slow node got its reply in time")
			}
			for range 150 {
				kit.Pass(100 * time.Millisecond)
				kit.Get(healthy, "/")
			}
			if kit.Get(healthy, "/").Want(t, 200, fmt.Sprint(write+1)); origin.reads.Load() != 2+write {
				t.Errorf("after %d invalidations the page has run %d times", write+1, origin.reads.Load())
			}
		}
	})
}

func TestRepeatedInvalidationsDoNotFillTheLog(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		n := join(t, env, "shop").ready(env)
		for range 50 {
			_ = n.Invalidate(t.Context(), "nothing")
		}
		if members := env.Client().ZRange(t.Context(), "shop:1:log", 0, -1).Val(); len(members) != 4 {
			t.Errorf("the log has %v, want the epoch, the floor, a marker and the tag", members)
		}
	})
}

// BenchmarkReadAfterWrite counts how often a GET on one node, straight after a PUT on
// another, gets the old page. The name gives each node's added distance from Redis.
func BenchmarkReadAfterWrite(b *testing.B) {
	const ms = time.Millisecond
	for _, away := range [][2]time.Duration{{0, 0}, {ms, ms}, {5 * ms, 5 * ms}, {0, 5 * ms}} {
		b.Run(fmt.Sprint(away), func(b *testing.B) {
			env, origin := redistest.Single(b), new(counter)
			var h [2]http.Handler
			for i := range h {
				client := redistest.NewProxy(b, env, away[i]).Client(redis.Options{})
				h[i] = cached(joinOn(b, client, "shop", 0).ready(env).Door).Handler(origin)
			}
			get := func() string { return kit.Get(h[1], "/").Body.String() }
			var old int
			var writing time.Duration
			for b.Loop() {
				env.Within(0, "the page is current", func() bool { return get() == fmt.Sprint(origin.writes.Load()) })
				writing += kit.Do(h[0], kit.Request("PUT", "/")).Took
				if get() != fmt.Sprint(origin.writes.Load()) {
					old++
				}
			}
			b.ReportMetric(100*float64(old)/float64(b.N), "%old")
			b.ReportMetric(float64(writing.Microseconds())/float64(b.N), "µs/write")
		})
	}
}

func TestFlushAlsoWaitsForWhatARestartHasLost(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		client := env.Client()
		client.AddHook(redistest.OnScript(func(context.Context, redis.Cmder) error {
			time.Sleep(10 * time.Millisecond) // on the way to Redis
			return nil
		}))
		worker := joinOn(t, client, "shop", 0)
		_ = worker.Invalidate(t.Context(), "lost")
		env.Kill()
		_ = worker.Invalidate(t.Context(), "queued")
		env.Mend()
		admin := env.Client()
		if err := worker.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		if admin.ZScore(t.Context(), "shop:1:log", fmt.Sprintf("%x", uint64(invalidation.Named("lost")))).Err() != nil {
			t.Error("Flush returned before the lost invalidation was sent again")
		}
	})
}
