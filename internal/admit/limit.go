package admit

import (
	"math"
	"slices"
)

// A phase is what a round is to find out.
type phase uint8

const (
	probing  phase = iota // the limit goes down until the latency stops falling, which gives the baseline
	climbing              // it goes up until the latency rises, which gives the capacity
	holding               // it stays a little above the capacity
)

// A limit bounds the runs of a route that seems congested. It moves once in a round of samples.
type limit struct {
	*route
	slots     int
	phase     phase
	capacity  float64 // the runs that the origin works on at once; 0 until the first probe has ended
	floor     float64 // the capacity falls no lower without a probe
	unlimited float64 // the concurrency before the limit
	proven    bool    // the route's runs are known to wait for each other, so refusing helps

	round      reading
	roundBegan float64
	mean       float64 // the slowdown of the last few rounds that held
	busy       float64 // when requests last had to wait
	others     float64 // the share of the gate's work that other routes have lately had
	gateWork   float64 // the gate's work when that was last updated

	costlyClimbs int // the recent climbs that lost throughput
	rest         int // the rounds that must call for a climb before the next
	probe
}

func (l *limit) isInForce() bool { return l != nil && l.limit == l }

func (r *route) isProven() bool { return r.limit != nil && r.limit.proven }

// lift lets a route go back to its allowance, and not be suspected again before a time.
func (r *route) lift(until float64) {
	r.gate.limits = slices.DeleteFunc(r.gate.limits, func(l *limit) bool { return l == r.limit })
	r.limit, r.suspicion = nil, suspicion{latest: r.latest}
	r.restart(until)
}

// set begins a round. One that only moves a held limit a little also uses the runs that have begun already.
func (l *limit) set(p phase, slots, now float64) {
	if p != holding || l.phase != holding {
		l.restart(now)
	}
	l.phase, l.slots, l.round = p, max(int(slots+0.4), l.gate.least), reading{}
}

// A measure is what a round found.
type measure struct {
	reading
	slowdown float64
	noise    float64 // the standard error of the slowdown, as a share of it
}

func (r *route) measure(found reading) measure {
	return measure{found, r.slowdown(found.latency()), spread / math.Sqrt(found.count)}
}

// useful is the concurrency that would give the same throughput if no run waited inside the origin: Little's law.
func (m measure) useful() float64 { return m.concurrency() / m.slowdown }

// These hold only beyond two standard errors.
func (m measure) above(slowdown float64) bool { return m.slowdown > slowdown*(1+2*m.noise) }
func (m measure) below(slowdown float64) bool { return m.slowdown*(1+2*m.noise) < slowdown }

// add takes a batch whose runs began between two times. A round on a quick origin has 50 samples. On a slow
// or small one it has fewer, the longer it takes. A climb ends as soon as it has clearly passed the capacity.
func (l *limit) add(found reading, from, until, now float64) {
	if l.round.count == 0 {
		l.roundBegan = from
	}
	l.round.add(found)
	l.others += (max(1-found.count*l.cost()/max(l.gate.work-l.gateWork, instant), 0) - l.others) / 8
	l.gateWork = l.gate.work
	m, span := l.measure(l.round), until-l.roundBegan
	latencies := span / l.cost()
	if m.count >= 50 && latencies >= 0.5 && span >= 0.05 || m.count*latencies >= 30 && span >= 0.2 ||
		l.phase == climbing && m.above(1.3) && m.concurrency() > l.capacity {
		l.endRound(m, now)
	}
}

func (l *limit) endRound(m measure, now float64) {
	slots, bound, hopeless := float64(l.slots), m.waited > m.count/2, m.failures > 0.75*m.count
	if bound {
		l.busy = now
	}
	stillFailing := l.phase == probing && l.before.failing() && m.failures >= m.count/10
	switch {
	case l.phase != holding && m.concurrency() > 1.3*slots+1: // waiters were let in over the limit
		if l.set(l.phase, slots, now); !l.proven {
			l.abandon(m, now)
		}
	case l.slots > l.gate.least && (hopeless || stillFailing || m.failing() && m.slowdown > 1.5): // time-outs hide how slow it is
		l.probeAt(min(m.concurrency(), slots)/4, m, now)
	case hopeless: // under any load
		l.usualRate, l.seen = max(l.usualRate, l.arrivals.rate()), max(l.seen, fewSamples)
		l.lift(tick(2+3*m.latency(), now))
	case l.phase != climbing && m.above(3) && !l.throughout: // a mix of quick requests and slow ones
		l.abandon(m, now)
	case l.phase == probing:
		l.endProbe(m, now)
	case l.phase == holding && !bound: // after an overload the limit is kept for a while, in case that returns
		if l.set(holding, slots, now); m.above(1.5) || l.backlog.until == 0 || now-l.busy > 30+150*l.cost() {
			l.lift(now)
		}
	default:
		l.follow(m, now)
	}
}

// abandon lifts a limit that has not helped. The route is slower, and not congested.
func (l *limit) abandon(m measure, now float64) {
	if l.isSurging() || l.weight < fewSamples && m.slowdown < 3 { // or it would be suspected again at once
		l.learn(m.reading, 0, now)
	}
	l.allow(l.unlimited)
	l.lift(tick(3*m.latency(), now))
}

// aim is the slowdown to hold. Its margin keeps the origin busy though the baseline is uncertain and other routes' runs come
// and go. A small limit's is larger, as is a higher priority's, so that these gain on others that share the origin.
func (l *limit) aim() float64 {
	aim := 1.02 + 1.5*spread/math.Sqrt(max(l.weight, 16)) + 0.25/math.Sqrt(l.capacity+3) + 0.3*l.others
	if slices.ContainsFunc(l.gate.limits, func(other *limit) bool { return other.priority < l.priority && other.waiting > 0 }) {
		aim += 0.5
	}
	return aim
}

// follow raises the limit while the origin is not slowed, and otherwise keeps it near the capacity.
func (l *limit) follow(m measure, now float64) {
	aim, n := l.aim(), m.concurrency()
	switch spare := m.slowdown < (1+aim)/2 || !l.proven; {
	case l.phase == climbing && n < 1.1*l.capacity && !m.above(aim): // the demand has not used the new slots
		l.set(holding, float64(l.slots), now)
		return
	case l.phase == climbing && m.slowdown < min(aim*(1+m.noise/2), math.Sqrt(n/l.capacity)):
		l.learn(m.reading, baselineSamples, now)
		l.capacity, l.costlyClimbs = n/max(m.slowdown, 1), 0
		l.set(climbing, max(1.8*l.capacity, n+1), now)
		return
	case l.phase == climbing: // an origin that thrashes loses by each such climb, so they become rarer
		if l.costlyClimbs++; m.useful() > 0.95*l.capacity {
			l.costlyClimbs = max(l.costlyClimbs-2, 0)
		}
		l.proven, l.rest = l.proven || m.above(1.05), min(2*l.costlyClimbs, 8)
		l.capacity = max(l.capacity, (l.capacity+m.useful())/2)
	case spare && l.rest == 0:
		l.set(climbing, max(1.35*n, n+1), now)
		return
	case spare:
		l.rest--
	}
	gain := min(0.03/m.noise, 0.7)
	if l.phase == holding {
		l.mean += gain * (m.slowdown - l.mean)
	}
	l.capacity = max(l.capacity+gain*(min(m.useful(), n)-l.capacity), l.floor)
	l.floor = max(l.floor, 0.75*l.capacity-1)
	l.set(holding, max(aim*l.capacity-0.25, l.capacity+0.3), now)
}
