package admit

import "math"

// longestPeriod is a power of two, in seconds.
const longestPeriod = 4096

// A probe lowers a limit for a round.
//
// Latency above the baseline has two causes, which look alike: runs wait for each other, or
// each has become slower. Only a lower concurrency tells them apart, so every large cut is a probe.
type probe struct {
	before measure // what it is compared with
	first  bool    // that was measured before the limit
	surge  bool    // the route became slow in a surge without losing throughput, so congestion is the likelier cause

	// A latency that does not fall may also be other nodes' or routes' congestion. So it becomes
	// the baseline only if that is the less likely cause, or if all of them probe together.
	mayRaise bool

	nextTick, nextRegular float64 // when it may next be repeated, and when it must
}

// suspect puts a route that seems congested under a limit, and begins a probe.
func (r *route) suspect(found reading, now float64) {
	if r.base == 0 { // it has only timed out
		r.base = found.latency() / 8
	}
	m := r.measure(found)
	surge := r.isSurging() && (found.failing() || r.beside.isInForce() || m.useful() > 0.8*r.usualRate*r.cost())
	r.limit = &limit{
		route: r, unlimited: found.concurrency(), gateWork: r.gate.work, busy: now,
		probe: probe{first: true, surge: surge, mayRaise: !surge || r.weight < 2*fewSamples},
	}
	r.gate.limits = append(r.gate.limits, r.limit)
	r.limit.probeAt(min(max(m.useful(), 0.3*m.concurrency()), float64(r.held)/2), m, now)
}

func (l *limit) probeAt(slots float64, before measure, now float64) {
	l.before, l.mayRaise = before, l.mayRaise && l.capacity == 0
	l.set(probing, slots, now)
}

// endProbe goes on down while the latency falls, unless it has reached the baseline. There it begins a climb.
func (l *limit) endProbe(m measure, now float64) {
	before, first, n := l.before, l.first, m.concurrency()
	kept := m.useful() / before.useful() // of the throughput
	fell := m.slowdown*(1+m.noise/2) < before.slowdown*math.Cbrt(n/before.concurrency()) && (l.proven || l.surge || kept > 0.58)
	if before.failing() {
		fell, kept = true, 1
	}
	// A route that has recovered by itself is quicker too, but only once, and then it is no longer slow.
	stillSlow := m.above(1.3)
	l.first, l.proven = false, l.proven || fell && (l.surge || kept > 0.75 && (stillSlow && l.weight > 0 || !first))
	othersAdd := l.surge && l.capacity == 0 && (m.above(1.1*before.slowdown) || l.beside.isInForce())
	goesOn := (fell || othersAdd) && l.slots > l.gate.least
	switch {
	case !l.proven && !fell && !othersAdd && (first || stillSlow): // it is slower, and not congested
		l.abandon(m, now)
	case goesOn && m.above(1.08):
		l.probeAt(min(max(0.9*m.useful(), n/2), n-1), m, now)
	case goesOn && (m.below(0.82) || l.capacity == 0 && l.weight < fewSamples): // the baseline may hold congestion
		l.relearn(m, now)
		l.probeAt(min(0.7*n, n-1), l.measure(m.reading), now)
	default:
		l.relearn(m, now)
		l.capacity = max(min(before.concurrency()*m.slowdown/before.slowdown, before.concurrency()), n)
		l.floor, l.mean = 0.75*l.capacity-1, l.aim()
		l.schedule(now)
		l.set(climbing, max(1.4*l.capacity, l.capacity+1), now)
	}
}

// relearn adds a probe's round to the baseline, or replaces that if they disagree.
func (l *limit) relearn(m measure, now float64) {
	if m.below(0.82) || m.above(1) && l.mayRaise {
		l.learn(m.reading, 0, now)
	} else if l.mayRaise || m.slowdown < 1.1 {
		l.learn(m.reading, baselineSamples, now)
	}
}

// probeAgain measures the baseline anew: regularly in a lasting overload, and sooner if the slowdown is far from the aim.
func (l *limit) probeAgain(now float64) {
	regular := now >= l.nextRegular && l.backlog.isOverloaded(now)
	if l.schedule(now); regular || l.mean < 0.85 || l.mean > 1.2*l.aim() && l.capacity == l.floor {
		n := l.aim() * l.capacity
		before := measure{reading: reading{count: 1, during: n}, slowdown: l.mean}
		l.probeAt(min(0.7*l.capacity, max(0.9*before.useful(), n/2)), before, now)
		l.mayRaise = (regular || l.mean > 2.2) && !l.isOutranked()
	}
}

func (l *limit) schedule(now float64) {
	l.nextTick = tick(max(0.5, 6*l.cost()), now)
	if now >= l.nextRegular {
		wanted := max(6, 24/l.capacity, (60+200/l.capacity)*l.cost())
		if l.weight < fewSamples {
			wanted /= 2
		}
		l.nextRegular = tick(wanted, now+wanted/4)
	}
}

// tick returns the next time on the wall clock that is a multiple of a power of two,
// of at least period. Routes and nodes that share an origin then probe together.
func tick(period, now float64) float64 {
	period = min(math.Exp2(math.Ceil(math.Log2(period))), longestPeriod)
	return period * (math.Floor(now/period) + 1)
}
