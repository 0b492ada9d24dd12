package admit

import (
	"math"
	"slices"
)

const (
	// Unless it surges, any route may have baseAllowance runs at once, or baseWork seconds of work if that is less.
	baseAllowance, baseWork = 100, 6
	// slowestAllowed is the latency past which a route has no allowance, since it would take too long to grow.
	slowestAllowed = 5
	// leastCongested is the least concurrency that is worth a probe, without other signs than the latency.
	leastCongested = 8
)

// A suspicion is what a route's latest batches have shown.
type suspicion struct {
	latest      float64 // the latency of the last batch that was not failing
	slow        bool    // the last batch was failing, or slower than chance explains
	throughout  bool    // in nearly every run, and not just by a larger tail
	slowAnswers bool    // so was each answer, in the last batch that had any

	// Since the last healthy batch:
	slowBatches, throughoutBatches int
	reference                      reading // the second that was slow throughout, since the first may have straddled a change
	peak                           int     // of the runs and the waiters
}

// hasRoom reports that r's limit, or without one its allowance, lets another run begin.
func (r *route) hasRoom() bool {
	switch {
	case r.isOutranked() && r.beside.proven && r.beside.waiting > fewWaiters:
		return false
	case r.limit != nil:
		return r.held < r.limit.slots
	case r.held < r.allowance || r.latest > slowestAllowed || r.isTooSlowToProbe():
		return true
	}
	return r.held < baseAllowance && !r.isSurging() && float64(r.held)*r.base < baseWork
}

// isTooSlowToProbe reports that a probe would delay r's requests for longer than its clients are used to.
func (r *route) isTooSlowToProbe() bool { return r.latest > 2*burstWait(r.base) }

// allow leaves room above a concurrency that has done no harm.
func (r *route) allow(concurrency float64) {
	r.allowance = max(r.allowance, int(1.4*concurrency+2*math.Sqrt(concurrency))+5)
}

// note takes in any batch of r.
func (r *route) note(found summary, now float64) {
	latency, weight := found.latency(), max(r.weight, smallestBatch)
	noise := spread * math.Sqrt(1/found.count+1/weight)
	r.slow = found.failing() || r.base > 0 && r.slowdown(latency) > min(1.15+3*noise, 1.6+3/weight)
	r.throughout = r.slow && !r.hasQuickAnswers(latency, now)
	if 2*found.failures < found.count {
		r.latest = latency
	}
	if !math.IsInf(found.quickest, 1) {
		r.slowAnswers = found.quickest > 2*r.base
	}
	if l := r.slowedWith(); l != nil && (!r.beside.isInForce() || l.priority > r.beside.priority) {
		r.beside = l
	} else if l := r.beside; l != nil && r.slowdown(latency) < 1.02 && l.slowdown(l.latest) > 1.25 {
		r.beside = nil
	}
}

// hasQuickAnswers reports that an eighth of the runs since r's oldest unread batch began were quick, or a sixteenth
// if its latency is very high. Congestion spares no run, so r then has a mix of quick requests and slow ones.
func (r *route) hasQuickAnswers(latency, now float64) bool {
	var quick, all float64
	within := max(1.1*r.base, min(latency/4, 3*r.base))
	for _, b := range r.unread {
		for _, s := range b.samples {
			if s.began > now-within { // too young to tell
				break
			} else if all++; s.outcome == succeeded && s.took*max(s.scale, 1) <= within {
				quick++
			}
		}
	}
	return quick > 1 && (quick > all/8 || quick > all/16 && latency > 4*r.base)
}

// slowedWith returns the limit of another route that is delayed by about as long as r, or nil.
// Routes that share a pool wait equally long for it. Of several, it returns that of the highest priority.
func (r *route) slowedWith() (found *limit) {
	for _, l := range r.gate.limits {
		ratio := (l.latest - l.base) / (r.latest - r.base)
		both := l.route != r && r.throughout && l.slowdown(l.latest) > 1.2
		if both && ratio > 0.4 && ratio < 2.5 && (found == nil || l.priority > found.priority) {
			found = l
		}
	}
	return found
}

// watch acts on a batch of a route that has no limit.
func (r *route) watch(found summary, now float64) {
	latency := found.latency()
	if r.slow {
		r.slowBatches++
	}
	if r.throughout {
		if r.throughoutBatches++; r.throughoutBatches <= 2 {
			r.reference = found.reading
		}
	}
	if r.seemsCongested(found) && (r.isSurging() || !slices.ContainsFunc(r.gate.waiters, r.mayBeSlowedBy)) {
		r.suspect(found.reading, now)
		return
	}
	past := math.Inf(1)
	steady := r.throughoutBatches == 0 || latency < 1.5*r.reference.latency()
	if r.slowBatches > 4 && steady && now-r.learnt > 1+10*latency || r.slowdown(latency) < 0.55 { // a new baseline
		past, r.slow = 0, found.failing()
	}
	if !r.slow {
		if r.waiting == 0 || r.weight < fewSamples && r.slowdown(latency) < 1.5 || r.base == 0 {
			r.learn(found.reading, past, now)
			r.peak, r.allowance = r.held, r.allowance-r.allowance/64
		}
		if r.slowBatches, r.throughoutBatches = 0, 0; r.waiting == 0 {
			r.usualRate += (r.arrivals.rate() - r.usualRate) * found.count / r.weight
		}
	}
	if r.slow && !r.isSurging() && !r.isNew() {
		r.allow(found.concurrency()) // a slower origin needs more runs for the same requests
	} else {
		r.allow(found.concurrency() / max(r.slowdown(latency), 1))
	}
}

// seemsCongested reports that a batch calls for a probe. A route that is slower or hangs for its
// own reasons gives no such sign: its latency steps up, and stays there whatever the concurrency.
func (r *route) seemsCongested(found summary) bool {
	latency, concurrency, with := found.latency(), found.concurrency(), r.slowedWith()
	switch {
	case !r.throughout:
		return false
	case found.failing(): // time-outs hide how slow it is
		fromTheStart := r.isNew() && (r.base > 0 || found.failures > found.count/2)
		return concurrency >= leastCongested/2 && (r.slowAnswers || r.isSurging() || fromTheStart)
	case r.isTooSlowToProbe():
		return latency > 3*r.reference.latency()
	case r.throughoutBatches > 1 && r.held >= 2 && with != nil && min(r.slowdown(latency), with.slowdown(with.latest)) > 2:
		return true // only a probe of both would relieve either
	case concurrency < leastCongested || float64(r.held+r.waiting+2) < 0.96*float64(r.peak): // a burst that drains
		return false
	case r.waiting > 0 && (r.isSurging() || r.isNew() && (r.throughoutBatches > 1 || r.slowdown(latency) > 3)):
		return true
	}
	rose := latency > 1.8*r.reference.latency() || min(latency, found.quickest) > 1.2*r.reference.latency()
	return rose && concurrency > 1.1*r.reference.concurrency()+2 && latency-r.base > 0.12
}

// mayBeSlowedBy reports that a waiter is of a heavier route that surges, whose limit may yet relieve r.
func (r *route) mayBeSlowedBy(t *Ticket) bool {
	other := t.route
	heavier := other.cost() > 2*r.cost() || float64(other.held) > 2*r.usualRate*r.cost()
	return heavier && other.isSurging() && (other.limit == nil || other.limit.capacity == 0 || other.limit == r.beside)
}
