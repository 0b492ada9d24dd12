package admit

import (
	"cmp"
	"maps"
	"time"
)

const (
	// maxWaiters bounds the queue, and so the scans that choose from it.
	maxWaiters = 2048
	// maxTenants is how many accounts are kept before the idle ones are dropped.
	maxTenants = 2 * maxWaiters
)

// A pace is how fast the origin takes runs from the queue. It is zero until that is known.
type pace struct {
	latency time.Duration // of a run
	gap     time.Duration // between two starts, while every slot is in use
}

// burstWait is how long a request may wait while there is no lasting overload.
func (p pace) burstWait() time.Duration { return max(time.Second, 5*p.latency) }

// overloadWait is the length of the queue in a lasting overload: enough that
// the origin never idles between arrivals.
func (p pace) overloadWait() time.Duration { return 30*time.Millisecond + p.latency/4 + 3*p.gap }

// grace is how long the queue may grow and still be taken for a burst.
func (p pace) grace() time.Duration { return 200*time.Millisecond + p.latency + 8*p.gap }

// A waiter is a ticket's place in the queue.
type waiter struct {
	route             Route
	priority          int
	refresh, hasStale bool
	others            interface{ Followers() int }
	tenant            *tenant
	charged           time.Duration // to the tenant, in advance

	since    time.Duration
	patience time.Duration
	decided  chan struct{} // closed when it leaves the queue
}

// A tenant is an account of the slot time used by runs that had to wait.
type tenant struct {
	id      tenantID
	used    time.Duration // on the queue's clock
	cost    time.Duration // of its recent runs
	waiting int
}

// A queue holds a burst for as long as it takes to drain, and little in an
// overload. It tells them apart by growth: a burst's queue is longest at the start.
//
// Tenants share by fair queueing. Each has an account of the time it has used, the
// one that would have used least goes next, and nobody saves up while idle.
type queue struct {
	maxWait time.Duration
	pace    pace
	waiters []*Ticket // oldest first

	formed     time.Duration // when it last stopped being empty
	longest    int           // since then
	overloaded bool
	lastShed   time.Duration

	tenants map[tenantID]*tenant
	clock   time.Duration // the account of the last tenant served, before its charge
}

func (q *queue) add(t *Ticket, r Request, now time.Duration, p pace) {
	q.pace = p
	if len(q.waiters) == 0 {
		q.formed, q.longest = now, 0
	}
	if q.overloaded && now-q.lastShed > 2*p.grace() {
		q.overloaded = false
	}
	if len(q.waiters) >= q.longest {
		q.longest = len(q.waiters) + 1
		if p.latency > 0 && now-q.formed > p.grace() {
			q.overloaded, q.lastShed = true, now
		}
	}
	w := &waiter{
		route: r.Route, priority: r.Priority, refresh: r.Refresh, hasStale: r.HasStale, others: r.Others,
		tenant: q.account(r.Tenant), since: now, decided: make(chan struct{}),
	}
	w.patience = cmp.Or(q.maxWait, p.burstWait())
	if q.overloaded || r.HasStale && !r.Refresh { // a stale answer now is better than a fresh one late
		w.patience = min(w.patience, 3*p.overloadWait())
	}
	w.tenant.waiting++
	t.state, t.place = queued, w
	q.waiters = append(q.waiters, t)
}

func (q *queue) account(name string) *tenant {
	key := idOf(name)
	a := q.tenants[key]
	if a == nil {
		if q.tenants == nil {
			q.tenants = map[tenantID]*tenant{}
		}
		if len(q.tenants) >= maxTenants {
			maps.DeleteFunc(q.tenants, func(_ tenantID, a *tenant) bool { return a.waiting == 0 })
		}
		a = &tenant{id: key, cost: max(q.pace.latency, time.Microsecond)}
		q.tenants[key] = a
	}
	if a.waiting == 0 {
		a.used = max(a.used, q.clock)
	}
	return a
}

func (q *queue) remove(t *Ticket) {
	t.place.tenant.waiting--
	q.waiters = without(q.waiters, t)
}

// noteRefusal keeps an overload in force for as long as it refuses requests.
func (q *queue) noteRefusal(w *waiter, now time.Duration) {
	q.lastShed = now
	if !w.refresh && !w.hasStale && q.pace.latency > 0 && now-q.formed > q.pace.grace() {
		q.overloaded = true
	}
}

// A rank orders waiters: the least goes first, and the greatest is refused first.
type rank struct {
	optional bool // no client fails if it is refused
	priority int
	cost     time.Duration
}

func (a rank) before(b rank) bool {
	switch {
	case a.optional != b.optional:
		return b.optional
	case a.priority != b.priority:
		return a.priority > b.priority
	}
	return a.cost < b.cost
}

// rank costs a waiter at how far ahead of the others its tenant would be after
// so many more runs, divided among all who wait for the answer.
func (q *queue) rank(w *waiter, runs int) rank {
	cost := max(w.tenant.used-q.clock+time.Duration(runs)*w.tenant.cost, 0)
	followers := 0
	if w.others != nil {
		followers = w.others.Followers()
	}
	return rank{w.hasStale || w.refresh && followers == 0, w.priority, cost / time.Duration(1+followers)}
}

// next returns the waiter to start, and charges its tenant.
func (q *queue) next() *Ticket {
	var best *Ticket
	var least rank
	for _, t := range q.waiters {
		if r := q.rank(t.place, 1); best == nil || r.before(least) {
			best, least = t, r
		}
	}
	w := best.place
	floor := w.tenant.used
	for _, t := range q.waiters {
		if other := t.place; other.hasStale == w.hasStale && other.priority == w.priority {
			floor = min(floor, other.tenant.used)
		}
	}
	q.clock = max(q.clock, floor)
	w.charged = w.tenant.cost
	w.tenant.used += w.charged
	return best
}

// charge corrects the advance charge to what the run took.
func (w *waiter) charge(took time.Duration) {
	w.tenant.used += took - w.charged
	w.tenant.cost = max(w.tenant.cost+(took-w.tenant.cost)/4, time.Microsecond)
}

// excess returns a waiter to refuse, or nil if the queue is short enough.
func (q *queue) excess(now time.Duration) *Ticket {
	room := maxWaiters
	if q.overloaded {
		room = min(room, int(q.pace.overloadWait()/q.pace.gap))
	}
	if len(q.waiters) <= room {
		return nil
	}
	var worst *Ticket
	var greatest rank
	for _, t := range q.waiters {
		w := t.place
		if q.overloaded && now-w.since > 3*q.pace.overloadWait() {
			return t // queued before the overload was known
		}
		if r := q.rank(w, w.tenant.waiting); worst == nil || !r.before(greatest) {
			worst, greatest = t, r
		}
	}
	return worst
}
