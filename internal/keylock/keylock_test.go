package keylock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

func succeed(context.Context) bool { return true }

// withGuard also checks that the test's jobs have left nothing behind.
func withGuard(t *testing.T, conn fleet.Conn, test func(*testing.T, *Guard, *sync.WaitGroup)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g := New(conn, 100)
		var jobs sync.WaitGroup
		test(t, g, &jobs)
		jobs.Wait()
		if len(g.queues) > 0 || g.waiting != (load{}) || g.bodyBytes.Load() != 0 {
			t.Errorf("%d queues are left, %+v waiting, and %d bytes of bodies", len(g.queues), g.waiting, g.bodyBytes.Load())
		}
	})
}

// occupy holds the key's lock for d.
func occupy(g *Guard, jobs *sync.WaitGroup, key string, d time.Duration) {
	jobs.Go(func() {
		_, _ = g.Do(context.Background(), Job{Key: key, TTL: time.Minute}, func(context.Context) bool { time.Sleep(d); return true })
	})
	synctest.Wait()
}

func TestWaitersGoInOrderOrGiveUp(t *testing.T) {
	withGuard(t, nil, func(t *testing.T, g *Guard, jobs *sync.WaitGroup) {
		occupy(g, jobs, "k", 3*time.Second)
		var order []int
		for i := range 5 {
			jobs.Go(func() {
				_, _ = g.Do(t.Context(), Job{Key: "k", Wait: time.Minute}, func(context.Context) bool { order = append(order, i); return true })
			})
			synctest.Wait()
		}
		if ran, err := g.Do(t.Context(), Job{Key: "other"}, succeed); !ran {
			t.Errorf("another key got %v", err)
		}
		began := time.Now()
		if ran, err := g.Do(t.Context(), Job{Key: "k", Wait: time.Second}, succeed); ran || !errors.Is(err, ErrLocked) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if ran, err := g.Do(ctx, Job{Key: "k", Wait: time.Minute}, succeed); ran || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if jobs.Wait(); !slices.Equal(order, []int{0, 1, 2, 3, 4}) {
			t.Errorf("the order was %v", order)
		}
	})
}

func TestOnlyWorkThatSucceedsLeavesAFingerprint(t *testing.T) {
	withGuard(t, nil, func(t *testing.T, g *Guard, _ *sync.WaitGroup) {
		job := Job{Key: "k", Fingerprint: "a", Keep: time.Minute, Write: fleet.Write{URL: "/", Writer: "w"}}
		other := job
		other.Fingerprint = "b"
		for name, spoil := range map[string]func(){
			"a failure": func() { _, _ = g.Do(t.Context(), other, func(context.Context) bool { return false }) },
			"a panic": func() {
				defer func() { _ = recover() }()
				_, _ = g.Do(t.Context(), other, func(context.Context) bool { panic("planned") })
			},
			"a job without one": func() { _, _ = g.Do(t.Context(), Job{Key: "k"}, succeed) },
			"time":              func() { time.Sleep(time.Minute) },
			"Forget":            func() { _ = g.Forget(t.Context(), "k") },
			"another writer":    func() { g.Written(t.Context(), fleet.Write{URL: "/"}); g.Written(t.Context(), job.Write) },
			"an evicted URL":    func() { g.urls.Invalidate("/") },
		} {
			_, _ = g.Do(t.Context(), job, succeed)
			g.Written(t.Context(), job.Write)
			if ran, _ := g.Do(t.Context(), job, succeed); ran {
				t.Errorf("before %s, a repeat ran", name)
			}
			spoil()
			if ran, err := g.Do(t.Context(), job, succeed); !ran {
				t.Errorf("after %s, a repeat did not run: %v", name, err)
			}
		}
	})
}

func TestWaitersAreBounded(t *testing.T) {
	perKey, perNode := limitPerKey, limitPerNode
	t.Cleanup(func() { limitPerKey, limitPerNode = perKey, perNode })
	limitPerKey, limitPerNode = load{jobs: 10, bytes: 4 << 20}, load{jobs: 25, bytes: 8 << 20}
	for _, c := range []struct{ keys, size, want int }{
		{1, 0, 10}, {4, 0, 25}, {1, 1 << 20, 3}, {4, 1 << 20, 6}, {1, 100 << 20, 1},
	} {
		withGuard(t, nil, func(t *testing.T, g *Guard, jobs *sync.WaitGroup) {
			for key := range c.keys {
				occupy(g, jobs, fmt.Sprint(key), time.Second)
			}
			refusals := make(chan error, 50)
			for i := range cap(refusals) {
				jobs.Go(func() {
					if _, err := g.Do(t.Context(), Job{Key: fmt.Sprint(i % c.keys), Wait: time.Minute, Size: c.size}, succeed); errors.Is(err, ErrCrowded) {
						refusals <- err
					}
				})
			}
			if synctest.Wait(); cap(refusals)-len(refusals) != c.want {
				t.Errorf("%+v: %d wait", c, cap(refusals)-len(refusals))
			}
			if ran, err := g.Do(t.Context(), Job{Key: "free", Size: c.size}, succeed); !ran {
				t.Errorf("%+v: a free lock got %v", c, err)
			}
		})
	}
}

func TestBodiesShareABound(t *testing.T) {
	withGuard(t, nil, func(t *testing.T, g *Guard, _ *sync.WaitGroup) {
		megabyte := strings.Repeat("x", 1<<20+smallJob)
		read := func(text string) (*Body, error) {
			b := g.NewBody(strings.NewReader(text), len(megabyte))
			_, err := io.Copy(io.Discard, b)
			return b, err
		}
		for i := range 66 {
			b, err := read(megabyte)
			defer b.Release()
			if errors.Is(err, ErrNoRoom) != (i >= 64) {
				t.Errorf("body %d got %v", i, err)
			}
		}
		if _, err := read(megabyte[:smallJob]); err != nil {
			t.Errorf("a small body got %v", err)
		}
	})
}

// A store grants every lock at once, and renews as it is told.
type store struct {
	fleet.Conn
	renew    func() (bool, error)
	receipts []string
}

func (s *store) Acquire(context.Context, fleet.Claim) (fleet.Grant, error) {
	return fleet.Grant{Receipt: "receipt"}, nil
}

func (s *store) Renew(fleet.Claim) (bool, error) { return s.renew() }

func (s *store) Release(_ context.Context, _ fleet.Claim, receipt string) {
	s.receipts = append(s.receipts, receipt)
}

func TestAHolderIsCancelledBeforeItsLockCanPass(t *testing.T) {
	const ttl = 3 * time.Second
	for name, c := range map[string]struct {
		held    bool
		err     error
		lasts   time.Duration
		receipt string
	}{
		"renewed":     {true, nil, time.Minute, "receipt"},
		"taken away":  {false, nil, ttl / 3, ""},
		"unreachable": {false, fleet.ErrUnavailable, ttl * 9 / 10, ""},
	} {
		s := &store{renew: func() (bool, error) { return c.held, c.err }}
		withGuard(t, s, func(t *testing.T, g *Guard, _ *sync.WaitGroup) {
			began := time.Now()
			_, _ = g.Do(t.Context(), Job{Key: "k", TTL: ttl}, func(ctx context.Context) bool {
				select {
				case <-ctx.Done():
				case <-time.After(time.Minute):
				}
				return !errors.Is(context.Cause(ctx), ErrLockLost)
			})
			if time.Since(began) != c.lasts || !slices.Equal(s.receipts, []string{c.receipt}) {
				t.Errorf("%s: the work lasted %v, and the releases had %q", name, time.Since(began), s.receipts)
			}
		})
	}
}
