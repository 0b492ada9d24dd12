package middleware_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// at returns h as a route of its own.
func at(pattern string, h http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(pattern, h)
	return mux
}

func TestAQuietServiceKeepsItsLimitAndTakesABurst(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Adapt(doorstep.Adaptive{}).Handler(kit.Numbered(200 * time.Millisecond))
		if sendFor(300, stream{h: h, perSecond: 2}); door.Stats().CeilingSize < 100 {
			t.Errorf("%+v", door.Stats().CeilingStats)
		}
		wantCount(t, herd(1000, h, "/"), 200, 1000)
	})
}

func TestAHungRouteIsBoundedAndLeavesSlotsToOthers(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := door.Chain().Adapt(doorstep.Adaptive{Max: 500})
		replies := sendFor(30,
			stream{h: at("/0/", chain.Handler(kit.Numbered(10*time.Millisecond))), perSecond: 50},
			stream{h: at("/1/", chain.Handler(kit.Numbered(time.Hour))), perSecond: 50})
		wantCount(t, replies[0], 200, 1500)
		wantCount(t, replies[1], 200, 450)
	})
}

func TestAFloodedRouteTakesNothingFromOneWithAnotherDependency(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := door.Chain().Adapt(doorstep.Adaptive{})
		replies := sendFor(6,
			stream{h: at("/0/", chain.Priority(doorstep.Low).Handler(kit.Numbered(300*time.Millisecond))), perSecond: 100},
			stream{h: at("/1/", chain.Handler(pooled(4))), perSecond: 600})
		wantCount(t, replies[0], 200, 600)
		if share := answered(replies[1][1800:]); share < 0.3 || share > 0.36 {
			t.Errorf("%.2f of the flood were answered, of a possible third", share)
		}
	})
}

func TestAQuietTenantIsAnsweredBesideAFloodOfCostlyRequests(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain, pool := door.Chain().Adapt(doorstep.Adaptive{Tenant: doorstep.ByHeader("X-Tenant")}), make(chan struct{}, 10)
		var mu sync.Mutex
		tenant := func(pattern string, cost time.Duration, perSecond int) stream {
			rng := rand.New(rand.NewPCG(1, uint64(cost)))
			return stream{at(pattern, chain.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				pool <- struct{}{}
				mu.Lock()
				took := cost/2 + time.Duration(rng.Int64N(int64(cost)))
				mu.Unlock()
				time.Sleep(took)
				<-pool
			}))), perSecond, []string{"X-Tenant: " + pattern}}
		}
		sendFor(10, tenant("/0/", 10*time.Millisecond, 100), tenant("/1/", 400*time.Millisecond, 5))
		replies := sendFor(30, tenant("/0/", 10*time.Millisecond, 100), tenant("/1/", 400*time.Millisecond, 100))
		if quiet, flood := answered(replies[0]), answered(replies[1]); quiet < 0.98 || flood > 0.3 {
			t.Errorf("answered: %.3f of the quiet tenant's, and %.3f of the flood", quiet, flood)
		}
	})
}

func TestABurstIsNotHeldBackUntilItsDeadline(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Adapt(doorstep.Adaptive{}).Handler(kit.Numbered(time.Second))
		sendFor(60, stream{h: h, perSecond: 3})
		wantCount(t, herd(300, http.TimeoutHandler(h, 1500*time.Millisecond, ""), "/"), 200, 300)
	})
}

func TestReadersOfAColdPageAreRefusedTogether(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Adapt(doorstep.Adaptive{Max: 20}).Handler(kit.Numbered(time.Minute))
		for i := range 20 {
			defer kit.StartGet(h, fmt.Sprint("/slow/", i)).Wait()
		}
		for _, reply := range herd(300, h, "/cold") {
			if reply.Code != 503 || reply.Took > 1100*time.Millisecond {
				t.Fatalf("a reader got %d after %v", reply.Code, reply.Took)
			}
		}
	})
}

func TestOtherTestsThatFillTheCPUChangeNothing(t *testing.T) {
	var neighbours sync.WaitGroup
	stop := make(chan struct{})
	defer neighbours.Wait()
	defer close(stop)
	for range 20 * runtime.GOMAXPROCS(0) {
		neighbours.Go(func() {
			for {
				select {
				case <-stop:
					return
				default:
					runtime.Gosched()
				}
			}
		})
	}
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		for _, reply := range sendFor(3, stream{h: door.Chain().Adapt(doorstep.Adaptive{}).Handler(pooled(10)), perSecond: 300})[0] {
			if reply.Code != 200 || reply.Took != 20*time.Millisecond {
				t.Fatalf("got %d after %v", reply.Code, reply.Took)
			}
		}
	})
}
