// Package admit decides how many runs may work at an origin at once, and which.
//
// A [Gate] is a fixed or an adaptive ceiling. A caller asks it for a [Ticket],
// waits if the ticket is queued, does its work, and calls Done.
//
// An adaptive gate delays requests on suspicion, and refuses them only on evidence. Each route compares
// batches of samples (batch.go) with its baseline (baseline.go). One that seems congested (suspicion.go)
// gets a limit, which probes whether a lower concurrency makes it quicker (probe.go) and then follows
// its capacity (limit.go). If its backlog also keeps growing (backlog.go), the waiters of the lowest
// rank are refused (queue.go). docs/overload.md has the whole model.
//
// A gate has no goroutine of its own. Its lock guards all of its parts, and its times are in seconds.
package admit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Route groups the runs whose latencies are alike.
type Route struct {
	Pattern string
	Write   bool
}

// A Request is what a gate is told of a run. A fixed gate ranks no requests.
type Request struct {
	Route Route
	// Tenant groups the runs that have one share of the origin's time.
	Tenant string
	// Priority orders the waiters: the highest goes first.
	Priority int
	// Refresh marks a background run, and HasStale one that has an answer to fall
	// back on. Refusing either fails no client.
	Refresh, HasStale bool
	// NoWait marks a run that is refused unless a slot is free at once.
	NoWait bool
	// Waited is how long the request has waited already, behind another's run.
	Waited time.Duration
	// Timeout is the time until the request's deadline, or 0 if it has none.
	Timeout time.Duration
	// Others counts those who wait for the run's result at the moment. It may be
	// nil. It is called with the gate locked, so it must be quick.
	Others interface{ Followers() int }
}

// Stats is a gate's state, and its counts since it was made.
type Stats struct {
	// Adaptive is false if the limit is fixed.
	Adaptive                   bool
	Limit, Used, Peak, Waiting int
	// Waits counts the requests that have left the queue, and Waited is their time in it.
	Waits  uint64
	Waited time.Duration
	// Refusals has every route pattern that has asked for a slot, and how often it was refused.
	Refusals map[string]uint64
}

// A Gate is a ceiling on the runs that work at once. It is safe for concurrent use.
type Gate struct {
	least, most int
	maxWait     float64 // 0 if the gate chooses
	now         func() float64
	afterFunc   func(time.Duration, func()) *time.Timer
	looking     atomic.Bool // a timer will look for runs that are blocked on their clients

	mu       sync.Mutex
	stats    Stats
	cpu      cpu
	routes   map[Route]*route
	limits   []*limit
	working  []*Ticket // the runs that hold the slots
	waiters  []*Ticket // oldest first
	accounts accounts
	work     float64 // the cost of all runs so far
}

// Fixed returns a gate that admits limit runs at once and refuses the rest.
func Fixed(limit int) *Gate {
	return &Gate{
		least: limit, most: limit, now: newClock(), afterFunc: time.AfterFunc,
		routes: map[Route]*route{}, accounts: accounts{all: map[uint64]*account{}},
	}
}

// newClock returns a clock for use under one lock. It starts from the wall clock, so that nodes
// probe together, and never goes back, as time does on entering a testing/synctest bubble.
func newClock() func() float64 {
	start := time.Now()
	offset := float64(start.UnixMilli()%(longestPeriod*1000)) / 1000
	var last float64
	return func() float64 {
		if now := offset + time.Since(start).Seconds(); now >= last {
			last = now
		} else {
			start, offset = time.Now(), last
		}
		return last
	}
}

// Adaptive returns a gate that finds its own limit, from least to most. No
// request waits for longer than maxWait; with zero, the gate chooses.
func Adaptive(least, most int, maxWait time.Duration) *Gate {
	g := Fixed(most)
	g.least, g.maxWait, g.stats.Adaptive = least, maxWait.Seconds(), true
	return g
}

// Stats returns the gate's present figures. Limit is the sum of the routes' limits
// and the runs outside them. If no route has one, it is the gate's upper bound.
func (g *Gate) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.stats
	s.Used, s.Waiting, s.Refusals = len(g.working), len(g.waiters), map[string]uint64{}
	for key, r := range g.routes {
		s.Refusals[key.Pattern] += r.refusals
	}
	if s.Limit = g.most; len(g.limits) > 0 {
		limit := s.Used
		for _, l := range g.limits {
			limit += l.slots - l.held
		}
		s.Limit = min(max(limit, g.least), g.most)
	}
	return s
}

type state uint8

const (
	refused state = iota
	queued        // waits for a slot
	working       // holds a slot
	left          // has given up its slot, and goes on without one
	done
)

// A Ticket is one run's passage through a gate. It must not be copied or reused.
type Ticket struct {
	// Ask sets these, and they do not change.
	gate     *Gate
	route    *route
	tenant   *tenant
	admitted bool    // without waiting
	place    *waiter // nil unless it was queued

	calls atomic.Int32 // to its client, in progress

	state  state
	index  int // in the gate's working runs
	looks  int // that found it in a call to its client
	batch  *batch
	sample int // its index in the batch
}

// Ask admits, queues or refuses a run, and does not block. t must be a zero Ticket.
func (g *Gate) Ask(t *Ticket, req Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r, now := g.routeOf(req.Route), g.now()
	t.gate, t.route = g, r
	if g.stats.Adaptive {
		g.update(r, now)
		t.tenant, r.priority, r.peak = r.tenantOf(req.Tenant), req.Priority, max(r.peak, r.held+r.waiting)
		r.arrivals.add(t.tenant.currentScale(), now)
	}
	switch {
	case r.yields(now):
		r.refusals++
	case g.hasSlot(r): // so nobody waits for that slot
		t.admitted = true
		g.start(t, now)
	case !req.NoWait && g.stats.Adaptive:
		g.enqueue(t, req, now)
		g.shed(r, now)
	case !req.NoWait && len(g.waiters) < min(g.atClients(), maxWaiters):
		// A fixed gate has no queue, but a slot is about to come free if that client is slow.
		g.enqueue(t, Request{}, now)
	default:
		r.refusals++
	}
}

// isFull reports that the gate's upper bound or the CPU keeps out a run of r. A route
// whose overdue runs hold half of the slots leaves the last tenth to other routes.
func (g *Gate) isFull(r *route) bool {
	most := g.most
	if 2*r.overdue >= g.most && len(g.routes) > 1 {
		most -= g.most / 10
	}
	return len(g.working) >= max(most, g.least) || g.cpu.isFull()
}

func (g *Gate) hasSlot(r *route) bool {
	return !g.isFull(r) && (len(g.working) < g.least || r.hasRoom())
}

// Wait reports whether the run may start. It blocks while the ticket is queued,
// and gives up when ctx ends. After true, the caller must call Done.
func (t *Ticket) Wait(ctx context.Context) bool {
	if t.place != nil {
		select {
		case <-t.place.decided.Done():
		case <-ctx.Done():
			t.when(queued, t.refuse)
		}
	}
	return t.admitted || !t.Refused()
}

// AfterQueue is for a caller that does not Wait. If the ticket was queued, it reports true,
// and calls f with the time spent there, on a goroutine of its own, once it has left the queue.
func (t *Ticket) AfterQueue(f func(waited time.Duration)) bool {
	if t.place != nil {
		context.AfterFunc(t.place.decided, func() { f(t.place.waited) })
	}
	return t.place != nil
}

// Refused reports whether the gate has turned the run away so far.
func (t *Ticket) Refused() (is bool) {
	t.when(refused, func(float64) { is = true })
	return is
}

// Done ends the run, and frees its slot. failure says that it was cancelled or
// ended in an error, so that the work would have taken at least as long as it did.
func (t *Ticket) Done(failure bool) {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	result := succeeded
	if failure {
		result = failed
	}
	if t.state == working {
		t.release(result, t.gate.now())
	}
	if t.state == left {
		t.state = done
	}
}

// when calls f under the gate's lock, if the ticket is in that state.
func (t *Ticket) when(s state, f func(now float64)) {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	if t.state == s {
		f(t.gate.now())
	}
}

// start gives t a slot.
func (g *Gate) start(t *Ticket, now float64) {
	t.state, t.index, t.looks = working, len(g.working), 0
	g.working = append(g.working, t)
	g.stats.Peak = max(g.stats.Peak, len(g.working))
	if g.stats.Adaptive {
		g.cpu.room--
		t.route.begin(t, now)
	}
}

// release takes t's slot, and hands it on.
func (t *Ticket) release(result outcome, now float64) {
	g, last := t.gate, len(t.gate.working)-1
	g.working[last].index = t.index
	g.working[t.index], g.working[last] = g.working[last], nil
	g.working, t.state = g.working[:last], left
	if g.stats.Adaptive {
		g.cpu.work += t.route.end(t, result, now)
	}
	g.update(t.route, now)
}

// update brings r's measurements and its limit up to date, and hands out the free slots.
func (g *Gate) update(r *route, now float64) {
	if g.stats.Adaptive {
		g.readCPU(now)
		r.collect(now)
	}
	g.dispatch(now)
}

func duration(seconds float64) time.Duration { return time.Duration(seconds*1e9 + 0.5) }
