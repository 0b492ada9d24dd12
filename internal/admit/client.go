package admit

import "time"

const (
	// lookEvery is how often a gate looks at its runs, while any is in a call to its client.
	lookEvery = time.Millisecond
	// slowLooks is how many looks must find a run in such calls before it loses its
	// slot. They add up, so that a client cannot keep a slot by trickling.
	slowLooks = 2
	// slowClientWait is how long a newcomer to a full fixed gate waits for that to happen.
	slowClientWait = 10 * slowLooks * lookEvery
)

// BeginClientCall says that the run is about to read from or write to its client.
// If that blocks, the run leaves the gate. EndClientCall must follow.
func (t *Ticket) BeginClientCall() {
	t.calls.Add(1)
	t.gate.lookSoon()
}

// EndClientCall says that the call has returned.
func (t *Ticket) EndClientCall() { t.calls.Add(-1) }

// Leave gives up the slot of a run whose response has become a stream.
func (t *Ticket) Leave() { t.when(working, func(now float64) { t.release(succeeded, now) }) }

// Rejoin counts a run again that left during its upload, and now has its work to do.
// It may hold a connection or a lock, so it does not wait, even if the gate is full.
func (t *Ticket) Rejoin() { t.when(left, func(now float64) { t.gate.start(t, now) }) }

// lookSoon starts the one timer that all of a gate's runs share, unless it is running.
func (g *Gate) lookSoon() {
	if !g.looking.Load() && !g.looking.Swap(true) {
		g.afterFunc(lookEvery, g.look)
	}
}

// look takes the slots of the runs that are blocked on their clients.
func (g *Gate) look() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.looking.Store(false)
	for i := len(g.working) - 1; i >= 0; i-- { // backwards, since a release moves the last run
		if t := g.working[i]; t.calls.Load() > 0 {
			g.lookSoon()
			if t.looks++; t.looks >= slowLooks {
				t.release(unmeasured, g.now())
			}
		}
	}
}

// atClients counts the runs that hold a slot while they are in a call to their client.
func (g *Gate) atClients() (n int) {
	for _, t := range g.working {
		n += min(int(t.calls.Load()), 1)
	}
	return n
}
