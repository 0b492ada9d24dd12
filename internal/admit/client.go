package admit

import (
	"sync/atomic"
	"time"
)

const (
	// lookEvery is how often a gate looks at its runs, while any is in a call to its client.
	lookEvery = time.Millisecond
	// slowLooks is how many looks must find a run in such calls before its slot is
	// lent. They add up, so that a client cannot keep a slot by trickling.
	slowLooks = 2
	// lendingWait is how long a newcomer to a full fixed gate waits for that to happen.
	lendingWait = 10 * slowLooks * lookEvery
	// deadlockWait is how long a returning run waits while no slot comes free. Those
	// who hold the slots may be waiting for a lock of its own, so it then goes on.
	deadlockWait = 30 * time.Second
)

// The parts of clientCalls.word.
const (
	lentBit = 1 << iota
	doneBit
	oneCall // the rest counts the calls in progress
)

// clientCalls follows one run's reads from and writes to its client. A call that
// returns at once takes no lock and no timer, and never gives up the slot.
type clientCalls struct {
	word atomic.Int32 // its bits change only under the gate's lock
	slow atomic.Bool  // the last call was slow, so the next lends the slot at once

	// Only the runs that a round measures or a tenant pays for read the clock.
	timed bool
	since atomic.Int64 // when the present call began
	total atomic.Int64 // in calls, and in waiting for the slot after them

	// The gate's lock guards these.
	looks  int // that found it in a call, since it last took its slot
	lentAt time.Duration
}

// holdsSlot reports that a word is of a run that is in a call, and has its slot.
func holdsSlot(word int32) bool { return word >= oneCall && word&(lentBit|doneBit) == 0 }

// BeginClientCall says that the run is about to read from or write to its client.
// If that blocks, the slot is lent to others. EndClientCall must follow.
func (t *Ticket) BeginClientCall() {
	c, g := &t.client, t.gate
	if c.word.Add(oneCall) != oneCall {
		return
	}
	if c.timed {
		c.since.Store(int64(g.now()))
	}
	g.addAtClient()
	if c.slow.Load() {
		g.mu.Lock()
		defer g.mu.Unlock()
		t.lendLocked()
		g.dispatchLocked()
	}
}

func (g *Gate) addAtClient() {
	g.atClient.Add(1)
	g.lookSoon()
}

// lookSoon starts the one timer that all of a gate's runs share, unless it is running.
func (g *Gate) lookSoon() {
	if !g.looking.Load() && !g.looking.Swap(true) {
		time.AfterFunc(lookEvery, g.look)
	}
}

// look lends the slots of the runs that are blocked on their clients.
func (g *Gate) look() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := len(g.working) - 1; i >= 0 && g.atClient.Load() > 0; i-- {
		if t := g.working[i]; holdsSlot(t.client.word.Load()) {
			if t.client.looks++; t.client.looks >= slowLooks {
				t.lendLocked()
			}
		}
	}
	g.dispatchLocked()
	if g.looking.Store(false); g.atClient.Load() > 0 {
		g.lookSoon()
	}
}

// lendLocked does nothing if the call has just returned.
func (t *Ticket) lendLocked() {
	c, g := &t.client, t.gate
	if word := c.word.Load(); t.state != working || !holdsSlot(word) || !c.word.CompareAndSwap(word, word|lentBit) {
		return
	}
	g.atClient.Add(-1)
	g.vacateLocked(t)
	t.state, c.lentAt = lent, g.now()
	if g.control != nil {
		g.control.round.lend(t.sample)
	}
}

// EndClientCall says that the call has returned. If the slot was lent, it waits
// for one, ahead of all who have not started. A started run is never refused.
func (t *Ticket) EndClientCall() {
	c, g := &t.client, t.gate
	switch c.word.Add(-oneCall) {
	case 0:
		g.atClient.Add(-1)
	case lentBit:
		t.reclaim()
	default:
		return
	}
	if c.timed {
		c.total.Add(int64(g.now()) - c.since.Load())
	}
}

func (t *Ticket) reclaim() {
	c, g := &t.client, t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if word := c.word.And(^lentBit); word&lentBit != 0 && holdsSlot(word&^lentBit) {
		g.addAtClient() // another goroutine has begun a call meanwhile
	}
	c.slow.Store(c.looks > 0 || g.now()-c.lentAt >= lookEvery)
	c.looks = 0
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

// closeLocked returns the time that a timed run spent on its client. Later calls are ignored.
func (c *clientCalls) closeLocked(g *Gate) time.Duration {
	word := c.word.Or(doneBit)
	if holdsSlot(word) {
		g.atClient.Add(-1)
	}
	if c.timed && word >= oneCall {
		c.total.Add(int64(g.now()) - c.since.Load())
	}
	return time.Duration(c.total.Load())
}
