package admit

import "math"

const (
	// maxWaiters bounds the queue, and so the scans that choose from it.
	maxWaiters = 2048
	// fewWaiters are kept even in an overload.
	fewWaiters = 3
	// shedAtOnce bounds the refusals, and so the scans, that one arrival causes.
	shedAtOnce = 16
)

// burstWait is how long a request may wait by default, unless its route has a limit.
func burstWait(latency float64) float64 { return max(1, 5*latency) }

// overloadWait is how long the queue is in an overload: enough that the origin does not idle between arrivals.
func overloadWait(latency float64) float64 { return 0.04 + 0.8*latency }

// A backlog tells an overload from a burst, by how a route's queue grows and what becomes of its requests.
// A burst's queue is longest at its start, however long it takes to drain.
type backlog struct {
	growing float64 // the newest waiter goes first until then, unless there is an overload
	until   float64 // an overload lasts until then; 0 if there has been none

	// Since the queue was last empty, or in an overload:
	formed      float64
	ended, lost int // lost are those that were refused, gave up or timed out
	early, peak int // the most requests, counting the lost: while the queue was new, and since
}

func (b *backlog) isOverloaded(now float64) bool  { return now < b.until }
func (b *backlog) isNewestFirst(now float64) bool { return now < b.growing && now >= b.until }
func (b *backlog) isLosing() bool                 { return b.lost >= 3+b.ended/50 }

// prolong keeps an overload in force until a while has passed without a refusal.
func (r *route) prolong(now float64) { r.backlog = backlog{formed: now, until: now + 0.5 + 5*r.cost()} }

// grace is how long r's queue may grow and still be a burst.
func (r *route) grace() float64 { return 0.3 + r.cost() }

// isBurst reports that r's queue stopped growing while it was new.
func (r *route) isBurst(now float64) bool {
	b := &r.backlog
	return now-b.formed > 0.7*r.grace() && r.held+r.waiting <= b.early+b.early/20
}

// grow updates r's backlog when a request joins the queue. length counts the waiters for the same slots,
// wait is the newcomer's expected wait if they are served in order, and waited is the oldest one's so far.
func (r *route) grow(length int, wait, waited, now float64) {
	b, latency := &r.backlog, r.cost()
	if r.waiting == 1 {
		*b = backlog{formed: now, until: b.until}
	}
	requests, age := length+r.held+b.lost, now-b.formed
	grace, long, bearable := r.grace(), burstWait(latency)/3, r.longestWait(latency)
	if age < grace/2 {
		b.early = max(b.early, requests)
	}
	if length > maxWaiters && age > grace && age < bearable && (r.refusingHelps() || r.limit != nil && (r.limit.surge || r.isNew())) {
		r.prolong(now)
	}
	if requests <= b.peak {
		return
	}
	b.peak = requests
	if b.until > 0 && now < b.until+20*burstWait(latency) { // the last overload may be back
		grace, bearable = grace/2, min(bearable, long)
	}
	switch {
	case b.isLosing():
		bearable = min(bearable, long)
	case age < grace || float64(requests-b.early) < 2*math.Sqrt(float64(length+b.ended)): // no more than chance would add
		return
	case r.limit != nil && r.limit.phase != holding && waited <= bearable: // the slots are not yet the capacity
		bearable = math.Inf(1)
	}
	if max(wait, waited) > bearable && r.refusingHelps() {
		r.prolong(now)
	} else if b.isLosing() || wait > long && waited < max(wait, burstWait(latency)) { // which makes the longest wait no longer
		b.growing = now + grace
	}
}

// refusingHelps reports that r can have no more slots, or would gain nothing by them.
func (r *route) refusingHelps() bool { return r.gate.isFull(r) || r.isProven() }

// rivals reports that waiters of the other route want the same slots as those of r.
func (r *route) rivals(other *route) bool { return r == other || r.gate.isFull(r) && other.hasRoom() }

// shed hears that a request of r has been queued. In an overload it refuses the excess.
func (g *Gate) shed(r *route, now float64) {
	var length int
	var work, waited float64
	for _, t := range g.waiters {
		if r.rivals(t.route) {
			length, waited, work = length+1, max(waited, now-t.place.since), work+t.place.account.cost
		}
	}
	slots, kept := float64(max(r.held, 1)), overloadWait(work/float64(length))
	if g.isFull(r) {
		slots = float64(max(len(g.working), 1))
	} else if r.limit != nil {
		slots = max(float64(r.limit.slots), r.limit.capacity)
	}
	r.grow(length, work/slots, waited, now)
	for range min(length-fewWaiters, shedAtOnce) {
		if r.limit == nil && !g.isFull(r) || !r.backlog.isOverloaded(now) || work <= slots*kept {
			break
		}
		t := g.lowest(r, now-2*kept)
		work -= t.place.account.cost
		t.refuse(now)
		r.prolong(now)
	}
	if late := 0.0; len(g.waiters) > maxWaiters {
		if !g.isFull(r) && !r.backlog.isOverloaded(now) { // it will be admitted, so take the oldest
			late = now
		}
		g.lowest(r, late).settle(now)
	}
}

// settle ends a wait that cannot go on. Without signs of both congestion and an overload, it admits.
// A queue that outgrows a wait that the user has chosen is such a sign, since no probe could end sooner.
func (t *Ticket) settle(now float64) {
	r, g := t.route, t.gate
	if g.isFull(r) || r.limit != nil && (r.backlog.isOverloaded(now) || g.maxWait > 0 && !r.isBurst(now) || t.place.rank(1).optional) {
		t.refuse(now)
	} else {
		t.dequeue(working, now)
	}
}

func (t *Ticket) refuse(now float64) {
	t.route.refusals++
	t.route.backlog.lost++
	t.dequeue(refused, now)
}

// yields reports that r's requests are refused for those of a higher priority, whose overload has slowed r too.
func (r *route) yields(now float64) bool {
	return r.isOutranked() && r.beside.waiting > 0 && r.beside.backlog.isOverloaded(now)
}

// isOutranked reports that r slowed with a higher priority's route. One run may pass, to show whether it still does.
func (r *route) isOutranked() bool {
	return r.held > 0 && r.beside.isInForce() && r.beside.priority > r.priority
}
