package admit

import (
	"cmp"
	"maps"
	"math"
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
	latency time.Duration // of a typical run
	slots   float64       // that do useful work
	gap     time.Duration // between two starts, while every slot is in use
	unsure  bool          // the queue may be the controller's own doing, and so is no sign of overload
	// neverCalm reports a node that has been flooded since its start, so there is no usual load for a burst to end in.
	neverCalm bool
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
	used    time.Duration // lately
	cost    time.Duration // of its recent runs
	waiting int
}

// A queue holds a burst for as long as it takes to drain, and little in an
// overload. It tells them apart by growth: a burst's queue is longest at the start.
//
// Tenants share by fair queueing. Each has an account of the time it has used, the
// one that would have used least goes next, and old use fades within seconds.
type queue struct {
	maxWait time.Duration
	pace    pace
	waiters []*Ticket // oldest first

	formed     time.Duration // when it last stopped being empty
	longest    int           // since then
	early      int           // its length half a grace after that
	overloaded bool
	lastShed   time.Duration
	// Of the last waiter that was refused for its rank:
	shedPriority int
	shedTenant   *tenant

	tenants map[tenantID]*tenant
	aged    time.Duration // when the accounts last faded
}

func (q *queue) add(t *Ticket, r Request, now time.Duration, p pace) {
	q.pace = p
	if len(q.waiters) == 0 {
		q.formed, q.longest = now, 0
	}
	if q.overloaded && now-q.lastShed > 2*p.grace() {
		q.overloaded = false
	}
	if now-q.formed <= p.grace()/2 {
		q.early = len(q.waiters) + 1
	}
	if len(q.waiters) >= q.longest {
		q.longest = len(q.waiters) + 1
		if !p.unsure && q.isStanding(now) && (p.neverCalm || q.isOutgrowingABurst(now)) {
			q.overloaded, q.lastShed = true, now
		}
	}
	w := &waiter{
		route: r.Route, priority: r.Priority, refresh: r.Refresh, hasStale: r.HasStale, others: r.Others,
		tenant: q.account(r.Tenant, now), since: now, decided: make(chan struct{}),
	}
	w.patience = cmp.Or(q.maxWait, p.burstWait())
	if q.overloaded && !q.spares(w) || r.HasStale && !r.Refresh { // a stale answer now is better than a fresh one late
		w.patience = min(w.patience, 3*p.overloadWait())
	}
	w.tenant.waiting++
	t.state, t.place = queued, w
	q.waiters = append(q.waiters, t)
}

func (q *queue) account(name string, now time.Duration) *tenant {
	halfLife := time.Second + 5*q.pace.latency
	if passed := now - q.aged; passed > halfLife/8 || len(q.tenants) >= maxTenants {
		q.aged = now
		crowded, keep := len(q.tenants) >= maxTenants, math.Exp2(-float64(passed)/float64(halfLife))
		maps.DeleteFunc(q.tenants, func(_ tenantID, a *tenant) bool {
			a.used = time.Duration(float64(a.used) * keep)
			return a.waiting == 0 && (crowded || a.used < a.cost/16)
		})
	}
	id := idOf(name)
	if q.tenants[id] == nil {
		if q.tenants == nil {
			q.tenants = map[tenantID]*tenant{}
		}
		q.tenants[id] = &tenant{id: id, cost: max(q.pace.latency, time.Microsecond)}
	}
	return q.tenants[id]
}

func (q *queue) remove(t *Ticket) {
	t.place.tenant.waiting--
	q.waiters = without(q.waiters, t)
}

// spares reports that w ranks clearly ahead of those who are being refused. If it
// waits, that is only because no slot has come free, so it may wait as in a burst.
func (q *queue) spares(w *waiter) bool {
	return q.shedTenant != nil && (w.priority > q.shedPriority || w.priority == q.shedPriority && w.tenant.used < q.shedTenant.used/5*4)
}

// isStanding reports that the queue has not been empty for longer than a burst takes to arrive.
func (q *queue) isStanding(now time.Duration) bool {
	return q.pace.latency > 0 && now-q.formed > q.pace.grace()
}

// isOutgrowingABurst tells an overload from a burst whose queue only creeps up while the
// origin clears the runs that it let in, and from one that is still quick to drain.
func (q *queue) isOutgrowingABurst(now time.Duration) bool {
	n := len(q.waiters)
	grace := q.pace.grace()
	long := time.Duration(n)*q.pace.gap > grace+300*time.Millisecond || now-q.waiters[0].place.since > grace+75*time.Millisecond
	return now-q.formed > q.pace.burstWait() || 2*n >= 3*q.early && long
}

// noteRefusal keeps an overload in force for as long as it refuses requests.
func (q *queue) noteRefusal(w *waiter, now time.Duration) {
	q.lastShed = now
	if !w.refresh && !w.hasStale && q.isStanding(now) {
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
	cost := w.tenant.used + time.Duration(runs)*w.tenant.cost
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
	w.charged = w.tenant.cost
	w.tenant.used += w.charged
	return best
}

// charge corrects the advance charge to what the run took.
func (w *waiter) charge(took time.Duration) {
	w.tenant.used = max(w.tenant.used+took-w.charged, 0)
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
	var work time.Duration
	for _, t := range q.waiters {
		w := t.place
		work += w.tenant.cost
		if q.overloaded && now-w.since > 3*q.pace.overloadWait() && !q.spares(w) {
			return t // queued before the overload was known
		}
		if r := q.rank(w, w.tenant.waiting); worst == nil || !r.before(greatest) {
			worst, greatest = t, r
		}
	}
	// room is for runs of the mean cost. A queue of cheap ones is shorter than it looks.
	cheap := float64(work) < 0.7*q.pace.slots*float64(q.pace.overloadWait())
	if n := len(q.waiters); n <= maxWaiters && (cheap || n <= 4*room && q.spares(worst.place)) {
		return nil
	}
	q.shedPriority, q.shedTenant = worst.place.priority, worst.place.tenant
	return worst
}
