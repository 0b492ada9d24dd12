package admit

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// maxAccounts is how many are kept before the idle ones are dropped.
	maxAccounts = 2 * maxWaiters
	// reviewEvery is how often a waiter's longest wait is worked out again.
	reviewEvery = 0.25
)

// A waiter is a ticket's place in the queue.
type waiter struct {
	Request
	account *account
	since   float64
	latency float64 // of its route, when it came
	timer   *time.Timer
	decided context.Context // ends when it leaves the queue
	decide  context.CancelFunc
	waited  time.Duration
}

// An account has the slot time used by a tenant's runs that had to wait. A request without a tenant is
// charged to its route. The account that would have used least goes next, and old use fades within seconds.
type account struct {
	used, cost float64 // lately, and for one recent run
	waiting    int
}

func (a *account) note(took float64) { a.cost = max(a.cost+(took-a.cost)/24, instant) }

type accounts struct {
	all   map[uint64]*account
	faded float64 // when they last did
}

func (as *accounts) of(req Request, cost, now float64) *account {
	halfLife := 1 + 5*cost
	if crowded := len(as.all) >= maxAccounts; crowded || now-as.faded > halfLife/8 {
		keep := math.Exp2((as.faded - now) / halfLife)
		maps.DeleteFunc(as.all, func(_ uint64, a *account) bool {
			a.used *= keep
			return a.waiting == 0 && (crowded || a.used < a.cost/16)
		})
		as.faded = now
	}
	key := maphash.Comparable(hashSeed, req.Route)
	if req.Tenant != "" {
		key = maphash.String(hashSeed, req.Tenant)
	}
	if as.all[key] == nil {
		as.all[key] = &account{cost: cost}
	}
	return as.all[key]
}

// A rank orders waiters: the least goes first, and the greatest is refused first.
type rank struct {
	optional bool // no client fails if it is refused
	priority int
	cost     float64
}

func (a rank) before(b rank) bool {
	if a.optional != b.optional {
		return b.optional
	}
	return a.priority > b.priority || a.priority == b.priority && a.cost < b.cost
}

// rank costs a waiter at what its account would have used after so many more runs,
// divided among all who wait for the answer.
func (w *waiter) rank(runs int) rank {
	followers := 0
	if w.Others != nil {
		followers = w.Others.Followers()
	}
	cost := w.account.used + float64(runs)*w.account.cost
	return rank{w.HasStale || w.Refresh && followers == 0, w.Priority, cost / float64(1+followers)}
}

// longestWait is how long a request of r may wait. Behind a limit, it would wait as long inside the origin.
// While clients give up, to admit those that are about to would only fill the origin with runs that nobody wants.
func (r *route) longestWait(latency float64) float64 {
	if (r.limit != nil || r.isSurging() && r.backlog.isLosing()) && !r.gate.isFull(r) {
		return cmp.Or(r.gate.maxWait, 4*burstWait(latency))
	}
	return cmp.Or(r.gate.maxWait, burstWait(latency))
}

// maxWait is how long a queued ticket may wait in all.
func (t *Ticket) maxWait() float64 {
	g, r, w := t.gate, t.route, t.place
	if !g.stats.Adaptive {
		return slowClientWait.Seconds()
	}
	latency := w.latency
	if r.limit != nil && !g.isFull(r) {
		latency = max(r.base, r.latest)
	}
	wait := r.longestWait(latency) - w.Waited.Seconds()
	if w.Timeout > 0 && !r.refusingHelps() && !r.backlog.isLosing() { // a mere suspicion must not cost it its deadline
		wait = min(wait, (w.Timeout.Seconds()-3*max(r.base, r.latest))/2)
	}
	if w.HasStale && !w.Refresh { // a stale answer now is better than a fresh one late
		wait = min(wait, 2*overloadWait(r.base)-w.Waited.Seconds())
	}
	return max(wait, 0)
}

func (g *Gate) enqueue(t *Ticket, req Request, now float64) {
	w := &waiter{Request: req, account: g.accounts.of(req, t.route.cost(), now), since: now, latency: max(t.route.base, t.route.latest)}
	t.state, t.place = queued, w
	w.decided, w.decide = context.WithCancel(context.Background())
	w.timer = g.afterFunc(duration(min(t.maxWait(), reviewEvery)), t.expire)
	w.account.waiting++
	t.route.waiting++
	g.waiters = append(g.waiters, t)
}

// expire ends a wait that has reached its longest, which changes with the route.
func (t *Ticket) expire() {
	t.when(queued, func(now float64) {
		if t == t.gate.waiters[0] { // the CPU may have room, though no request has come or gone
			t.gate.update(t.route, now)
		}
		if more := t.place.since + t.maxWait() - now; t.state == queued && more > 0.001 {
			t.place.timer = t.gate.afterFunc(duration(min(more, reviewEvery)), t.expire)
		} else if t.state == queued {
			t.settle(now)
		}
	})
}

// dequeue starts a waiter or refuses it.
func (t *Ticket) dequeue(next state, now float64) {
	g, w := t.gate, t.place
	i := slices.Index(g.waiters, t)
	g.waiters = slices.Delete(g.waiters, i, i+1)
	w.account.waiting--
	t.route.waiting--
	t.state, w.waited = next, duration(now-w.since)
	if next == working || w.waited >= time.Millisecond {
		g.stats.Waits++
		g.stats.Waited += w.waited
	}
	if next == working {
		w.account.used += w.account.cost
		g.start(t, now)
	}
	w.timer.Stop()
	w.decide()
}

// dispatch hands out the free slots. Among equals the oldest goes first, unless the queue is growing.
func (g *Gate) dispatch(now float64) {
	for len(g.working) < g.most {
		var best *Ticket
		var least rank
		var barred *route
		for _, t := range g.waiters {
			if t.route == barred || !g.hasSlot(t.route) {
				barred = t.route
				continue
			}
			r := t.place.rank(1)
			if best == nil || r.before(least) || r == least && t.route.backlog.isNewestFirst(now) {
				best, least = t, r
			}
		}
		if best == nil {
			return
		}
		best.dequeue(working, now)
	}
}

// lowest returns the waiter to refuse first, of those that want the same slots as a route's.
// Among equals that is one that came before late, or else the newest.
func (g *Gate) lowest(of *route, late float64) (worst *Ticket) {
	var greatest rank
	for _, t := range g.waiters {
		if !of.rivals(t.route) {
			continue
		}
		r := t.place.rank(t.place.account.waiting)
		if worst == nil || greatest.before(r) || r == greatest && worst.place.since >= late {
			worst, greatest = t, r
		}
	}
	return worst
}
