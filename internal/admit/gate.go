// Package admit decides how many runs may work at an origin at once, and which.
//
// A [Gate] is a fixed or an adaptive ceiling. A caller asks it for a [Ticket],
// waits if the ticket is queued, does its work, and calls Done:
//
//	gate.Ask(&ticket, request)
//	if !ticket.Wait(ctx) {
//		return errRefused
//	}
//	defer ticket.Done(false)
//
// An adaptive gate has three parts. A round (round.go) measures latency against
// each route's baseline, the controller (phases.go) turns rounds into a limit,
// and the queue (queue.go) chooses who waits, who goes next and who is
// refused. A gate has no goroutine of its own: its callers do all the work.
package admit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Route groups the runs whose latencies are alike.
type Route struct {
	Pattern string
	Write   bool
}

// A Request is what a gate is told of a run. A fixed gate ignores all of it.
type Request struct {
	Route Route
	// Tenant groups the runs that have one share of the origin's time.
	Tenant string
	// Priority orders the waiters: the highest goes first.
	Priority int
	// Refresh marks a background run, and HasStale one that has an answer to fall
	// back on. Refusing either fails no client.
	Refresh, HasStale bool
	// Others counts those who wait for the run's result at the moment. It may be
	// nil. It is called with the gate locked, so it must be quick.
	Others interface{ Followers() int }
	// Rehearsal marks a run that goes ahead whatever the gate says. Its caller asks
	// Refused and does not Wait, and it takes a lent slot back without waiting. If
	// it ends while it is in a queue that does not drain, it counts as refused.
	Rehearsal bool
}

// Stats is a gate's state, and its counts since it was made.
type Stats struct {
	Limit, Used, Peak, Waiting int
	// Waits counts the requests that have left the queue, and Waited is their time in it.
	Waits  uint64
	Waited time.Duration
	// Adaptive is false if the limit is fixed.
	Adaptive bool
	// Refusals has every route pattern that has asked for a slot, and how often it was refused.
	Refusals map[string]uint64
}

// A Gate is a ceiling on the runs that work at once. It is safe for concurrent use.
type Gate struct {
	now     func() time.Duration // since the Unix epoch, and monotonic
	control *controller          // nil if the limit is fixed
	// atClient counts the runs that hold a slot while they read from or write to their client.
	atClient atomic.Int64
	looking  atomic.Bool // a timer will look for those that are blocked

	mu        sync.Mutex
	stats     Stats
	queue     queue
	working   []*Ticket // the runs that hold the slots
	returning []*Ticket // started runs that need a slot again, oldest first
	handovers uint64    // slots given to returning runs
}

// Fixed returns a gate that admits limit runs at once and refuses the rest.
func Fixed(limit int) *Gate {
	start := time.Now()
	epoch := time.Duration(start.UnixNano())
	return &Gate{now: func() time.Duration { return epoch + time.Since(start) }, stats: Stats{Limit: limit, Refusals: map[string]uint64{}}}
}

// Adaptive returns a gate that finds its own limit, from least to most. No
// request waits for longer than maxWait; with zero, the gate chooses.
func Adaptive(least, most int, maxWait time.Duration) *Gate {
	control := newController(least, most)
	g := Fixed(control.slots())
	g.control, g.queue.maxWait = control, maxWait
	return g
}

// Stats returns the gate's present figures.
func (g *Gate) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.stats
	s.Adaptive, s.Refusals = g.control != nil, maps.Clone(s.Refusals)
	s.Used, s.Waiting = len(g.working), len(g.queue.waiters)
	return s
}

type state uint8

const (
	refused   state = iota
	queued          // has not started, and waits for a slot
	working         // holds a slot
	lent            // has given up its slot while it waits for its client
	returning       // waits to get it back
	lingering       // a rehearsal that has ended, and still holds its slot
	done
)

// A Ticket is one run's passage through a gate. It must not be copied or reused.
type Ticket struct {
	gate *Gate
	// Ask sets these, and they do not change.
	pattern   string
	rehearsal bool
	admitted  bool // without waiting
	place     *waiter

	// The gate's lock guards these.
	state  state
	index  int           // in the gate's working runs
	began  time.Duration // when it got its first slot
	beside int           // the slots in use then
	sample sampleID
	back   chan struct{} // closed when it stops returning

	client clientCalls
}

// Ask admits, queues or refuses a run, and does not block. t must be a zero Ticket.
func (g *Gate) Ask(t *Ticket, r Request) {
	t.gate, t.rehearsal = g, r.Rehearsal
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, known := g.stats.Refusals[r.Route.Pattern]; known || len(g.stats.Refusals) < maxBaselines {
		t.pattern = r.Route.Pattern
	}
	g.stats.Refusals[t.pattern] += 0
	if g.control != nil {
		g.control.asked++
		if len(g.working) >= g.stats.Limit {
			g.control.full(g.now(), len(g.working), len(g.queue.waiters))
			g.dispatchLocked()
		}
	}
	switch {
	case len(g.working) < g.stats.Limit: // so nobody waits
		t.admitted = true
		g.startLocked(t, r.Route, idOf(r.Tenant))
	case g.control != nil:
		g.queue.add(t, r, g.now(), g.control.pace())
		g.shedLocked()
	case int64(len(g.queue.waiters)) < min(g.atClient.Load(), maxWaiters):
		// A fixed gate has no queue, but a slot is about to be lent if that client is slow.
		g.queue.add(t, Request{}, g.now(), pace{})
		t.place.patience = lendingWait
	default:
		g.stats.Refusals[t.pattern]++
	}
	t.client.timed = g.control != nil && (t.place != nil || t.sample != sampleID{})
}

// Wait reports whether the run may start. It blocks while the ticket is queued,
// and gives up when ctx ends. After true, the caller must call Done.
func (t *Ticket) Wait(ctx context.Context) bool {
	if t.place == nil {
		return t.admitted
	}
	select {
	case <-t.place.decided:
	default:
		timer := time.NewTimer(t.place.patience)
		defer timer.Stop()
		select {
		case <-t.place.decided:
		case <-ctx.Done():
		case <-timer.C:
			return t.leaveQueue(true)
		}
	}
	return t.leaveQueue(false)
}

// leaveQueue reports whether the ticket got a slot first.
func (t *Ticket) leaveQueue(expired bool) bool {
	g := t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.state == queued {
		if expired {
			g.queue.noteRefusal(t.place, g.now())
		}
		g.dequeueLocked(t, refused)
	}
	return t.state != refused
}

// Refused reports whether the gate has turned the run away so far.
func (t *Ticket) Refused() bool {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	return t.state == refused
}

// Done ends the run, and frees its slot or its place in the queue. failed says
// that it was cancelled or ended in an error, so that the work would have taken
// at least as long as it did. Later calls do nothing.
func (t *Ticket) Done(failed bool) {
	g := t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	excluded := t.client.closeLocked(g)
	switch t.state {
	case refused, lingering, done:
		return
	case queued:
		if t.rehearsal && g.queue.isStanding(g.now()) {
			g.dequeueLocked(t, refused)
		} else {
			g.dequeueLocked(t, done)
		}
		return
	case working:
		if t.rehearsal && t.place != nil && g.control != nil {
			t.lingerLocked(failed, excluded)
			return
		}
		g.vacateLocked(t)
	case returning:
		g.stopReturningLocked(t)
	case lent:
	}
	t.finishLocked(failed, excluded)
}

// lingerLocked keeps a rehearsal's slot for as long as it was queued. It did not
// really wait, and so has ended sooner than it would have by that much.
func (t *Ticket) lingerLocked(failed bool, excluded time.Duration) {
	t.state = lingering
	time.AfterFunc(t.began-t.place.since, func() {
		t.gate.mu.Lock()
		defer t.gate.mu.Unlock()
		t.gate.vacateLocked(t)
		t.finishLocked(failed, excluded)
	})
}

// finishLocked accounts for a run whose slot is free. excluded is the time that it spent on its client.
func (t *Ticket) finishLocked(failed bool, excluded time.Duration) {
	g := t.gate
	t.state = done
	if g.control != nil {
		now := g.now()
		took := max(now-t.began-excluded, 0)
		if t.place != nil {
			t.place.charge(took)
		}
		g.control.finished(ending{t.sample, took, failed, t.beside, len(g.working) + 1}, now, len(g.queue.waiters) > 0)
	}
	g.dispatchLocked()
}

func (g *Gate) startLocked(t *Ticket, route Route, tenant tenantID) {
	g.occupyLocked(t)
	if g.control != nil {
		t.began, t.beside = g.now(), len(g.working)
		t.sample = g.control.started(route, tenant, t.began, len(g.working))
		g.stats.Limit = g.control.slots()
	}
}

func (g *Gate) occupyLocked(t *Ticket) {
	t.state, t.index = working, len(g.working)
	g.working = append(g.working, t)
	g.stats.Peak = max(g.stats.Peak, len(g.working))
}

func (g *Gate) vacateLocked(t *Ticket) {
	last := len(g.working) - 1
	g.working[last].index = t.index
	g.working[t.index], g.working[last] = g.working[last], nil
	g.working = g.working[:last]
}

// dispatchLocked hands out the free slots: to runs that have started, and then to waiters.
func (g *Gate) dispatchLocked() {
	if g.control != nil {
		g.stats.Limit = g.control.slots()
	}
	for len(g.working) < g.stats.Limit {
		switch {
		case len(g.returning) > 0:
			g.resumeLocked(g.returning[0])
		case len(g.queue.waiters) > 0:
			t := g.queue.next()
			g.dequeueLocked(t, working)
			g.startLocked(t, t.place.route, t.place.tenant.id)
		default:
			return
		}
	}
}

func (g *Gate) shedLocked() {
	now := g.now()
	for t := g.queue.excess(now); t != nil; t = g.queue.excess(now) {
		g.queue.noteRefusal(t.place, now)
		g.dequeueLocked(t, refused)
	}
}

func (g *Gate) dequeueLocked(t *Ticket, next state) {
	t.state = next
	g.queue.remove(t)
	if next == refused {
		g.stats.Refusals[t.pattern]++
	}
	if waited := g.now() - t.place.since; next != refused || waited >= time.Millisecond {
		g.stats.Waits++
		g.stats.Waited += waited
	}
	close(t.place.decided)
}

func without(tickets []*Ticket, t *Ticket) []*Ticket {
	i := slices.Index(tickets, t)
	return slices.Delete(tickets, i, i+1)
}
