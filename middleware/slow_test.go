package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

func TestAURLThatHangsTakesTwoSlots(t *testing.T) {
	for name, hang := range map[string]func(ctx context.Context, mended <-chan struct{}){
		"until it is cancelled": func(ctx context.Context, _ <-chan struct{}) { <-ctx.Done() },
		"whatever its context":  func(_ context.Context, mended <-chan struct{}) { <-mended },
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			var hanging, answered atomic.Int64
			mended, mendAt := make(chan struct{}), time.Now().Add(100*time.Second)
			time.AfterFunc(time.Until(mendAt), func() { close(mended) })
			h := kit.Public(door, kit.Minute).Ceiling(5).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/hangs" && time.Now().Before(mendAt) {
					if hanging.Add(1) > 2 {
						t.Error("a third run began")
					}
					hang(r.Context(), mended)
					hanging.Add(-1)
				}
				kit.Say(w, "body")
			}))
			var wg sync.WaitGroup
			for i := range 3 * 131 { // the longest pause between runs is 30 s
				wg.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					if kit.Do(h, get("/hangs").WithContext(ctx)).Code == 200 {
						answered.Add(1)
					}
				})
				kit.Pass(time.Second / 3)
				kit.Get(h, fmt.Sprint("/cold", i)).WantStatus(t, 200)
			}
			if wg.Wait(); answered.Load() < 3 {
				t.Error("the URL did not recover")
			}
		})
	}
}

func TestASlowRouteStopsGettingExtraRuns(t *testing.T) {
	play := func(t *testing.T, doors ...*doorstep.Door) {
		origin := kit.Numbered(time.Minute)
		var nodes []http.Handler
		for _, door := range doors {
			nodes = append(nodes, kit.Public(door, kit.Minute).Handler(origin))
		}
		for round, most := range []int{4, 1, 1} {
			before := origin.Runs()
			wantCount(t, kit.Herd(30, func(i int) kit.Reply {
				time.Sleep(time.Duration(i) * time.Second)
				return kit.Get(nodes[(i+round)%len(nodes)], fmt.Sprint("/", round))
			}), 200, 30)
			if runs := origin.Runs() - before; runs > most {
				t.Errorf("round %d took %d runs, want at most %d", round, runs, most)
			}
		}
	}
	kit.Bubble(t, "one node", func(t *testing.T, door *doorstep.Door) { play(t, door) })
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		play(t, join(t, env).Door, join(t, env).Door, join(t, env).Door)
	})
}

// A stalledClient reads nothing until it is let go.
type stalledClient struct {
	header http.Header
	letGo  <-chan struct{}
	read   int
}

func (c *stalledClient) Header() http.Header { return c.header }
func (c *stalledClient) WriteHeader(int)     {}
func (c *stalledClient) Write(p []byte) (int, error) {
	<-c.letGo
	c.read += len(p)
	return len(p), nil
}

func TestStalledReadersHoldBoundedMemory(t *testing.T) {
	const limit = 16 << 20
	page := make([]byte, 1e6)
	for _, warmed := range []bool{false, true} { // so that the reader stalls on a hit
		synctest.Test(t, func(t *testing.T) {
			h := kit.Public(kit.Door(t, doorstep.Config{MaxMemory: limit}), kit.Minute).Handler(
				http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) }))
			letGo, open, before := make(chan struct{}), make(chan struct{}), liveHeap()
			close(open)
			var wg sync.WaitGroup
			for i := range 200 {
				if warmed {
					h.ServeHTTP(&stalledClient{header: http.Header{}, letGo: open}, get(fmt.Sprint("/", i)))
				}
				wg.Go(func() {
					c := &stalledClient{header: http.Header{}, letGo: letGo}
					if h.ServeHTTP(c, get(fmt.Sprint("/", i))); c.read != len(page) {
						t.Errorf("a reader got %d bytes", c.read)
					}
				})
				synctest.Wait()
			}
			if grown := liveHeap() - before; grown > 3*limit {
				t.Errorf("the heap grew by %d MiB", grown>>20)
			}
			close(letGo)
			wg.Wait()
			kit.Get(h, "/afterwards").WantStatus(t, 200, "Cache-Status: doorstep; fwd=uri-miss; stored; detail=cold")
		})
	}
}

func TestAnEntryKeepsNoPartOfItsRequestAlive(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Hour, IgnoreQuery: []string{"x"}}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Location", r.URL.Path)
			kit.Say(w, "body")
		}))
		before := liveHeap()
		for i := range 2000 {
			kit.Get(h, fmt.Sprint("/", i, "?x=", strings.Repeat("x", 7000)))
		}
		if grown, counted := liveHeap()-before, int64(door.Stats().MemoryBytes); grown > counted*5/4 {
			t.Errorf("the heap grew by %d bytes, of which %d are counted", grown, counted)
		}
	})
}

// If the older of two runs were cancelled, a handler that is slower than its clients' patience would never finish.
func TestOfTwoRunsWhoseClientsHaveGoneTheOlderStays(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			select {
			case <-time.After(40 * time.Second):
				kit.Say(w, "v", run)
			case <-r.Context().Done():
			}
		}))
		for range 10 {
			call := kit.StartGet(h, "/")
			time.AfterFunc(9*time.Second, call.Cancel)
			kit.Pass(4 * time.Second)
		}
		kit.Get(h, "/").Want(t, 200, "v1")
		kit.Pass(time.Minute)
	})
}
