package admit

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const ms = time.Millisecond

// enter returns a ticket that may start, or nil.
func enter(ctx context.Context, g *Gate, r Request) *Ticket {
	t := new(Ticket)
	if g.Ask(t, r); !t.Wait(ctx) {
		return nil
	}
	return t
}

func TestNoMoreWorkAtOnceThanTheLimitAndNothingLeaks(t *testing.T) {
	const limit = 4
	for name, open := range map[string]func() *Gate{
		"fixed":    func() *Gate { return Fixed(limit) },
		"adaptive": func() *Gate { return Adaptive(1, limit, 0) },
	} {
		synctest.Test(t, func(t *testing.T) {
			g := open()
			var working, ran atomic.Int64
			var wg sync.WaitGroup
			for seed := range uint64(20) {
				wg.Go(func() {
					rng := rand.New(rand.NewPCG(seed, 0))
					pause := func() time.Duration { return time.Duration(rng.IntN(8)) * ms }
					for range 100 {
						time.Sleep(pause())
						ctx, cancel := context.WithTimeout(t.Context(), 4*pause())
						ticket := enter(ctx, g, Request{Tenant: strconv.Itoa(rng.IntN(3)), Priority: rng.IntN(2), HasStale: rng.IntN(4) == 0})
						if cancel(); ticket == nil {
							continue
						}
						if working.Add(1) > limit {
							t.Errorf("%s: too many work at once", name)
						}
						time.Sleep(pause())
						working.Add(-1)
						for range rng.IntN(3) {
							ticket.BeginClientCall()
							time.Sleep(pause())
							ticket.EndClientCall()
						}
						ticket.Done(rng.IntN(10) == 0)
						ran.Add(1)
					}
				})
			}
			wg.Wait()
			if s := g.Stats(); s.Used != 0 || s.Waiting != 0 || s.Peak != limit || ran.Load() < 200 {
				t.Errorf("%s: %+v after %d runs", name, s, ran.Load())
			}
		})
	}
}

func TestRunsThatHangDoNotCloseAnAdaptiveGateForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := Adaptive(1, 1000, 0)
		for range baseAllowance {
			enter(t.Context(), g, Request{})
		}
		time.Sleep(time.Minute)
		for range 100 {
			ticket := enter(t.Context(), g, Request{})
			if ticket == nil {
				t.Fatal("refused")
			}
			time.Sleep(10 * ms)
			ticket.Done(false)
		}
	})
}

func TestARunThatHasLeftNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := Fixed(1)
		upload := enter(t.Context(), g, Request{})
		upload.BeginClientCall()
		other := enter(t.Context(), g, Request{}) // and does not end, as if it wanted a lock of the upload's
		if other == nil {
			t.Fatal("the slot was not given up")
		}
		began := time.Now()
		upload.EndClientCall()
		if upload.Rejoin(); time.Since(began) != 0 || g.Stats().Used != 2 {
			t.Errorf("after %v: %+v", time.Since(began), g.Stats())
		}
		if other.Done(false); enter(t.Context(), g, Request{}) != nil {
			t.Error("the upload's work is not counted")
		}
	})
}

func TestARunThatMayNotWaitTakesOnlyAFreeSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := Adaptive(1, 1, 0), time.Now()
		first, second := enter(t.Context(), g, Request{NoWait: true}), enter(t.Context(), g, Request{NoWait: true})
		if first == nil || second != nil || time.Since(began) != 0 {
			t.Errorf("got %p and %p after %v", first, second, time.Since(began))
		}
	})
}

func TestInventedNamesTakeBoundedMemory(t *testing.T) {
	var now time.Duration
	g := Adaptive(1, 1, 0)
	g.now = func() float64 { return now.Seconds() }
	holder := enter(t.Context(), g, Request{})
	for i := range 3 * maxAccounts {
		next, name := new(Ticket), strconv.Itoa(i)
		g.Ask(next, Request{Route: Route{Pattern: name}, Tenant: name})
		now += 100 * time.Microsecond
		if holder.Done(false); !next.Wait(t.Context()) {
			t.Fatalf("request %d was refused", i)
		}
		holder = next
	}
	if len(g.routes) > maxRoutes+1 || len(g.accounts.all) > maxAccounts {
		t.Errorf("%d routes and %d accounts", len(g.routes), len(g.accounts.all))
	}
}

func TestARunWhoseWritesReturnAtOnceAllocatesNothing(t *testing.T) {
	for name, g := range map[string]*Gate{"fixed": Fixed(1), "adaptive": Adaptive(1, 10, 0)} {
		var tickets [1001]Ticket
		unused := tickets[:]
		if allocs := testing.AllocsPerRun(len(tickets)-1, func() {
			ticket := &unused[0]
			unused = unused[1:]
			g.Ask(ticket, Request{})
			ticket.BeginClientCall()
			ticket.EndClientCall()
			ticket.Done(false)
		}); allocs > 0 {
			t.Errorf("%s: %v allocations", name, allocs)
		}
	}
}

func TestLatencyThatRisesWithoutMoreRunsLeavesTheLimitAlone(t *testing.T) {
	for _, clients := range []int{1, 3} {
		var now time.Duration
		g, rng := Adaptive(1, 1000, 0), rand.New(rand.NewPCG(1, 2))
		g.now = func() float64 { return now.Seconds() }
		for noise := 1; now < 5*time.Minute; {
			if rng.IntN(300) == 0 {
				noise = 1 + rng.IntN(3)
			}
			route := rng.IntN(5)
			var tickets []*Ticket
			for range clients {
				tickets = append(tickets, enter(t.Context(), g, Request{Route: Route{Pattern: strconv.Itoa(route)}}))
			}
			now += time.Duration(noise*(300+2000*route)+rng.IntN(200)) * time.Microsecond
			for _, ticket := range tickets {
				ticket.Done(false)
			}
		}
		if s := g.Stats(); s.Limit < 1000 {
			t.Errorf("%d clients: %+v", clients, s)
		}
	}
}

func TestAGateMadeOutsideABubbleRefusesNoBurstInside(t *testing.T) {
	g := Adaptive(1, 10_000, 0)
	for range 2 { // each bubble's clock starts in the same past
		synctest.Test(t, func(t *testing.T) {
			var wg sync.WaitGroup
			start := make(chan struct{})
			for range 2000 {
				wg.Go(func() {
					<-start
					if ticket := enter(t.Context(), g, Request{}); ticket != nil {
						time.Sleep(ms)
						ticket.Done(false)
					}
				})
			}
			synctest.Wait()
			close(start)
			wg.Wait()
		})
	}
	if n := g.Stats().Refusals[""]; n > 0 {
		t.Errorf("%d were refused", n)
	}
}

func TestABurstOnAHealthyRouteWaitsUnderTwoLatencies(t *testing.T) {
	const latency = time.Second
	for _, earlier := range []int{0, 100, 500} {
		synctest.Test(t, func(t *testing.T) {
			g := Adaptive(1, 10_000, 0)
			var late atomic.Int64
			run := func() {
				began := time.Now()
				ticket := enter(t.Context(), g, Request{})
				if ticket == nil || time.Since(began) >= 2*latency {
					late.Add(1)
				}
				if ticket != nil {
					time.Sleep(latency)
					ticket.Done(false)
				}
			}
			for range earlier {
				run()
			}
			var wg sync.WaitGroup
			for range 1000 {
				wg.Go(run)
			}
			if wg.Wait(); late.Load() > 0 {
				t.Errorf("after %d requests: %d were late or refused", earlier, late.Load())
			}
		})
	}
}

func TestClientsThatEachWaitForTheirLastAnswerAreNoOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, pool, began := Adaptive(1, 10_000, 0), make(chan struct{}, 4), time.Now()
		var wg sync.WaitGroup
		for range 150 {
			wg.Go(func() {
				for ; time.Since(began) < 30*time.Second; time.Sleep(200 * ms) {
					if ticket := enter(t.Context(), g, Request{}); ticket != nil {
						pool <- struct{}{}
						time.Sleep(50 * ms)
						<-pool
						ticket.Done(false)
					}
				}
			})
		}
		if wg.Wait(); g.Stats().Refusals[""] > 0 {
			t.Errorf("%+v", g.Stats())
		}
	})
}

func TestOverdueRunsKeepNoRouteBelowTheLeast(t *testing.T) {
	var now time.Duration
	g := Adaptive(100, 100, 0)
	g.now = func() float64 { return now.Seconds() }
	enter(t.Context(), g, Request{Route: Route{Pattern: "other"}}).Done(false)
	for range 90 {
		enter(t.Context(), g, Request{})
	}
	if now += time.Minute; enter(t.Context(), g, Request{NoWait: true}) == nil {
		t.Errorf("refused at %+v", g.Stats())
	}
}

func TestBatchesDoNotPileUpBehindOneThatHangs(t *testing.T) {
	var now time.Duration
	g := Adaptive(1, 1000, 0)
	g.now = func() float64 { return now.Seconds() }
	for range 2 * smallestBatch {
		enter(t.Context(), g, Request{})
	}
	for range 4 * smallestBatch * maxUnread {
		ticket := enter(t.Context(), g, Request{})
		now += 10 * time.Microsecond
		ticket.Done(false)
	}
	if n := len(g.routes[Route{}].unread); n > maxUnread+1 {
		t.Errorf("%d batches are unread", n)
	}
}
