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

// burstWait is how long a request may wait by default.
func burstWait(latency float64) float64 { return max(1, 5*latency) }

// healthyWait is how long a request waits for a route that shows no sign of congestion: time for one to appear.
func healthyWait(latency float64) float64 { return 0.2 + 1.5*latency }

// overloadWait is how long the queue is in an overload: enough that the origin does not idle between arrivals.
func overloadWait(latency float64) float64 { return 0.04 + latency/3 }

// A backlog tells an overload from a burst, by how the queue for one limit grows.
// A burst's queue is longest at its start, however long it takes to drain.
type backlog struct {
	growth
	until float64 // an overload lasts until then; 0 if there has been none
}

// growth is what has happened since the queue was last empty, or in an overload.
type growth struct {
	formed                  float64
	served, gaveUp, longest int
	early                   int  // the most requests, at work or not, while the queue was new
	failed                  bool // a run has, perhaps by a time-out
}

func (b *backlog) isOverloaded(now float64) bool { return now < b.until }

// prolong keeps an overload in force until a while has passed without a refusal.
func (b *backlog) prolong(latency, now float64) {
	b.growth, b.until = growth{formed: now}, now+0.5+5*latency
}

// grow hears that a request of a route with this latency has brought the queue to a length, beside held runs.
func (b *backlog) grow(length, held int, latency, now float64) {
	if length == 1 {
		b.growth = growth{formed: now}
	}
	excess := length + b.gaveUp
	mayBeBack := b.until > 0 && now < b.until+20*burstWait(latency) // the last overload
	if now-b.formed < 0.15+latency {
		b.early = max(b.early, excess+held)
	} else if !mayBeBack && !b.failed && b.gaveUp == 0 && float64(excess+held) <= 1.1*float64(b.early) && length <= maxWaiters {
		return // a lower limit has only moved requests from the origin to the queue
	}
	if excess <= b.longest && length <= maxWaiters || float64(excess) < 2*math.Sqrt(float64(excess+b.served)) {
		return // it is no longer than before, or than chance would make it
	}
	b.longest = excess
	age, grace, tolerable := now-b.formed, 0.4+latency, burstWait(latency)
	if mayBeBack {
		grace, tolerable = 0.15+latency, tolerable/3
	}
	wait := float64(excess) * age / float64(b.served+1) // of the newest request
	if wait > tolerable && age > grace || length > maxWaiters && age > grace/2 {
		b.prolong(latency, now)
	}
}

func (g *Gate) backlogOf(r *route) *backlog {
	if r.bottleneck != nil {
		return &r.bottleneck.backlog
	}
	return &g.backlog
}

// shed hears that a request of r has been queued. In an overload that more slots would not help, it refuses the excess.
func (g *Gate) shed(r *route, now float64) {
	var length int
	var work float64
	for _, t := range g.waiters {
		if t.route.bottleneck == r.bottleneck {
			length, work = length+1, work+t.place.account.cost
		}
	}
	backlog := g.backlogOf(r)
	held, slots, helps, wait := r.held, len(g.working), g.isFull(r), overloadWait(work/float64(length))
	if b := r.bottleneck; b != nil {
		held, slots, helps = b.held, b.limit, helps || b.proven
	}
	backlog.grow(length, held, r.cost(), now)
	for range min(length-fewWaiters, shedAtOnce) {
		if !helps || !backlog.isOverloaded(now) || work <= float64(slots)*wait {
			break
		}
		t := g.lowest(r.bottleneck, now-2*wait)
		work -= t.place.account.cost
		t.refuse(now)
	}
	if len(g.waiters) > maxWaiters {
		g.lowest(r.bottleneck, 0).settle(now)
	}
}

// settle ends a wait that cannot go on. Without signs of both congestion and an overload, it admits.
func (t *Ticket) settle(now float64) {
	b := t.route.bottleneck
	if t.gate.isFull(t.route) || b != nil && (b.backlog.isOverloaded(now) || t.place.rank(1).optional) {
		t.refuse(now)
	} else {
		t.dequeue(working, now)
	}
}

func (t *Ticket) refuse(now float64) {
	t.route.refusals++
	if b := t.gate.backlogOf(t.route); b.isOverloaded(now) {
		b.prolong(t.route.cost(), now)
	} else {
		b.gaveUp++
	}
	t.dequeue(refused, now)
}
