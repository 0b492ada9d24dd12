package admit

import (
	"cmp"
	"math"
	"math/bits"
	"time"
)

// A phase is what the controller is finding out.
//
// Latency above the baseline has two causes, which look alike: runs wait for each other
// (congestion), or each has become slower. Only fewer runs tell them apart. A congested
// origin then does as much work as before, and a slower one does less. So every cut is
// also a test, and one that loses work is undone, and its latency becomes the baseline.
//
//	open → doubting → halving → open              the origin is slower, and not full
//	open → (doubting → halving →) cutting         it is congested
//	cutting → holding ⇄ climbing, probing         it is kept at its capacity
//	holding → open                                the demand has fallen
type phase uint8

const (
	open     phase = iota // the limit is well above the use
	doubting              // one round was slow, but may have straddled a change
	halving               // a test with half the runs, after a second slow round
	cutting               // the limit has been cut to what was useful
	climbing              // it has been raised, to see if the origin does more
	holding               // it follows the capacity
	probing               // a test below the capacity, to measure the baselines again
)

// floorSlowdown is more than nodes cause each other while each keeps a slot or two too many.
const floorSlowdown = 2.5

// target is the limit for an origin that can do so many runs at once. The excess keeps
// it busy, and slows it enough that the slowdown's absence shows a rise in capacity.
func target(useful float64) float64 { return 1.1*useful + 0.35*math.Sqrt(useful) + 0.5 }

// headroom is the open limit for an origin that carries so many runs.
func headroom(carried float64) float64 { return 1.6*carried + 2*math.Sqrt(carried) + 8 }

// allowed is the slowdown that a limit of target causes.
func (r reading) allowed() float64 { return min(target(r.useful())/r.useful(), 2) }

// advance acts on a round.
func (c *controller) advance(r reading, now time.Duration, waiting bool) {
	// Slowness without more requests is not that overload returning, and needs the same tests as ever.
	if c.calm && r.above(1.2) && r.perSecond < 2.5*c.usual.perSecond {
		c.phase = doubting
	}
	atFloor := r.used < c.least+0.5
	switch {
	case r.failing && !atFloor && (r.slowdown > 0 || r.used >= 10): // time-outs hide how slow the origin is
		r.slowdown = max(r.slowdown, 4)
		c.cut(r, 0)
	case r.slowdown == 0:
		c.carried = cmp.Or(c.carried, r.used)
	case c.phase <= doubting:
		c.watch(r, waiting)
	case atFloor && c.bound && c.phase != probing && r.above(floorSlowdown): // no cut is left to try
		c.undoCut(r)
	case c.phase == halving:
		c.endHalving(r)
	case c.followFall(r):
		c.stopFall(r)
	case c.phase == cutting:
		c.endCut(r, now)
	case c.phase == climbing:
		c.endClimb(r, now)
	case c.phase == probing:
		c.endProbe(r)
	default:
		c.hold(r, now)
	}
}

// watch cuts at once if more requests explain a slowdown, and otherwise tests first.
func (c *controller) watch(r reading, waiting bool) {
	surge := r.useful() > 1.3*c.carried || r.perSecond > 1.4*c.usual.perSecond
	slowBefore := c.phase == doubting && c.last.perSecond < 1.25*c.usual.perSecond // so the surge does not explain all of it
	switch {
	case waiting && surge && r.above(1.12) && !slowBefore:
		c.cut(r, 0)
	case !r.above(max(r.allowed(), 1.5)):
		c.relax(r)
	case !c.bound && max(r.used, r.usedAtEnd) < 1.25*max(c.carried, c.calmUse, 1): // no more runs than before, so they are not the cause
		c.rebase(r)
		c.phase, c.verified = open, false
	case waiting && r.above(max(c.stretch(), 10)): // too slow to leave for a test
		c.cut(r, r.useful())
	case c.phase == open:
		room := headroom(c.carried)
		if !surge { // an origin that is only slower needs the slots that it has
			room = max(room, min(r.usedAtEnd, c.stretch()*c.carried+8))
		}
		c.phase = doubting
		c.setLimit(min(c.limit, room))
	case waiting || r.used >= 10: // with fewer, a test would be noisy, and they do no harm
		c.test(halving, r.used/2)
	case !surge && c.round.isSlowAlone(r): // chance has made that test
		c.rebase(r)
		c.phase, c.verified, c.carried, c.calmUse = open, false, r.used, r.used
		c.setLimit(max(c.limit, headroom(c.carried)))
	}
}

// relax learns from an origin that keeps up, and leaves it room.
func (c *controller) relax(r reading) {
	c.phase = open
	if r.below(0.7) {
		c.rebase(r)
	} else if r.slowdown < 1.1*(1+2*math.Hypot(r.noise, r.baselineNoise)) {
		refine(c.round.samples, memory)
		c.calmUse = r.used
		c.verified = c.verified || !c.bound && r.weight > 100
	}
	c.carried = max(r.used/max(r.slowdown, 1), 0.9*c.carried)
	c.proven = max(c.proven, c.carried)
	// Unused slots are given up only as far as the origin would be slow to clear them
	// in a flood. Runs that never overlap say nothing of that.
	kept := c.limit
	if !c.bound && r.used > 1 {
		kept = max(0.7*c.limit, min(initialLimit, harmlessBacklog.Seconds()*max(c.carried, 1)/c.latency))
	}
	c.setLimit(max(headroom(c.carried), 1.5*c.proven, kept))
	if !c.bound {
		c.usual.learn(r.perSecond)
	}
}

func (c *controller) test(p phase, slots float64) {
	c.phase, c.testSlots = p, min(max(math.Round(slots), c.least), c.limit)
}

// endHalving draws the line midway between as much work as before, and half as much.
func (c *controller) endHalving(r reading) {
	before := c.last
	if r.useful() > math.Sqrt(r.used/before.used)*before.useful() || r.above(1.5*before.slowdown) {
		c.cut(r, max(r.useful(), 0.9*before.useful()))
		return
	}
	c.rebase(r)
	c.phase, c.verified = open, false
	c.carried = min(max(c.usual.perSecond*r.latency, before.used), 2*before.used) // the limit may have held it back
	c.setLimit(headroom(c.carried))
}

// cut lowers the limit to what r found useful. best is the work to compare the next round's with.
func (c *controller) cut(r reading, best float64) {
	c.phase, c.best = cutting, best
	c.carried, c.proven = r.useful(), r.useful()
	c.setLimit(min(c.limit, target(r.useful())))
}

func (c *controller) endCut(r reading, now time.Duration) {
	switch cured := !r.above(r.allowed()); {
	case cured && (c.verified || !c.bound): // with slots to spare, a probe would only make a queue
		c.phase, c.carried = holding, r.useful()
		c.scheduleProbe(now)
		c.hold(r, now)
	case cured:
		c.carried = r.used / max(r.slowdown, 1)
		c.probe()
	case r.useful() < 0.75*c.best && !r.slowerThan(c.last):
		c.undoCut(r)
	case r.slowerThan(c.last): // the origin is still changing, so earlier rounds say nothing
		c.cut(r, r.useful())
	default:
		c.cut(r, max(c.best, r.useful()))
	}
}

// undoCut takes r's latency for the origin's own, and gives it the slots for its best work at that latency.
func (c *controller) undoCut(r reading) {
	c.rebase(r)
	c.carried, c.verified = max(c.best*r.slowdown, r.used), false
	c.best = 0
	c.climb(c.carried, 1.2)
}

// followFall reports that small cuts have added up to a fifth of the work, and have not lowered
// latency. Baselines that are a little too low would lead on down to the least limit in that way.
func (c *controller) followFall(r reading) (inVain bool) {
	from := c.fellFrom
	switch {
	case c.phase != holding && c.phase != cutting || !c.bound || !r.above(1):
		c.fellFrom = reading{}
	case from.used < 4 || from.used < 16 && !c.drifting, // few slots move that much by chance, as nodes trade them
		r.used >= from.used, r.slowdown > 1.4*from.slowdown, r.slowdown < 0.8*from.slowdown:
		c.fellFrom = r
	default:
		small := c.drifting || !r.above(1.15*r.allowed()) // endCut judges a large cut
		return small && r.used < 0.8*from.used && r.useful() < 0.8*from.useful()
	}
	return false
}

// stopFall takes such cuts back. Other nodes may have taken up what this one left, so
// it raises the baselines only if a probe, which they all share, has found them too low.
func (c *controller) stopFall(r reading) {
	from := c.fellFrom
	if c.drifting {
		c.best, c.fellFrom = from.useful(), reading{}
		c.undoCut(r)
		return
	}
	c.phase, c.carried = holding, from.used/from.allowed()
	c.setLimit(from.used + 0.5)
}

func (c *controller) climb(from, factor float64) {
	c.phase, c.climbedFrom = climbing, from
	c.setLimit(max(c.limit, factor*from, math.Round(from)+1))
}

// endClimb doubles the limit for as long as latency rises by far less than the runs do.
func (c *controller) endClimb(r reading, now time.Duration) {
	c.phase = holding
	c.scheduleProbe(now)
	before := c.climbedFrom / c.carried // the slowdown
	switch {
	case !c.bound:
		c.hold(r, now)
	case r.slowdown < before*max(math.Pow(r.used/c.climbedFrom, 0.35), 1.05)*(1+r.baselineNoise/2):
		if r.weight < 60 || before > 1 || r.below(0.8) { // the baselines were unsure, or wrong
			refine(c.round.samples, shortMemory)
		}
		c.carried, c.vainClimbs = r.used, 0
		c.climb(r.used, 2)
	default: // each vain climb costs an origin that thrashes, so they become rarer
		c.rest = min(c.vainClimbs, 3)
		c.vainClimbs++
		c.carried = max(c.carried, r.useful())
		c.setLimit(target(c.carried))
	}
}

// hold keeps the limit near the capacity. It goes on for a while after the demand has fallen, in case that returns.
func (c *controller) hold(r reading, now time.Duration) {
	c.best = 0
	if r.below(0.8) {
		c.rebase(r)
		r.slowdown, c.verified = 1, c.verified && !c.bound
	}
	switch spare := r.slowdown < 1+(r.allowed()-1)/3; {
	case !c.bound:
		c.usual.learn(r.perSecond)
		if !r.above(1) {
			refine(c.round.samples, memory)
		}
		if r.above(r.allowed()) || now-c.lastBound > seconds(15+60*c.typical) {
			c.phase = open
		}
	case r.above(r.allowed()):
		c.cut(r, 0)
	case spare && c.rest > 0:
		c.rest--
	case spare:
		c.carried = r.used
		c.climb(r.used, 1.35)
	default:
		c.carried += min(0.6, 0.05/r.noise) * (r.useful() - c.carried)
		c.setLimit(target(c.carried))
	}
}

// scheduleProbe picks a multiple of a power of two on the wall clock. Nodes that share
// an origin then probe together; one alone would measure the others' congestion.
func (c *controller) scheduleProbe(now time.Duration) {
	latency := max(c.quickest, c.typical/4) // baselines that hold congestion must not put off their own cure
	wanted := seconds(max(6, (50+200/max(c.carried, 2))*latency))
	if !c.verified {
		wanted /= 8
	}
	period := time.Duration(1) << bits.Len64(uint64(wanted))
	c.nextProbe = (now + period/4).Truncate(period) + period
}

func (c *controller) probe() {
	if c.verified {
		c.test(probing, 0.75*c.carried)
	} else {
		c.test(probing, 0.55*c.carried)
	}
}

// endProbe goes on down while latency falls. Then it climbs once, if the baselines may have been too low.
func (c *controller) endProbe(r reading) {
	if c.verified {
		c.drifting = r.above(1.1)
	}
	switch {
	case r.above(2) && c.testSlots > c.least:
		c.cut(r, 0)
	case r.below(0.92) && c.testSlots > c.least:
		c.rebase(r)
		c.carried, c.verified = r.used, false
		c.setLimit(target(r.used))
		c.probe()
	case r.above(1.1) || !c.verified:
		refine(c.round.samples, shortMemory)
		c.carried, c.verified = min(c.carried*r.slowdown, c.limit), true
		c.climb(c.carried, 1.35)
	case r.weight < 100:
		refine(c.round.samples, memory/2)
		c.climb(math.Floor(c.limit), 1.3)
	default:
		refine(c.round.samples, memory/2)
		c.phase = holding
	}
}

// rebase makes r's latencies the baselines.
func (c *controller) rebase(r reading) {
	c.baselines.rebase(c.round.samples, r.slowdown)
	c.typical, c.latency = r.typical*r.slowdown, r.latency
}
