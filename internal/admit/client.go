package admit

import (
	"sync"
	"time"
)

const (
	// slowClient is how long a run may spend in calls to its client before its slot is lent.
	slowClient = 2 * time.Millisecond
	// lendingWait is how long a newcomer to a full fixed gate waits for that to happen.
	lendingWait = 10 * slowClient
	// deadlockWait is how long a returning run waits while no slot comes free. Those
	// who hold the slots may be waiting for a lock of its own, so it then goes on.
	deadlockWait = 30 * time.Second
)

// clientCalls times one run's reads from and writes to its client. Calls that
// return at once never touch the gate's lock, and never give up the slot.
type clientCalls struct {
	mu      sync.Mutex // taken before the gate's
	active  int        // calls in progress
	since   time.Duration
	total   time.Duration // in calls, and in waiting for the slot after them
	blocked time.Duration // in calls, since the slot was last taken
	timer   *time.Timer
	armed   bool
	lent    bool
	slow    bool // the last call was slow, so the next lends the slot at once
	closed  bool
}

// BeginClientCall says that the run is about to read from or write to its client.
// If that blocks, the slot is lent to others. EndClientCall must follow.
func (t *Ticket) BeginClientCall() {
	c := &t.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.active++
	if c.closed || c.active > 1 {
		return
	}
	c.since = t.gate.now()
	t.gate.atClient.Add(1)
	switch {
	case c.slow:
		t.lendLocked()
	case c.timer == nil:
		c.timer, c.armed = time.AfterFunc(slowClient, t.lendIfBlocked), true
	case !c.armed:
		c.armed = true
		c.timer.Reset(slowClient)
	}
}

// lendIfBlocked adds up short calls, so that a client cannot keep a slot by trickling.
func (t *Ticket) lendIfBlocked() {
	c := &t.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.armed = false
	if c.closed || c.active == 0 || c.lent {
		return
	}
	if left := slowClient - c.blocked - (t.gate.now() - c.since); left > 0 {
		c.armed = true
		c.timer.Reset(left)
		return
	}
	t.lendLocked()
}

// lendLocked needs the lock of t.client.
func (t *Ticket) lendLocked() {
	g := t.gate
	t.client.lent = true
	g.atClient.Add(-1)
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.state == working {
		t.state = lent
		g.stats.Used--
		if g.control != nil {
			g.control.round.lend(t.sample)
		}
		g.dispatchLocked()
	}
}

// EndClientCall says that the call has returned. If the slot was lent, it waits
// for one, ahead of all who have not started. A started run is never refused.
func (t *Ticket) EndClientCall() {
	if !t.endCall() {
		return
	}
	began := t.gate.now()
	t.reclaim()
	t.client.mu.Lock()
	defer t.client.mu.Unlock()
	t.client.total += t.gate.now() - began
}

// endCall reports whether the slot was lent.
func (t *Ticket) endCall() bool {
	c := &t.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.active--
	if c.closed || c.active > 0 {
		return false
	}
	took := t.gate.now() - c.since
	c.total += took
	c.blocked += took
	if !c.lent {
		t.gate.atClient.Add(-1)
		return false
	}
	c.lent, c.blocked, c.slow = false, 0, took >= slowClient/2
	return true
}

func (t *Ticket) reclaim() {
	g := t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.state == lent && t.rehearsal {
		g.occupyLocked(t)
	} else if t.state == lent {
		t.state, t.back = returning, make(chan struct{})
		g.returning = append(g.returning, t)
		g.dispatchLocked()
	}
	for t.state == returning {
		back, handovers := t.back, g.handovers
		g.mu.Unlock()
		select {
		case <-back:
		case <-time.After(deadlockWait):
		}
		g.mu.Lock()
		if t.state == returning && g.handovers == handovers {
			g.resumeLocked(t)
		}
	}
}

func (g *Gate) resumeLocked(t *Ticket) {
	g.handovers++
	g.stopReturningLocked(t)
	g.occupyLocked(t)
}

func (g *Gate) stopReturningLocked(t *Ticket) {
	g.returning = without(g.returning, t)
	close(t.back)
}

// close returns the time that the run spent on its client. Later calls are ignored.
func (c *clientCalls) close(g *Gate) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.active > 0 && !c.closed {
		c.total += g.now() - c.since
		if !c.lent {
			g.atClient.Add(-1)
		}
	}
	c.closed = true
	return c.total
}
