package admit

import (
	"hash/maphash"
	"math"
	"slices"
)

const (
	// maxRoutes bounds the routes that are kept apart. Further ones count as the zero Route.
	maxRoutes = 1000
	// tenantsApart is how many of a route's tenants are measured by themselves. Fair shares change
	// the mix of tenants as the limit moves, which would otherwise look like a change in the origin.
	tenantsApart = 8
	// A route may have baseAllowance runs at once without having shown anything, or fewer if they are over baseWork seconds of work.
	baseAllowance, baseWork = 100, 4
	// slowestAllowed is the latency past which a route has no allowance, since it would take too long to grow.
	slowestAllowed = 5
)

// A routeKey names a route, or one tenant's part of it.
type routeKey struct {
	Route
	tenant uint64 // a hash, since a client may make the name long; 0 for none
}

var tenantSeed = maphash.MakeSeed()

// A route counts and measures the runs of one routeKey. While it is in no bottleneck it
// is limited only by its own allowance, and takes nothing from other routes.
type route struct {
	held, overdue int // its runs that hold a slot; the overdue ones count against no limit but the gate's most
	waiting       int
	refusals      uint64
	tenants       int // that are measured apart from it
	allowance     int

	unread, counted []*batch // oldest first
	baseline
	suspicion
	membership
}

func (g *Gate) routeOf(req Request) *route {
	key := routeKey{Route: req.Route}
	if len(g.routes) >= maxRoutes && g.routes[key] == nil {
		key = routeKey{}
	}
	r := g.routes[key]
	if r != nil && req.Tenant != "" && g.stats.Adaptive {
		key.tenant = maphash.String(tenantSeed, req.Tenant)
		if own := g.routes[key]; own != nil {
			return own
		}
		if r.tenants < tenantsApart && len(g.routes) < maxRoutes/2 {
			r.tenants++
			r = nil
		}
	}
	if r == nil {
		r = new(route)
		g.routes[key] = r
	}
	return r
}

func (r *route) hasRoom() bool {
	if b := r.bottleneck; b != nil {
		return b.held < b.limit
	}
	return r.held < r.allowance || r.held < baseAllowance && float64(r.held)*r.base < baseWork || r.latest > slowestAllowed
}

// seemsHealthy reports that r has answered, and that neither its last batch nor its last answers were slow.
func (r *route) seemsHealthy() bool {
	return r.bottleneck == nil && r.latest > 0 && !r.slow && r.slowAnswers == 0
}

// allow leaves room above a concurrency that has done no harm.
func (r *route) allow(concurrency float64) {
	r.allowance = max(r.allowance, int(1.6*concurrency+2*math.Sqrt(concurrency))+8)
}

// count adds to r's runs, and returns the concurrency under its limit.
func (r *route) count(runs int) int {
	r.held += runs
	if b := r.bottleneck; b != nil {
		b.held += runs
		return b.held
	}
	return r.held
}

// begin counts a run, and begins its sample.
func (r *route) begin(t *Ticket, now float64) {
	concurrency := r.count(1)
	var in *round
	if r.bottleneck != nil {
		in = r.bottleneck.enter(t, now)
	}
	if n := len(r.counted); n == 0 || r.counted[n-1].sealed || r.counted[n-1].round != in {
		r.seal()
		// Batches are larger if their samples are noisy, or many.
		size := min(max(smallestBatch, int(largestBatch*(1.5*r.outliers-0.2)), r.held/4), largestBatch)
		b := &batch{round: in, samples: make([]sample, 0, size)}
		r.unread, r.counted = append(r.unread, b), append(r.counted, b)
	}
	b := r.counted[len(r.counted)-1]
	t.batch, t.sample = b, len(b.samples)
	b.samples = append(b.samples, sample{began: now, atStart: concurrency, atEnd: concurrency})
	b.running++
	b.work += r.cost()
	b.sealed = len(b.samples) == cap(b.samples)
}

func (r *route) seal() {
	if n := len(r.counted); n > 0 {
		r.counted[n-1].sealed = true
	}
}

// end completes a run's sample.
func (r *route) end(t *Ticket, result outcome, now float64) {
	b := t.batch
	s := &b.samples[t.sample]
	s.took, s.atEnd, s.outcome = now-s.began, max(r.count(0), 1), result
	if b.running--; b.overdue {
		r.overdue--
	} else {
		r.count(-1)
	}
	if t.place != nil { // a tenant does not pay for its runs' wait inside the origin
		t.place.account.note(s.took * min(r.cost()/max(r.latest, instant), 1))
	}
	switch {
	case result == unmeasured || result == failed && s.took < 0.8*r.base:
		s.outcome = unmeasured
	case r.latest == 0:
		r.latest = s.took
	case result == failed:
	case s.took <= 1.05*r.base:
		if r.slowAnswers = 0; r.waiting > 0 && r.bottleneck == nil {
			r.allowance = max(r.allowance, min(r.allowance+2, 2*s.atStart)) // a quick run shows room sooner than its batch can
		}
	case s.took > 3*r.base:
		r.slowAnswers++
	}
	if b.healthy && result == succeeded {
		r.learnTail(0, min(s.took, r.overdueAfter())-b.clip)
	}
}

// overdueAfter is the age at which a run is taken to hang, or only to wait.
func (r *route) overdueAfter() float64 { return 2 + 20*r.latest }

// collect reads r's batches in order, and stops counting the runs that are overdue.
func (g *Gate) collect(r *route, now float64) {
	for len(r.unread) > 0 && (g.read(r, r.unread[0], now) || r.unread[0].overdue) {
		r.unread = slices.Delete(r.unread, 0, 1)
	}
	for len(r.counted) > 0 {
		b := r.counted[0]
		if b.running > 0 && b.age(now) < r.overdueAfter() || b.running == 0 && !b.sealed {
			return
		}
		b.sealed, b.overdue, r.counted = true, true, r.counted[1:]
		r.count(-b.running)
		r.overdue += b.running
		if in := r.bottleneck; in != nil && b.round == in.round && 2*b.running > max(len(b.samples), 4) {
			in.remove(r, now) // it hangs even under the limit
		}
	}
}

// read acts on a batch if it is ready, and reports whether it was.
func (g *Gate) read(r *route, b *batch, now float64) bool {
	found, ok := b.summarize(now)
	if !ok {
		return false
	}
	in, telling := r.bottleneck, found.count >= smallestBatch/2
	if telling {
		r.note(found)
		if b.healthy = !r.slow; b.healthy {
			r.learnTail(found.count, found.clipped)
		}
	}
	switch {
	case in != nil && b.round == in.round:
		r.inRound.add(found.reading)
		in.round.read += b.work
	case in != nil && telling && r.worst.count > 0 && found.latency() > r.worst.latency():
		r.worst = found.reading
	case in == nil && telling && b.samples[0].began >= r.cleared:
		g.watch(r, found, now)
	}
	return true
}
