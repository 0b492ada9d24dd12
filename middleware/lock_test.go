package middleware_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/middleware"
)

// alone takes delay, and fails the test if two of its runs overlap.
func alone(t *testing.T, delay time.Duration) http.HandlerFunc {
	var inside atomic.Int64
	return func(w http.ResponseWriter, _ *http.Request) {
		if inside.Add(1) > 1 {
			t.Error("two requests hold one lock")
		}
		time.Sleep(delay)
		inside.Add(-1)
		w.WriteHeader(http.StatusOK)
	}
}

func byPath(r *http.Request) string { return r.URL.Path[1:] }

// holdLock takes a lock, and returns its holder's context and a function that releases it.
func holdLock(t *testing.T, l *doorstep.Locker, key string) (held context.Context, release func() error) {
	taken, stop, done := make(chan context.Context), make(chan struct{}), make(chan error)
	go func() {
		done <- l.Do(context.Background(), key, func(ctx context.Context) error {
			taken <- ctx
			<-stop
			return ctx.Err()
		})
	}()
	select {
	case held = <-taken:
	case err := <-done:
		t.Fatal(err)
	}
	return held, func() error { close(stop); return <-done }
}

func TestOneRequestAtATime(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, _ bool) {
		origin, lock := alone(t, 5*time.Millisecond), doorstep.Lock{Key: byPath, Wait: time.Minute}
		wantCount(t, kit.Herd(50, func(i int) kit.Reply { return kit.Get(doors[i%2].Lock(lock).Handler(origin), "/a") }), 200, 50)

		panics := doors[0].Lock(lock).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") }))
		kit.Get(panics, "/a")
		lock.Wait = doorstep.Off
		kit.Get(doors[1].Lock(lock).Handler(origin), "/a").WantStatus(t, 200)
		wantMention(t, kit.Get(panics, "/"), 400, "no resource")
	})
}

func TestASecondRequestWaitsAndThenGets409(t *testing.T) {
	t.Parallel()
	onTwoNodes(t, func(t *testing.T, doors [2]*doorstep.Door, exact bool) {
		lock := doorstep.Lock{Key: byPath, TTL: 1500 * time.Millisecond} // so the holder must renew it
		if !exact {
			lock.TTL = time.Minute // or a busy machine could lose it
		}
		held, release := holdLock(t, doors[0].Lock(lock), "a")
		h := doors[1].Lock(lock).Handler(kit.Numbered(0))
		kit.Get(h, "/b").Want(t, 200, "v1")
		for _, reply := range herd(3, h, "/a") {
			if reply.WantStatus(t, 409, "Retry-After: 1"); exact {
				wantTook(t, reply, 2*time.Second)
			}
		}
		impatient := doors[1].Lock(doorstep.Lock{Wait: doorstep.Off})
		if err := impatient.Do(t.Context(), "a", func(context.Context) error { return nil }); !errors.Is(err, doorstep.ErrLocked) {
			t.Errorf("got error %v", err)
		}
		if err := errors.Join(held.Err(), release()); err != nil {
			t.Error(err)
		}
		kit.Get(h, "/a").Want(t, 200, "v2")
	})
}

func TestABusyNodeStarvesNoOther(t *testing.T) {
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		origin, lock := alone(t, 100*time.Millisecond), doorstep.Lock{Key: byPath}
		busy, other := join(t, env).Lock(lock).Handler(origin), join(t, env).Lock(lock).Handler(origin)
		wantCount(t, kit.Herd(4, func(i int) (last kit.Reply) {
			if i == 0 {
				time.Sleep(time.Second)
				return kit.Get(other, "/k")
			}
			for range 20 {
				last = kit.Get(busy, "/k")
			}
			return last
		}), 200, 4)
	})
}

func TestALostLock(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		a, b, c := join(t, env), join(t, env), join(t, env)
		first, releaseFirst := holdLock(t, a.Lock(doorstep.Lock{TTL: time.Second}), "k")
		a.cutOff.Store(true) // as good as dead

		_, releaseSecond := holdLock(t, b.Lock(doorstep.Lock{Wait: time.Minute}), "k")
		if env.Real {
			<-first.Done()
		}
		if !errors.Is(context.Cause(first), doorstep.ErrLockLost) {
			t.Error("a second holder began before the first was cancelled")
		}
		a.cutOff.Store(false)
		env.Within(2*time.Second, "the first node is back", func() bool { return a.Invalidate(t.Context(), "x") == nil })
		if err := releaseFirst(); !errors.Is(err, doorstep.ErrLockLost) {
			t.Errorf("got error %v", err)
		}
		h := c.Lock(doorstep.Lock{Key: byPath, Wait: doorstep.Off, TTL: 300 * time.Millisecond}).Handler(
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				env.Client().FlushAll(t.Context())
				<-r.Context().Done()
			}))
		kit.Get(h, "/k").WantStatus(t, 409) // only its owner releases a lock
		if err := releaseSecond(); err != nil {
			t.Error(err)
		}
		wantMention(t, kit.Get(h, "/k"), 503, "lost")
	})
}

func TestLockingWithoutRedis(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		env = env.Impatient()
		a, b := join(t, env), join(t, env)
		origin := kit.Numbered(0)
		lock := doorstep.Lock{Key: byPath, Wait: doorstep.Off, TTL: time.Hour}
		h := a.Lock(lock).Handler(origin)
		kit.Get(h, "/k").WantStatus(t, 200)
		env.Freeze()
		for _, reply := range herd(20, h, "/k") {
			if reply.WantStatus(t, 503); !env.Real {
				wantTook(t, reply, 150*time.Millisecond)
			}
		}
		origin.WantRuns(t, 1)
		// The call that timed out now takes the lock, for nobody.
		env.Mend()
		time.Sleep(10 * time.Millisecond)
		env.Within(2*time.Second, "that lock is freed", func() bool { return kit.Get(b.Lock(lock).Handler(origin), "/k").Code == 200 })
	})
}

func TestBadSettingsOfTheWriteLayers(t *testing.T) {
	door := kit.Door(t, doorstep.Config{})
	skipper := func(change func(*doorstep.Unchanged)) func() {
		return func() { u := devices; change(&u); door.SkipUnchanged(u) }
	}
	for field, build := range map[string]func(){
		"Unchanged.Name":    skipper(func(u *doorstep.Unchanged) { u.Name = "" }),
		"Unchanged.KeyFunc": skipper(func(u *doorstep.Unchanged) { u.Key = "" }),
		"Unchanged.Key":     skipper(func(u *doorstep.Unchanged) { u.Key = "$.id" }),
		"Unchanged.Fields":  skipper(func(u *doorstep.Unchanged) { u.Fields = nil }),
		"Unchanged.TTL":     skipper(func(u *doorstep.Unchanged) { u.TTL = -1 }),
		"Lock.Key":          func() { door.Lock(doorstep.Lock{}).Handler(saves) },
		"Lock.TTL":          func() { door.Lock(doorstep.Lock{TTL: 10}) },
		"Lock.Wait":         func() { door.Lock(doorstep.Lock{Wait: -time.Second}) },
		"Quota.Requests":    func() { middleware.Enforce(nil, doorstep.Quota{Window: time.Minute}) },
		"Quota.Window":      func() { middleware.Enforce(nil, doorstep.Quota{Requests: 1, Window: 60}) },
		"ByHeader":          func() { doorstep.ByHeader("") },
	} {
		got := kit.Get(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { build() }), "/").Panic
		if !strings.Contains(got, field) {
			t.Errorf("%s: the panic is %q", field, got)
		}
	}
}
