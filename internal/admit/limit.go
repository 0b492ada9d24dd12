package admit

import (
	"math"
	"slices"
)

// longestProbePeriod is a power of two, in seconds.
const longestProbePeriod = 4096

// A phase is what a round is to find out.
//
// Latency above the baseline has two causes, which look alike: runs wait for each other, or
// each has become slower. Only a lower concurrency tells them apart, so every large cut is a probe.
type phase uint8

const (
	probing  phase = iota // the limit goes down until the latency stops falling, which gives the baselines
	climbing              // it goes up until the latency rises, which gives the capacity
	holding               // it stays a little above the capacity
)

// A controller is the part of a bottleneck that sets its limit.
type controller struct {
	phase    phase
	capacity float64 // the runs that the origin works on at once
	floor    float64 // the capacity falls no lower without a probe
	proven   bool    // a probe has lowered the latency, so refusing helps

	before    measure // the round that a probe is compared with, if any
	regular   bool    // the probe is one that all nodes make together
	nextProbe float64

	rest, vainClimbs int     // the rounds that must call for a climb before the next, and the climbs in a row that gained nothing
	busy             float64 // when requests last had to wait
}

// weight is the samples behind the best of the baselines.
func (b *bottleneck) weight() (weight float64) {
	for _, r := range b.routes {
		weight = max(weight, r.weight)
	}
	return weight
}

// aim is the slowdown to hold. It keeps the origin busy, even if the baselines are a little too low.
func (b *bottleneck) aim() float64 { return 1.1 + 1.5*spread/math.Sqrt(max(b.weight(), 16)) }

func (b *bottleneck) probe(before measure, limit float64) {
	b.before, b.regular = before, b.regular && b.phase == probing
	b.begin(probing, limit)
}

// lower is the limit for the next probe: below the useful runs, but at least half of what it was.
func (m measure) lower() float64 {
	return min(max(0.75*m.useful(), m.concurrency()/2), m.concurrency()-1)
}

// hides reports that a route was slowed far more than the round as a whole. A queue at a
// pool shows in a cheap route while it is still too short to show in the costly ones.
func (m measure) hides(r *route) bool {
	return r.inRound.count >= smallestBatch/2 && r.slowdown(r.inRound.latency()) > 2*max(m.slowdown, 1)
}

func (b *bottleneck) endRound(m measure, now float64) {
	bound, canFall := 2*b.round.waited > b.round.runs, b.limit > b.gate.least
	if bound {
		b.busy = now
	}
	hopeless := m.failures > 0.75*m.count
	switch {
	case m.count == 0 || m.concurrency() > 1.3*float64(b.limit)+1: // waiters were let in over the limit
		b.begin(b.phase, float64(b.limit))
	case canFall && (hopeless || m.failing() && m.slowdown > 1.5): // time-outs hide how slow the origin is
		b.probe(measure{}, min(m.concurrency(), float64(b.limit))/4)
	case hopeless: // under any load
		b.dissolve(now + 2 + 3*m.latency())
	case b.phase == probing:
		b.endProbe(m, now)
	case !bound && b.phase == holding: // the limit is kept for a while, in case the overload returns
		if b.begin(holding, float64(b.limit)); m.above(1.5) || b.backlog.until == 0 || now-b.busy > 30+150*b.round.latency {
			b.dissolve(now)
		}
	case canFall && b.phase == holding && (m.above(max(1.8, 1.3*m.concurrency()/b.capacity)) || m.below(0.85)):
		b.proven = b.backlog.isOverloaded(now)
		b.probe(m, min(m.lower(), 0.7*m.concurrency()))
	default:
		b.follow(m, now)
	}
}

// endProbe goes on down while the latency falls, unless it has reached the baselines.
func (b *bottleneck) endProbe(m measure, now float64) {
	if r := b.unrelieved(); r != nil {
		if r.weight < fewSamples && r.inRound.failing() { // its failures are its own, so they are no reason to try again
			r.learn(r.inRound, 0, now)
			r.weight = fewSamples
		}
		r.usual = max(r.usual, min(float64(r.held+r.waiting)/2, r.worst.concurrency()))
		r.allow(2 * r.usual)
		b.remove(r, now+3*r.worst.latency())
		return
	}
	first := b.before.count == 0
	fell := first || slices.ContainsFunc(b.routes, m.hides) ||
		m.slowdown < b.before.slowdown*math.Pow(m.concurrency()/b.before.concurrency(), 0.4)
	rose := m.above(1.25*b.before.slowdown) && !b.regular // others still add to the congestion
	goesOn, newLimit := (fell || rose) && b.limit > b.gate.least, b.capacity == 0
	switch {
	case goesOn && m.above(1.05):
		b.probe(m, m.lower())
		return
	case goesOn && (m.below(0.82) || newLimit && b.weight() < fewSamples): // the baselines may hold congestion
		m.slowdown /= b.learn(m, 0, now)
		b.probe(m, 0.6*m.concurrency())
		return
	}
	// A probe that this node makes alone may measure other nodes' congestion, so it raises trusted baselines only by much.
	mayRaise := b.regular || m.slowdown > 2 && !rose || newLimit && b.weight() < 2*fewSamples
	growth := m.slowdown
	switch agrees := !m.below(0.82) && (m.slowdown < 1.1 || !m.above(0.95)); {
	case agrees:
		growth = b.learn(m, baselineSamples, now)
	case m.slowdown < 1 || mayRaise:
		growth = b.learn(m, 0, now)
	}
	b.capacity = m.concurrency() / 0.8
	if !first {
		b.capacity = max(min(b.before.useful()*growth, b.before.concurrency()), m.concurrency())
	}
	b.proven, b.floor = true, 0.75*b.capacity-1
	b.schedule(now)
	b.begin(climbing, max(1.4*b.capacity, b.capacity+1))
}

// learn adds the round to the baselines, whose earlier samples then count for at most past.
// It returns the factor by which they have grown.
func (b *bottleneck) learn(m measure, past, now float64) float64 {
	var was, is float64
	for _, r := range b.routes {
		if found := r.inRound; found.count > 0 && !m.hides(r) {
			was += found.count * r.cost()
			if past == 0 { // a baseline that is too low costs far more than one that is too high
				found.took *= 1 + 0.7*spread/math.Sqrt(found.count)
			}
			r.learn(found, max(past, smallestBatch/2-found.count), now)
			is += found.count * r.cost()
		}
	}
	return is / was
}

// follow raises the limit while the origin is not slowed, and otherwise keeps it near the capacity.
func (b *bottleneck) follow(m measure, now float64) {
	if r := b.unslowed(m); r != nil {
		b.capacity, b.floor = max(b.capacity-float64(r.held), 1), 0
		b.remove(r, now)
		return
	}
	aim, n := b.aim(), m.concurrency()
	spare := m.slowdown < 1+(aim-1)/2
	switch {
	case b.phase == climbing && n < 1.1*b.capacity && !m.above(aim): // the demand has not used the new slots
		b.begin(holding, float64(b.limit))
		return
	case b.phase == climbing && m.slowdown < min(aim*(1+m.noise/2), math.Sqrt(n/b.capacity)):
		b.learn(m, baselineSamples, now)
		b.capacity, b.vainClimbs = n/max(m.slowdown, 1), 0
		b.begin(climbing, max(2*b.capacity, n+1))
		return
	case b.phase == climbing: // each vain climb costs an origin that thrashes, so they become rarer
		b.vainClimbs++
		b.capacity = max(b.capacity, (b.capacity+m.useful())/2)
		b.rest = min(b.vainClimbs, 4)
	case spare && b.rest == 0:
		b.begin(climbing, max(1.5*n, n+1))
		return
	case spare:
		b.rest--
	}
	b.capacity = max(b.capacity+min(0.5, 0.025/m.noise)*(min(m.useful(), n)-b.capacity), b.floor)
	b.floor = max(b.floor, 0.75*b.capacity-1)
	b.begin(holding, aim*b.capacity)
}

// probeAgain measures the baselines anew, in a lasting overload.
func (b *bottleneck) probeAgain(now float64) {
	if b.schedule(now); b.backlog.isOverloaded(now) {
		b.probe(measure{reading: reading{count: 1, during: b.aim() * b.capacity}, slowdown: b.aim()}, 0.75*b.capacity)
		b.regular = true
	}
}

// schedule puts the next probe at a multiple of a power of two on the wall clock. Nodes
// that share an origin then probe together; one alone would measure the others' congestion.
func (b *bottleneck) schedule(now float64) {
	wanted := max(6, (40+200/b.capacity)*b.round.latency)
	if b.weight() < fewSamples {
		wanted /= 2
	}
	period := min(math.Exp2(math.Ceil(math.Log2(wanted))), longestProbePeriod)
	b.nextProbe = period * math.Ceil(now/period+0.25)
}
