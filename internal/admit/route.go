package admit

import "cmp"

// Routes past maxRoutes count as the zero Route. A batch that keeps over maxUnread later ones waiting is dropped.
const maxRoutes, maxUnread = 1000, 1000

// A route counts and measures the runs of one Route. Its limit comes from its own latency.
type route struct {
	gate          *Gate
	held, overdue int // its runs that hold a slot; the overdue ones count only against the gate's most
	waiting       int
	refusals      uint64
	priority      int // of its last request
	arrivals      arrivals
	tenants       *tenants
	backlog       backlog

	allowance int    // the runs that it may have at once while it has no limit
	limit     *limit // or nil
	beside    *limit // of a route that became slow when this one did, or nil

	unread, counted []*batch // oldest first
	since           float64  // batches that began earlier are not acted on
	baseline
	suspicion
}

func (g *Gate) routeOf(key Route) *route {
	if r := g.routes[key]; r != nil {
		return r
	}
	if len(g.routes) >= maxRoutes && key != (Route{}) {
		return g.routeOf(Route{})
	}
	g.routes[key] = &route{gate: g}
	return g.routes[key]
}

// begin counts a run, and begins its sample.
func (r *route) begin(t *Ticket, now float64) {
	r.held, r.gate.work = r.held+1, r.gate.work+r.cost()
	if n := len(r.counted); n == 0 || r.counted[n-1].sealed {
		size := 2 * smallestBatch // and more if the samples are many
		if r.limit != nil {
			size = smallestBatch
		}
		b := &batch{samples: make([]sample, 0, min(max(size, r.held/4), largestBatch))}
		r.unread, r.counted = append(r.unread, b), append(r.counted, b)
	}
	b := r.counted[len(r.counted)-1]
	t.batch, t.sample = b, len(b.samples)
	b.samples = append(b.samples, sample{
		began: now, scale: t.tenant.currentScale(), tenant: t.tenant, atStart: r.held, atEnd: r.held, waited: t.place != nil,
	})
	b.running++
	b.sealed = len(b.samples) == cap(b.samples)
}

// restart makes r act only on the runs that begin after a time.
func (r *route) restart(since float64) {
	r.since = since
	if n := len(r.counted); n > 0 {
		r.counted[n-1].sealed = true
	}
}

// end completes a run's sample, and returns how long it took.
func (r *route) end(t *Ticket, result outcome, now float64) (took float64) {
	b := t.batch
	s := &b.samples[t.sample]
	took = now - s.began
	s.took, s.atEnd, s.outcome = took/s.scale, max(r.held, 1), result
	if b.running--; b.overdue {
		r.overdue--
	} else {
		r.held--
	}
	var waited float64
	if t.place != nil { // a tenant does not pay for its runs' wait inside the origin
		waited = t.place.waited.Seconds()
		t.place.account.note(took * min(r.cost()/max(r.latest, instant), 1))
	}
	if r.backlog.ended++; result == failed && waited+took > min(2*took, 3*r.cost()) {
		r.backlog.lost++
	}
	switch {
	case result == failed && s.took < max(0.8*r.base, min(waited, 3*r.cost())): // or its time ran out in the queue
		s.outcome = unmeasured
	case result != unmeasured && r.latest == 0:
		r.latest = s.took
	case result == succeeded:
		r.noteAnswer(b, s, now)
	}
	if b.overdue { // so collect no longer knows it
		r.read(b, now)
	}
	return took
}

// noteAnswer takes what a run shows sooner than its batch can, or after that has been read.
func (r *route) noteAnswer(b *batch, s *sample, now float64) {
	if r.waiting > 0 && r.limit == nil && s.took <= 1.05*cmp.Or(r.base, r.latest) {
		r.allowance = max(r.allowance, min(max(r.allowance, r.held)+4, 9*s.atStart/4))
		if r.isBurst(now) && 2*s.atStart >= r.held {
			r.allowance = max(r.allowance, r.held+r.waiting)
		}
	}
	if t := s.tenant; t != nil && !t.isScaled() && r.base > 0 {
		t.addFirst(s.took * s.scale / max(r.latest, instant))
	}
	if b.healthy {
		r.learnTail(0, min(s.took, r.overdueAfter())-b.clip)
	}
}

// overdueAfter is the age at which a run is taken to hang, or only to wait.
func (r *route) overdueAfter() float64 { return 2 + 20*r.latest }

// collect reads r's batches in order, and stops counting the runs that are overdue.
func (r *route) collect(now float64) {
	for len(r.unread) > 0 && (r.read(r.unread[0], now) || r.unread[0].overdue || len(r.unread) > maxUnread) {
		r.unread[0], r.unread = nil, r.unread[1:]
	}
	for len(r.counted) > 0 {
		b := r.counted[0]
		if b.running > 0 && now-b.lastBegan() < r.overdueAfter() || b.running == 0 && !b.sealed {
			break
		}
		b.sealed, b.overdue, r.counted = true, true, r.counted[1:]
		r.held, r.overdue = r.held-b.running, r.overdue+b.running
		if r.limit != nil && b.samples[0].began >= r.since && 2*b.running > len(b.samples) {
			r.lift(now) // it hangs even under the limit
		}
	}
	if l := r.limit; l != nil && l.phase != probing && now >= l.nextTick {
		l.probeAgain(now)
	}
}

// read acts on a batch if it is ready, and reports whether it was.
func (r *route) read(b *batch, now float64) bool {
	l, multiple := r.limit, 3.0
	if r.base > 0 && (l == nil || l.first) { // a slow batch matters more for being early than for being exact
		multiple = 1.4
	}
	found, ok := b.summarize(multiple, 2*r.base, now)
	if !ok || found.count < smallestBatch/2 {
		return ok
	}
	r.note(found, now)
	if b.healthy = !r.slow; b.healthy {
		r.learnTail(found.count, found.clipped)
	}
	if r.tenants != nil && r.slowdown(found.latency()) < 2.5 {
		r.rescale(b)
	}
	switch began := b.samples[0].began; {
	case began >= r.since && l == nil:
		r.watch(found, now)
	case began >= r.since:
		l.add(found.reading, began, b.lastBegan(), now)
	case l != nil && l.first && found.latency() > l.before.latency():
		l.before = r.measure(found.reading)
	}
	return true
}
