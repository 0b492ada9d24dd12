package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

func TestEachStrengthReachesMemoryAndRedis(t *testing.T) {
	t.Parallel()
	policy := doorstep.Policy{TTL: time.Hour, StaleWhileRevalidate: 2 * time.Second, StaleIfError: 4 * time.Second}
	failed := func(d *doorstep.Door) error {
		kit.Do(d.Chain().Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) })), kit.Request("PUT", "/a/b"))
		return nil
	}
	expire := func(d *doorstep.Door) error { return d.Expire(context.Background(), "t") }
	for name, c := range map[string]struct {
		write func(*doorstep.Door) error
		after time.Duration
		want  string // when the origin is down
	}{
		"Expire":               {expire, time.Second, "stale-while-revalidate"},
		"Expire, later":        {expire, 3 * time.Second, "stale-if-error"},
		"Expire, too late":     {expire, 5 * time.Second, "500"},
		"a 5xx":                {failed, time.Second, "stale-if-error"},
		"a 5xx, too late":      {failed, 5 * time.Second, "500"},
		"InvalidatePrefix":     {func(d *doorstep.Door) error { return d.InvalidatePrefix(context.Background(), "/a/") }, time.Second, "500"},
		"another's own writes": {ownWrite("bob"), time.Second, "hit"},
		"one's own writes":     {ownWrite("alice"), time.Second, "500"},
	} {
		t.Run(name, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				nodes, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain { return d.Chain().For(byAuthorization).Cache(policy) },
					kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
						if doorstep.Tag(r.Context(), "t"); run > 1 {
							w.WriteHeader(500)
						}
						kit.Say(w, "v", run)
					}))
				kit.Get(h[1], "/a/b", "Authorization: alice")
				kit.Pass(5 * time.Second)
				if err := c.write(nodes[0].Door); err != nil {
					t.Fatal(err)
				}
				kit.Pass(c.after)
				for _, h := range []http.Handler{h[2], h[1]} { // from Redis, and from memory
					reply := kit.Get(h, "/a/b", "Authorization: alice")
					if got := fmt.Sprint(reply.Code, " ", reply.Field("Cache-Status")); !strings.Contains(got, c.want) || (reply.Code == 500) != (c.want == "500") {
						t.Errorf("got %s, want %s", got, c.want)
					}
				}
			})
		})
	}
}

func TestAnExpiryDuringARunCountsFromTheExpiry(t *testing.T) {
	t.Parallel()
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		nodes, h := fleet(t, env, func(d *doorstep.Door) doorstep.Chain {
			return kit.Public(d, doorstep.Policy{TTL: time.Hour, StaleWhileRevalidate: 3 * time.Second})
		}, kit.Numbered(2*time.Second, `Cache-Groups: "t"`))
		time.AfterFunc(time.Millisecond, func() { _ = nodes[1].Expire(t.Context(), "t") })
		kit.Get(h[0], "/")
		kit.Pass(1500 * time.Millisecond)
		kit.Get(h[1], "/").Want(t, 200, "v2")
	})
}

var byAuthorization = doorstep.PerUser(func(r *http.Request) string { return r.Header.Get("Authorization") })

func ownWrite(user string) func(*doorstep.Door) error {
	return func(d *doorstep.Door) error {
		kit.Do(d.Chain().For(byAuthorization).InvalidateOwn().Handler(kit.Numbered(0)), kit.Request("PUT", "/a/b", "Authorization: "+user))
		return nil
	}
}

func TestALaggingReplicaMisleadsNoNodeForLong(t *testing.T) {
	t.Parallel()
	for name, starts := range map[string]bool{"a running node reads it": false, "a starting node reads it": true} {
		t.Run(name, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				origin := newSource()
				nodes, h := fleet(t, env, cached, origin)
				origin.reaches(env, 0, h[:]...)
				time.AfterFunc(200*time.Millisecond, func() { origin.version.Add(1) })
				_ = nodes[0].Invalidate(t.Context(), "t")
				if kit.Pass(100 * time.Millisecond); starts {
					h[1] = cached(join(t, env, "shop").Door).Handler(origin)
				}
				kit.Get(h[1], "/").Want(t, 200, "v0")
				kit.Pass(0)
				kit.Get(h[2], "/").Want(t, 200, "v0", "Cache-Status: doorstep; hit; detail=redis")
				kit.Pass(2 * time.Second)
				if left := keys(t, env.Client(), "*:e:*"); len(left) > 0 {
					t.Errorf("Redis still has %v", left)
				}
				origin.reaches(env, 0, h[:]...)
			})
		})
	}
	t.Run("but a node that starts long after keeps what it makes", func(t *testing.T) {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			_ = join(t, env, "shop").InvalidateAll(t.Context())
			kit.Pass(3 * time.Second)
			h := cached(join(t, env, "shop").Door).Handler(kit.Numbered(0))
			kit.Get(h, "/")
			kit.Pass(3 * time.Second)
			kit.Get(h, "/").Want(t, 200, "v1")
		})
	})
}

func TestWritesToOtherURLsVoidNoEntryInUse(t *testing.T) {
	t.Parallel()
	const pages = 500
	env := redistest.Single(t) // miniredis sorts the whole set on every call
	origin, client := kit.Numbered(0, "Vary: Via"), env.Client()
	hits := func(n *node) (hits int) {
		h := cached(n.Door).Handler(origin)
		for i := range pages {
			if strings.Contains(kit.Get(h, fmt.Sprint("/page/", i)).Field("Cache-Status"), "hit") {
				hits++
			}
		}
		return hits
	}
	catchUp := func(n *node) *node {
		env.Within(0, "the node has read the log", func() bool { return n.Invalidate(t.Context(), "other") == nil })
		return n
	}
	gone := catchUp(join(t, env, "shop"))
	kit.Get(cached(gone.Door).Handler(origin), "/unused")
	awaitEntries := func(n int) {
		env.Within(0, "the entries reach Redis", func() bool { return len(keys(t, client, "*:e:*")) == 2*n })
	}
	awaitEntries(1)
	_ = gone.Close()
	n := catchUp(join(t, env, "shop"))
	hits(n)
	awaitEntries(1 + pages)

	written := 0
	for _, writes := range []int{70_000, 300_000} {
		for ; written < writes; written += 1000 {
			tags := make([]string, 1000)
			for i := range tags {
				tags[i] = fmt.Sprint(written + i)
			}
			if n.Invalidate(t.Context(), tags...) != nil && n.Flush(t.Context()) != nil {
				t.Fatal("the invalidations were not delivered")
			}
		}
		late := catchUp(join(t, env, "shop"))
		if inRedis, inMemory := hits(late), hits(n); inRedis < 450 || inMemory != pages {
			t.Errorf("after %d writes, %d of %d pages are in Redis and %d in memory", writes, inRedis, pages, inMemory)
		}
		before := late.Stats().Forgotten
		kit.Get(cached(late.Door).Handler(origin), "/unused").WantStatus(t, 200, "Cache-Status: doorstep; fwd=uri-miss; stored; detail=cold")
		if late.Stats().Forgotten == before {
			t.Error("the entry that nobody used was not counted")
		}
		_ = late.Close()
	}
}

func TestAWorkerDeliversOrSaysThatItCouldNot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pause time.Duration
		flush bool
		lost  bool
	}{
		"a pause of 1 s":         {time.Second, false, false},
		"a long outage":          {10 * time.Second, false, true},
		"a long outage, flushed": {10 * time.Second, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			redistest.Fake(t, func(t *testing.T, env redistest.Env) {
				origin, worker := newSource(), join(t, env, "shop")
				h := cached(join(t, env, "shop").Door).Handler(origin)
				origin.reaches(env, 0, h)
				awaitEntry(t, env)
				env.Freeze()
				if err := worker.Flush(t.Context()); err != nil {
					t.Errorf("with nothing to deliver, Flush returned %v", err)
				}
				time.AfterFunc(c.pause, env.Mend)
				defer kit.Pass(c.pause)
				origin.version.Add(1)
				_ = worker.Invalidate(t.Context(), "t")
				if c.flush {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					if err := worker.Flush(ctx); !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, doorstep.ErrUnavailable) {
						t.Errorf("during the outage, Flush returned %v", err)
					}
					if err := worker.Flush(t.Context()); err != nil {
						t.Error(err)
					}
				}
				began := time.Now()
				if err := worker.Close(); errors.Is(err, doorstep.ErrUnavailable) != c.lost || time.Since(began) > 3500*time.Millisecond {
					t.Errorf("Close returned %v after %v", err, time.Since(began))
				}
				if !c.lost {
					origin.reaches(env, 2*time.Second, h)
				} else if worker.Flush(t.Context()) == nil {
					t.Error("Flush reported no loss")
				}
			})
		})
	}
}

func TestCloseReportsALostRelease(t *testing.T) {
	t.Parallel()
	for pause, lost := range map[time.Duration]bool{time.Second: false, time.Minute: true} {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) {
			worker := join(t, env, "shop")
			kit.Pass(0)
			lock := worker.Lock(doorstep.Lock{Key: func(*http.Request) string { return "" }, TTL: time.Hour})
			_ = lock.Do(t.Context(), "card", func(context.Context) error { env.Freeze(); return nil })
			time.AfterFunc(pause, env.Mend)
			defer kit.Pass(pause)
			if err := worker.Close(); (err != nil) != lost {
				t.Errorf("after a pause of %v, Close returned %v", pause, err)
			}
			if !lost && len(keys(t, env.Client(), "*:l:*")) > 0 {
				t.Error("the lock is still held")
			}
		})
	}
}
