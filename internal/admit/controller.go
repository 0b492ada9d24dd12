package admit

import (
	"cmp"
	"time"
)

const (
	initialLimit = 100
	// harmlessBacklog is how much work an open limit may let into the origin at once.
	harmlessBacklog = 300 * time.Millisecond
	// roundGap is a pause between rounds, so that on a quick origin most runs are in none.
	roundGap = 10 * time.Millisecond
)

// A controller keeps the limit. It hears of each run here, and changes phase at the
// end of each round, in phases.go. The gate's lock guards it.
type controller struct {
	least, most float64
	limit       float64
	phase       phase
	testSlots   float64 // in place of the limit, while halving or probing

	baselines baselines
	round     round
	lastRound time.Duration // when the last one ended
	last      reading       // and what it found
	asked     int           // requests since then

	// What the rounds have shown of the origin while it is not congested:
	latency  float64 // the mean, in seconds; 0 until it is known
	typical  float64 // as in a reading
	spread   float64 // as in a reading
	carried  float64 // the useful runs; the capacity, once that is found
	proven   float64 // the most that it has carried since the last cut
	calmUse  float64 // the runs at work, when they were last not slowed
	quickest float64 // the least that typical has been
	usual    demand

	bound      bool          // a request has found no slot during this round
	lastBound  time.Duration // when one last did
	lastActive time.Duration // when a run last began or ended

	best        float64 // the most useful runs seen before the present cut; 0 if unknown
	climbedFrom float64 // the runs at work before the present climb
	fellFrom    reading // the round at which the limit last began to fall
	vainClimbs  int     // in a row
	rest        int     // the rounds that must call for a climb before the next is tried
	calm        bool    // the demand is far below the limit, which is only held in case an overload returns
	verified    bool    // the baselines are known to hold no congestion
	drifting    bool    // the last regular probe found the origin slower than its baselines
	nextProbe   time.Duration
}

// A demand is the usual rate of requests, and a token bucket that admits half as much again.
type demand struct {
	perSecond float64
	tokens    float64
	refilled  time.Duration
}

func (d *demand) learn(perSecond float64) {
	if d.perSecond == 0 {
		d.perSecond = perSecond
	}
	d.perSecond += (perSecond - d.perSecond) / 4
}

// take spends n tokens, and reports whether there was one.
func (d *demand) take(n float64, now time.Duration) bool {
	tokens := min(d.tokens+1.5*d.perSecond*(now-d.refilled).Seconds(), 8)
	d.tokens, d.refilled = max(tokens-n, 0), now
	return tokens >= 1
}

func newController(least, most int) *controller {
	c := &controller{least: float64(least), most: float64(most), spread: 0.25}
	c.baselines = baselines{routes: map[Route]*baseline{}, tenants: map[classKey]*baseline{}}
	c.round.reset()
	c.setLimit(initialLimit)
	return c
}

func (c *controller) setLimit(limit float64) { c.limit = min(max(limit, c.least), c.most) }

// slots is how many runs may work now. A test lasts until most of its samples have
// finished, since on an origin that shares its time, later runs slow earlier ones.
func (c *controller) slots() int {
	if (c.phase == halving || c.phase == probing) && (!c.round.full || c.round.pending > 0.3*c.round.total) {
		return int(c.testSlots)
	}
	return int(c.limit)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (c *controller) pace() pace {
	if c.latency == 0 {
		return pace{}
	}
	slots := c.limit
	if c.phase != open {
		slots = min(slots, max(c.carried, 1))
	}
	typical, unsure := c.typical, c.phase == doubting || c.phase == halving
	if unsure { // the origin may be slower for good
		typical *= min(max(c.last.slowdown, 1), 2)
	}
	return pace{latency: max(seconds(typical), 1), slots: slots, gap: max(seconds(c.latency/slots), 1), unsure: unsure, neverCalm: c.usual.perSecond == 0}
}

// stretch is how many times slower the origin may become before any request has to wait.
func (c *controller) stretch() float64 { return 4 + 0.2/c.typical }

// full hears that a request has found every slot in use, and may add one.
func (c *controller) full(now time.Duration, used, waiting int) {
	// An origin that has only become slower needs more slots for the same requests.
	if (c.phase <= doubting || c.calm) && waiting < 8 && c.usual.take(0, now) && c.limit < c.stretch()*c.carried+8 {
		c.setLimit(max(c.limit, float64(used+1)))
		return
	}
	// If runs that hang held every slot, no round would ever end.
	if now-c.lastActive > time.Second+seconds(20*max(c.typical, c.last.latency)) {
		c.setLimit(max(c.limit, float64(used+1)))
		c.testSlots = c.limit
	}
	c.bound, c.lastBound = true, now
}

// started hears that a run has begun, as one of used.
func (c *controller) started(route Route, tenant tenantID, now time.Duration, used int) sampleID {
	c.usual.take(1, now)
	c.lastActive = now
	if now >= c.nextProbe && c.mayProbe() {
		grace := c.pace().grace()
		due := now-c.lastBound < grace && now-c.nextProbe < grace
		c.scheduleProbe(now)
		if due {
			c.probe()
			c.round.reset()
			return sampleID{}
		}
	}
	if c.round.full || now < c.lastRound+roundGap && c.latency > 0 {
		return sampleID{}
	}
	return c.round.add(c.baselines.of(route, tenant), now, used, c.typical, c.plan(used))
}

// mayProbe reports that the limit is near the capacity. A small cut or climb then gives
// way to a probe, since a node that missed one would spoil it for the others.
func (c *controller) mayProbe() bool {
	moving := c.phase == cutting || c.phase == climbing
	return c.phase == holding || moving && !c.last.above(floorSlowdown) && (c.verified || c.limit < c.least+1)
}

// plan gives short rounds where the limit must move soon, and long ones where they set a baseline.
func (c *controller) plan(used int) plan {
	switch {
	case c.latency == 0:
		return plan{samples: 16, few: fewSamples, latencies: 2}
	case c.phase == open && float64(used) > headroom(c.carried):
		return plan{samples: 20, few: fewSamples, latencies: 1}
	case (c.phase == open || c.calm) && c.bound:
		return plan{samples: 32, few: fewSamples, latencies: 2}
	case c.phase == open:
		return plan{samples: 64, few: fewSamples, latencies: 8}
	case c.phase == climbing:
		return plan{samples: 48, few: 12, latencies: 5}
	case c.phase == probing:
		return plan{samples: 100, few: 16, latencies: max(6, 0.3/c.typical)}
	}
	return plan{samples: 64, few: 16, latencies: max(10, 0.5/c.typical)}
}

// An ending is how a run went.
type ending struct {
	sample                 sampleID
	took                   time.Duration
	failed                 bool
	usedAtStart, usedAtEnd int // counting itself
}

// finished hears that a run has ended, and whether any request waits.
func (c *controller) finished(e ending, now time.Duration, waiting bool) {
	c.round.finish(e)
	c.lastActive = now
	// A quick run speaks for the company that it began in, and sooner than a round can.
	if quick := c.latency == 0 || e.took.Seconds() <= 1.05*c.latency; c.phase == open && waiting && quick && !e.failed {
		c.setLimit(max(c.limit, min(c.limit+3, 1.8*float64(e.usedAtStart))))
	}
	if !c.round.complete(now) {
		return
	}
	if c.round.dropLent() {
		c.endRound(now, e.usedAtEnd, waiting)
	}
	c.round.reset()
}

func (c *controller) endRound(now time.Duration, used int, waiting bool) {
	r := c.round.read(now, c.spread, c.bound)
	r.usedAtEnd = float64(used)
	r.perSecond = float64(c.asked) / max((now-c.lastRound).Seconds(), instant)
	c.typical = max(r.typical, 0.7*c.typical)
	c.latency = r.latency / max(r.slowdown, 1)
	if r.slowdown > 0 {
		c.quickest = min(cmp.Or(c.quickest, c.typical), c.typical)
		c.spread += (r.spread - c.spread) / 8
	}
	c.advance(r, now, waiting)
	c.calm = (c.phase == holding || c.phase == climbing) && !r.above(1.2) && r.perSecond*c.latency < c.limit/4
	vouch(c.round.samples)
	meet(c.round.samples, min(max(r.slowdown, 1), 1.3))
	c.baselines.prune()
	c.last, c.lastRound, c.asked, c.bound = r, now, 0, waiting
}
