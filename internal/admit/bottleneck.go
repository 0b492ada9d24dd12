package admit

import (
	"math"
	"slices"
)

// A bottleneck is one limit for the routes that became congested together.
type bottleneck struct {
	gate        *Gate
	routes      []*route
	held, limit int
	backlog     backlog
	round       *round
	controller
}

// A membership is a route's part in a bottleneck.
type membership struct {
	bottleneck *bottleneck // or nil
	inRound    reading
	worst      reading // its slowest batch before the limit; empty once a probe has made it quicker
	unslowed   int     // the rounds in a row that slowed it far less than the rest
}

// congested returns a bottleneck that may be what delays another route's runs by so much, or nil.
// It is far over its capacity, or delays its own runs about as long.
func (g *Gate) congested(delay float64) *bottleneck {
	explains := func(r *route) bool {
		slowdown := r.slowdown(r.latest)
		return r.worst.count > 0 || slowdown > 3 || slowdown > 1.15 && r.latest-r.base > delay/2
	}
	for _, b := range g.bottlenecks {
		if slices.ContainsFunc(b.routes, explains) {
			return b
		}
	}
	return nil
}

// suspect puts a route that seems congested under a limit, and begins a probe.
func (g *Gate) suspect(r *route, found reading, now float64) {
	b := g.congested(found.latency() - r.base)
	if b == nil {
		b = &bottleneck{gate: g, backlog: backlog{growth: g.backlog.growth}}
		g.bottlenecks = append(g.bottlenecks, b)
	}
	b.add(r, 0)
	r.worst, b.busy = found, now
	concurrency := found.concurrency() * float64(b.held+1) / float64(r.held+1)
	b.probe(measure{}, min(concurrency*max(0.75/r.slowdown(found.latency()), 0.25), float64(b.held)/2))
}

// add takes in a route, with the slots that it has had outside.
func (b *bottleneck) add(r *route, slots float64) {
	r.membership = membership{bottleneck: b}
	b.routes, b.held = append(b.routes, r), b.held+r.held
	b.capacity, b.before = b.capacity+slots, measure{}
	b.begin(b.phase, float64(b.limit)+slots)
}

// remove lets a route go back to its own allowance. A bottleneck ends with its last route.
func (b *bottleneck) remove(r *route, now float64) {
	b.routes = slices.DeleteFunc(b.routes, func(other *route) bool { return other == r })
	b.held -= r.held
	r.membership, r.suspicion = membership{}, suspicion{latest: r.latest, outliers: r.outliers, cleared: now}
	r.seal()
	b.begin(b.phase, float64(b.limit))
	b.gate.bottlenecks = slices.DeleteFunc(b.gate.bottlenecks, func(b *bottleneck) bool { return len(b.routes) == 0 })
}

// dissolve removes all routes, and lets none be suspected again before a time.
func (b *bottleneck) dissolve(until float64) {
	for len(b.routes) > 0 {
		b.remove(b.routes[0], until)
	}
}

// A round is the runs that begin under one limit.
type round struct {
	latency      float64 // the cost of the runs that hold most of the slots
	began        float64
	runs, waited int
	work, read   float64 // the cost of all its runs, and of those whose batches have been read
	full         bool
}

// samples is the number of runs of the usual cost that would say as much.
func (r *round) samples() float64 { return max(min(r.work/r.latency, float64(r.runs)), 1) }

// begin starts a round under a new limit.
func (b *bottleneck) begin(p phase, limit float64) {
	var slots, costs float64
	for _, r := range b.routes {
		share := float64(r.held) + 0.1
		r.inRound, slots, costs = reading{}, slots+share, costs+share*r.cost()
	}
	b.phase, b.limit, b.round = p, max(int(limit+0.5), b.gate.least), &round{latency: costs / slots}
}

// enter returns the round if it takes a run that is beginning, and otherwise nil.
// A quick origin gives it 64 samples. A slow or small one gives fewer, the longer it takes.
func (b *bottleneck) enter(t *Ticket, now float64) *round {
	r := b.round
	if r.full || r.runs == 0 && b.held < b.limit && t.route.waiting > 0 { // a higher limit is still filling
		return nil
	}
	if r.runs++; r.runs == 1 {
		r.began = now
	}
	if t.place != nil {
		r.waited++
	}
	r.work += t.route.cost()
	n, span := r.samples(), now-r.began
	latencies := span / r.latency
	r.full = n >= 64 && latencies >= 0.5 && span >= 0.05 || n*latencies >= 56 && r.runs >= 8 && span >= 0.2 || span > 1+30*r.latency
	return r
}

// A measure is what a round found.
type measure struct {
	reading
	slowdown float64
	noise    float64 // the standard error of the slowdown, as a share of it
}

// useful is the concurrency that would give the same throughput if no run waited inside the origin: Little's law.
func (m measure) useful() float64 { return m.concurrency() / m.slowdown }

// These hold only beyond two standard errors.
func (m measure) above(slowdown float64) bool { return m.slowdown > slowdown*(1+2*m.noise) }
func (m measure) below(slowdown float64) bool { return m.slowdown*(1+2*m.noise) < slowdown }

// advance reads the routes' batches, and ends the round once nine tenths of it are in.
func (b *bottleneck) advance(now float64) {
	for i := len(b.routes) - 1; i >= 0; i-- { // backwards, since a route may leave
		r := b.routes[i]
		if n := len(r.counted); n > 0 && r.counted[n-1].round == b.round && b.round.full {
			r.seal()
		}
		b.gate.collect(r, now)
	}
	switch r := b.round; {
	case len(b.routes) == 0:
	case r.full && (r.read >= 0.9*r.work || now-r.began > 10+100*r.latency):
		b.endRound(b.measure(), now)
	case b.phase != probing && now >= b.nextProbe:
		b.probeAgain(now)
	}
}

func (b *bottleneck) measure() (m measure) {
	var took, expected float64
	for _, r := range b.routes {
		m.add(r.inRound)
		took += r.inRound.took + r.inRound.count*r.tail
		expected += r.inRound.count * r.cost()
	}
	m.slowdown, m.noise = max(took, instant)/expected, spread/math.Sqrt(b.round.samples())
	return m
}

// unrelieved returns a route that the first probe has not made quicker, or nil. It is slower, and not congested.
func (b *bottleneck) unrelieved() *route {
	for _, r := range b.routes {
		if r.worst.count == 0 || r.inRound.count < 4 {
			continue
		}
		latency := r.inRound.latency()
		if latency > 1.4*r.worst.latency() { // others still add to the congestion
			r.worst = r.inRound
			continue
		}
		quicker := latency < 0.65*r.worst.latency() || r.slowdown(latency) < 1.35 && latency < 0.85*r.worst.latency()
		mended := r.worst.failing() && r.inRound.failures < r.inRound.count/10
		if !quicker && !mended {
			return r
		}
		r.worst, b.proven = reading{}, true
	}
	return nil
}

// unslowed returns a route that, round after round, is slowed far less than the rest, or nil.
func (b *bottleneck) unslowed(m measure) *route {
	for _, r := range b.routes {
		// A pool adds the same delay to every run, which slows a costly route less.
		expected := (m.slowdown - 1) * min(b.round.work/m.count/r.cost(), 1)
		if expected < 0.1 || r.inRound.count == 0 {
			continue
		}
		if r.unslowed++; r.slowdown(r.inRound.latency())-1 > expected/3 {
			r.unslowed = 0
		}
		if r.unslowed >= 5 {
			return r
		}
	}
	return nil
}
