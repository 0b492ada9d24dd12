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
						for range rng.IntN(3) {
							ticket.BeginClientCall()
							time.Sleep(pause())
							ticket.EndClientCall()
							if working.Add(1) > limit {
								t.Errorf("%s: too many work at once", name)
							}
							time.Sleep(pause())
							working.Add(-1)
						}
						ticket.Done(rng.IntN(10) == 0)
						ran.Add(1)
					}
				})
			}
			wg.Wait()
			if s := g.Stats(); s.Used != 0 || s.Waiting != 0 || s.Peak != limit || g.atClient.Load() != 0 || ran.Load() < 200 {
				t.Errorf("%s: %+v after %d runs, with %d at their clients", name, s, ran.Load(), g.atClient.Load())
			}
		})
	}
}

func TestRunsThatHangDoNotCloseAnAdaptiveGateForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := Adaptive(1, 1000, 0)
		for range initialLimit {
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

func TestAReturningRunThatOthersWaitForGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := Fixed(1)
		lender := enter(t.Context(), g, Request{})
		lender.BeginClientCall()
		if enter(t.Context(), g, Request{}) == nil { // and never ends, as if it wanted a lock of the lender's
			t.Fatal("the slot was not lent")
		}
		began := time.Now()
		if lender.EndClientCall(); time.Since(began) != deadlockWait {
			t.Errorf("it waited for %v", time.Since(began))
		}
	})
}

func TestInventedNamesTakeBoundedMemory(t *testing.T) {
	var now time.Duration
	g := Adaptive(1, 1, 0)
	g.now = func() time.Duration { return now }
	holder := enter(t.Context(), g, Request{})
	for i := range 3 * maxTenants {
		next, name := new(Ticket), strconv.Itoa(i)
		g.Ask(next, Request{Route: Route{Pattern: name}, Tenant: name})
		now += 100 * time.Microsecond
		if holder.Done(false); !next.Wait(t.Context()) {
			t.Fatalf("request %d was refused", i)
		}
		holder = next
	}
	if b := g.control.baselines; len(b.routes) > maxBaselines+1 || len(b.tenants) > maxBaselines || len(g.queue.tenants) > maxTenants {
		t.Errorf("%d routes, %d tenants' baselines and %d accounts", len(b.routes), len(b.tenants), len(g.queue.tenants))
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
	for clients, least := range map[int]int{1: initialLimit, 3: initialLimit / 2} {
		var now time.Duration
		g, rng := Adaptive(1, 1000, 0), rand.New(rand.NewPCG(1, 2))
		g.now = func() time.Duration { return now }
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
		if s := g.Stats(); s.Limit < least {
			t.Errorf("%d clients: %+v", clients, s)
		}
	}
}
