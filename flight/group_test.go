package flight_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/flight"
)

var limits = flight.Limits{Stall: 5 * time.Second, MaxFollowers: 100}

func ExampleGroup() {
	var group flight.Group[string]
	limits := flight.Limits{Stall: 5 * time.Second, MaxFollowers: 100}
	seats := []*flight.Member[string]{group.Join("key", limits, nil), group.Join("key", limits, nil)}
	for _, seat := range seats { // each would be on its own goroutine
		if result, event := seat.Wait(context.Background()); event == flight.Leading {
			fmt.Println("working")
			seat.Finish("the answer")
		} else {
			fmt.Println("given", result)
		}
		seat.Leave()
	}
	// Output:
	// working
	// given the answer
}

func wantEvent(t *testing.T, s *flight.Member[int], want flight.Event) int {
	t.Helper()
	result, got := s.Wait(t.Context())
	if got != want {
		t.Fatalf("got event %d, want %d", got, want)
	}
	return result
}

func TestTheLeadPassesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g flight.Group[int]
		a, b, c, d := g.Join("k", limits, nil), g.Join("k", limits, nil), g.Join("k", limits, nil), g.Join("k", limits, nil)
		if g.Lead("k", limits) != nil {
			t.Error("Lead opened a second flight")
		}
		a.Leave()
		wantEvent(t, b, flight.Leading)
		b.Fail(1)
		wantEvent(t, c, flight.LeaderFailed)
		wantEvent(t, c, flight.Leading)
		c.Fail(2)
		if got := wantEvent(t, d, flight.Finished); got != 2 || g.Len() != 0 {
			t.Errorf("got result %d, with %d flights left", got, g.Len())
		}
	})
}

// The interleaving: b and c both reject a's result; b leads the sequel and
// finishes it before c has woken.
func TestASlowMemberStillFindsTheSequel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g flight.Group[int]
		a, b, c := g.Join("k", limits, nil), g.Join("k", limits, nil), g.Join("k", limits, nil)
		a.Finish(1)
		g.Join("variant", limits, b).Finish(2)
		if got := wantEvent(t, g.Join("variant", limits, c), flight.Finished); got != 2 {
			t.Errorf("got result %d", got)
		}
	})
}

func TestEveryMemberGetsOutAndNothingIsLeft(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			var g flight.Group[int]
			var wg sync.WaitGroup
			for member := range uint64(60) {
				wg.Go(func() { attend(t, &g, rand.New(rand.NewPCG(seed, member))) })
			}
			if wg.Wait(); g.Len() != 0 {
				t.Errorf("seed %d left %d flights", seed, g.Len())
			}
		})
	}
}

func attend(t *testing.T, g *flight.Group[int], rng *rand.Rand) {
	seconds := func(n int) time.Duration { return time.Duration(rng.IntN(n)) * time.Second }
	time.Sleep(seconds(30))
	ctx, cancel := context.WithTimeout(t.Context(), seconds(20))
	defer cancel()
	s := g.Join(fmt.Sprint(rng.IntN(2)), limits, nil)
	defer s.Leave()
	_, event := s.Wait(ctx)
	if event == flight.LeaderFailed && rng.IntN(2) == 0 {
		_, event = s.Wait(ctx)
	}
	if event != flight.Leading {
		return
	}
	work := s.Detach(ctx)
	switch rng.IntN(4) {
	case 0: // hangs, so the bubble deadlocks unless it is cancelled in the end
		if <-work.Done(); ctx.Err() == nil {
			t.Error("the work was cancelled while its leader's caller waited")
		}
	case 1:
		time.Sleep(seconds(9))
		s.Finish(1)
	case 2:
		time.Sleep(seconds(3))
		s.Fail(0)
	}
}
