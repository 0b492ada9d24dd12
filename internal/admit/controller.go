package admit

import (
	"math"
	"math/bits"
	"time"
)

const (
	initialLimit = 100
	tolerance    = 1.12
	roundGap     = 10 * time.Millisecond
)

var Trace func(format string, args ...any)

type mode uint8

const (
	open mode = iota
	suspicious
	tight
	probing
)

type controller struct {
	least, most float64
	limit       float64
	mode        mode
	baselines   baselines
	round       round
	nextRound   time.Duration
	last        reading
	spread      float64
	heft        float64
	latency     float64
	lastFinish  time.Duration
	finishGap   float64

	bound     bool
	lastBound time.Duration
	anchor    reading
	carried   float64
	proven    float64
	growth    float64

	probe     float64
	verified  bool
	nextProbe time.Duration
}

func newController(least, most int) *controller {
	c := &controller{least: float64(least), most: float64(most), spread: 0.25}
	c.baselines = baselines{routes: map[Route]*baseline{}, tenants: map[classKey]*baseline{}}
	c.round.reset()
	c.setLimit(initialLimit)
	return c
}

func (c *controller) setLimit(limit float64) { c.limit = min(max(limit, c.least), c.most) }

func (c *controller) slots() int {
	if c.mode == probing && !c.round.full {
		return int(c.probe)
	}
	return int(c.limit)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (c *controller) pace() pace {
	if c.latency == 0 {
		return pace{}
	}
	slots := c.limit
	if c.mode != open {
		slots = min(slots, max(c.carried, 1))
	}
	return pace{latency: max(seconds(c.heft), 1), gap: max(seconds(c.latency/slots), 1)}
}

func (c *controller) turnedAway(now time.Duration) { c.bound, c.lastBound = true, now }

func (c *controller) started(route Route, tenant tenantID, now time.Duration, used int) sampleID {
	if c.mode == tight && now >= c.nextProbe {
		due := now-c.lastBound < c.pace().grace() && now-c.nextProbe < c.pace().grace()
		c.scheduleProbe(now)
		if due {
			c.startProbe(0.75 * c.carried)
			c.round.reset()
			return sampleID{}
		}
	}
	if c.round.full || now < c.nextRound {
		return sampleID{}
	}
	p := plan{64, 8}
	switch {
	case c.latency == 0:
		p = plan{16, 2}
	case c.mode == tight && c.anchor.used == 0 && c.growth < 2:
		p = plan{100, 20}
	case c.mode == probing:
		p = plan{100, max(6, 0.25/c.heft)}
	}
	return c.round.add(c.baselines.of(route, tenant), now, used, c.heft, p)
}

func (c *controller) startProbe(slots float64) {
	c.mode, c.probe = probing, min(max(math.Round(slots), c.least), c.limit)
}

func (c *controller) scheduleProbe(now time.Duration) {
	wanted := max(4*time.Second, seconds(40*c.heft))
	if !c.verified {
		wanted /= 8
	}
	period := time.Duration(1) << bits.Len64(uint64(wanted))
	c.nextProbe = now.Truncate(period) + period
}

func (c *controller) finished(id sampleID, took time.Duration, failed bool, now time.Duration, used int, waiting bool) {
	c.round.finish(id, took, failed)
	c.finishGap += (min((now-c.lastFinish).Seconds(), took.Seconds()) - c.finishGap) / 12
	c.lastFinish = now
	if c.mode == open && waiting && !failed && (c.latency == 0 || took.Seconds() <= c.latency) {
		c.setLimit(c.limit + 2)
	}
	if !c.round.complete(now) {
		return
	}
	r := c.round.read(now, c.spread)
	if Trace != nil {
		Trace("%7.2f n=%3d used=%6.1f slow=%5.2f±%.2f lat=%.4f fail=%v | limit=%.1f mode=%v bound=%v now=%d", now.Seconds(), len(c.round.samples), r.used, r.slowdown, r.noise, r.latency, r.failing, c.limit, c.mode, c.bound, used)
	}
	c.heft = max(r.heft, 0.7*c.heft)
	c.latency = r.latency / max(r.slowdown, 1)
	if r.slowdown > 0 {
		c.spread += (r.spread - c.spread) / 8
		c.adjust(r, now, float64(used))
	}
	meet(c.round.samples, min(max(r.slowdown, 1), 1.3))
	c.last = r
	c.baselines.prune()
	c.round.reset()
	c.bound, c.nextRound = waiting, now+roundGap
}

func target(useful float64) float64 { return tolerance*useful + 0.35*math.Sqrt(useful) + 0.5 }

func (r reading) allowed() float64     { return target(r.useful()) / r.useful() }
func (r reading) above(x float64) bool { return r.slowdown > x*(1+2*r.noise) }
func (r reading) below(x float64) bool { return r.slowdown*(1+2*r.noise) < x }
func (r reading) near(o reading) bool {
	return math.Abs(math.Log(r.slowdown/o.slowdown)) < 0.05+2*math.Hypot(r.noise, o.noise)
}

func (c *controller) adjust(r reading, now time.Duration, used float64) {
	switch c.mode {
	case open, suspicious:
		switch {
		case !r.above(max(min(r.allowed(), 2), 1.5)):
			c.relax(r)
		case r.failing:
			c.tighten(r, now)
		case c.mode == open:
			c.suspect(r, now, used)
		default:
			c.decide(r, now, used)
		}
	case tight:
		if r.above(min(r.allowed(), 2)) {
			c.cut(r, now)
		} else {
			c.follow(r, now)
		}
	case probing:
		c.endProbe(r, now)
	}
}

func (c *controller) relax(r reading) {
	c.mode = open
	if r.below(0.7) {
		c.rebase(r, 1)
	} else if !r.above(1.1) {
		refine(c.round.samples, memory)
	}
	c.carried = r.used / max(r.slowdown, 1)
	c.proven = max(c.proven, c.carried)
	c.reopen()
}

func (c *controller) reopen() {
	headroom := 3 + min(0.2/c.heft, 20)
	goal := max(headroom*c.carried+8, 1.5*c.proven)
	if goal > c.limit || !c.bound {
		c.setLimit(max(goal, 0.9*c.limit))
	}
}

func (c *controller) suspect(r reading, now time.Duration, used float64) {
	piling := used*c.finishGap > 2*r.latency
	if c.bound && (piling || r.useful() > 0.9*c.carried) {
		c.tighten(r, now)
		return
	}
	c.mode, c.anchor = suspicious, r
	c.setLimit(max(used, r.used)*1.6 + 8)
}

func (c *controller) decide(r reading, now time.Duration, used float64) {
	a := c.anchor
	moved := math.Log(r.used / a.used)
	slope := math.Log(r.slowdown/a.slowdown) / moved
	conclusive := math.Abs(moved) > max(0.3, 2*math.Hypot(r.noise, a.noise))
	switch {
	case conclusive && slope < 0.4, r.used < c.least+0.5:
		c.rebase(r, 1)
		c.mode, c.carried = open, max(r.used, a.used)
		c.setLimit(3*c.carried + 8)
	case c.bound && used > 1.2*a.used && conclusive, conclusive && moved < 0:
		c.tighten(r, now)
	case used > 1.3*r.used:
		c.anchor = r
	default:
		if r.used > a.used {
			c.anchor = r
		}
		c.setLimit(0.6 * min(r.used, c.limit))
	}
}

func (c *controller) tighten(r reading, now time.Duration) {
	c.mode, c.lastBound, c.anchor, c.growth = tight, now, r, 0
	c.carried, c.proven = r.useful(), r.useful()
	c.setLimit(min(c.limit, target(r.useful())))
	c.scheduleProbe(now)
}

func (c *controller) cut(r reading, now time.Duration) {
	a := c.anchor
	atFloor := r.used < c.least+0.5
	switch {
	case a.used == 0, r.failing && !atFloor, r.slowdown > a.slowdown && !r.near(a):
		c.tighten(r, now)
	case r.useful() > 0.7*a.useful() && !atFloor:
		c.tighten(r, now)
		c.anchor = a
	case r.near(c.last):
		goal := a.useful() * r.slowdown
		to := target(goal) / goal
		if r.near(a) && r.slowdown > 2.5 {
			to = 1
		}
		c.rebase(r, min(to, r.slowdown))
		c.anchor, c.verified = reading{}, false
		c.carried = goal / to
		c.setLimit(goal)
		c.scheduleProbe(now)
	}
}

func (c *controller) follow(r reading, now time.Duration) {
	c.anchor = reading{}
	if r.below(0.8) {
		c.rebase(r, 1)
		r.slowdown = 1
	}
	if !c.bound {
		c.growth = 0
		if !r.above(1) {
			refine(c.round.samples, memory)
		}
		if now-c.lastBound > 5*time.Second+seconds(20*c.heft) {
			c.mode = open
		}
		return
	}
	goal, gain := target(r.useful()), min(1, 0.05/r.noise)
	c.carried += gain * (r.useful() - c.carried)
	if r.slowdown < 1+(r.allowed()-1)/3 {
		c.growth++
	} else {
		c.growth = 0
	}
	if c.growth > 2 {
		goal, gain = goal*math.Pow(1.25, min(c.growth-2, 3)), 1
	}
	if goal > c.limit || r.slowdown > r.allowed() {
		c.setLimit(c.limit + gain*(goal-c.limit))
	}
}

func (c *controller) endProbe(r reading, now time.Duration) {
	c.mode = tight
	switch {
	case r.failing:
		c.tighten(r, now)
		return
	case r.below(0.92) && c.probe > c.least:
		c.rebase(r, 1)
		c.carried = r.used
		c.setLimit(target(r.used))
		c.startProbe(0.6 * r.used)
		return
	case r.above(2):
		c.cut(r, now)
		return
	case r.above(1.1) || r.below(0.92) || !c.verified:
		c.rebase(r, 1)
	default:
		refine(c.round.samples, 200)
	}
	c.verified, c.anchor = true, reading{}
	c.scheduleProbe(now)
}

func (c *controller) rebase(r reading, to float64) {
	if Trace != nil {
		Trace("rebase %.2f to %.2f", r.slowdown, to)
	}
	c.baselines.rebase(c.round.samples, r.slowdown, to)
	c.heft = r.heft * r.slowdown / to
	c.latency = r.latency / to
}
