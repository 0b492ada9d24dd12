package admit

import "math"

const (
	// A baseline is the mean of about the last baselineSeconds, and of at least baselineSamples.
	baselineSeconds, baselineSamples = 30, 300
	// fewSamples are too few to trust a baseline: it may have been learnt in congestion.
	fewSamples = 64
	// tailSamples is how many runs the tail is the mean of.
	tailSamples = 1000
	// spread is the standard deviation that is assumed of a clipped sample, over its mean.
	spread = 0.45
	// leastCongested is the least concurrency that is worth a probe.
	leastCongested = 8
)

// A baseline is what a route is like without congestion.
type baseline struct {
	base   float64 // the clipped latency; 0 until it is known
	tail   float64 // what clipping takes from the mean latency
	usual  float64 // the concurrency
	weight float64 // the samples behind it
	learnt float64 // when the last were added
}

// slowdown is how many times longer than usual a run holds its slot, at this clipped latency.
func (b *baseline) slowdown(latency float64) float64 {
	return (latency + b.tail) / max(b.base+b.tail, instant)
}

// learn adds uncongested samples. The earlier ones count for at most past.
func (b *baseline) learn(found reading, past, now float64) {
	faded := b.weight * max(1-(now-b.learnt)/baselineSeconds, 0)
	b.weight, b.learnt = min(max(faded, min(b.weight, baselineSamples)), past)+found.count, now
	b.base += (found.latency() - b.base) * found.count / b.weight
}

func (b *baseline) learnTail(runs, clipped float64) {
	b.tail += (max(clipped, 0) - runs*b.tail) / tailSamples
}

// cost is the time that a run of r holds its slot without congestion, as far as that is known.
func (r *route) cost() float64 {
	if r.base == 0 {
		return max(r.latest, instant)
	}
	return r.base + r.tail
}

// A suspicion is what a route's latest batches have shown.
type suspicion struct {
	latest      float64 // the latency of the last batch that was not failing
	outliers    float64 // their share of the recent samples
	slow        bool    // the last batch was failing, or slower than chance explains
	slowAnswers int     // of over three baselines, since the last quick one
	cleared     float64 // batches that began earlier are not held against the route

	// Since the last healthy batch:
	slowBatches int
	reference   reading     // the second slow batch, since the first may have straddled a change
	peak        int         // of the runs and the waiters
	beside      *bottleneck // that was congested at the same time
}

func (r *route) note(found summary) {
	noise := spread * math.Sqrt(1/found.count+1/max(r.weight, 1))
	r.slow = found.failing() || r.base > 0 && r.slowdown(found.latency()) > min(1.15+3*noise, 1.6)
	r.outliers += (found.outliers/found.count - r.outliers) * max(0.4, found.count/(r.weight+found.count))
	if 2*found.failures < found.count {
		r.latest = found.latency()
	}
}

// watch acts on a batch of a route that is in no bottleneck.
func (g *Gate) watch(r *route, found summary, now float64) {
	if r.slow {
		if r.slowBatches++; r.slowBatches <= 2 {
			r.reference = found.reading
		}
		if r.seemsCongested(found) {
			g.suspect(r, found.reading, now)
			return
		}
		if r.slowdown(found.quartile) > 3 {
			r.beside = g.congested(math.Inf(1))
		}
	} else if b := r.beside; b != nil && b.proven && len(b.routes) > 0 { // it slowed and recovered with b's routes
		b.add(r, r.usual)
		return
	}
	past := math.Inf(1)
	slowerForGood := r.slowBatches > 4 && now-r.learnt > 1+10*found.latency() && found.latency() < 1.5*r.reference.latency()
	if slowerForGood || r.slowdown(found.latency()) < 0.55 {
		past, r.slow = 0, found.failing()
	}
	if !r.slow {
		r.slowBatches, r.beside = 0, nil
		if r.waiting == 0 || r.weight < fewSamples && r.slowdown(found.latency()) < 1.3 || r.base == 0 {
			r.learn(found.reading, past, now)
			if r.waiting == 0 {
				r.usual += (found.concurrency() - r.usual) * found.count / r.weight
			}
			r.peak, r.allowance = r.held, r.allowance-r.allowance/64
		}
	}
	if useful := found.concurrency() / max(r.slowdown(found.latency()), 1); r.slow && useful <= 1.2*r.usual {
		r.allow(found.concurrency()) // a slower origin needs more runs for the same requests
	} else {
		r.allow(useful)
	}
}

// seemsCongested reports that a slow batch calls for a probe. A route that is slower or hangs for
// its own reasons gives no such sign: its latency steps up, and stays there whatever the concurrency.
func (r *route) seemsCongested(found summary) bool {
	latency, concurrency := found.latency(), found.concurrency()
	if concurrency < leastCongested {
		return false
	}
	if found.failing() && (r.slowAnswers >= 3 || r.weight < fewSamples*0.75) { // time-outs hide how slow it is
		return true
	}
	everyRun := found.quartile > max(0.9*r.base, min(latency/3, 3*r.base)) // and not just a larger tail
	growing := float64(r.held+r.waiting+2) >= 0.96*float64(r.peak)         // and not a burst that drains
	rising := latency > 1.7*r.reference.latency() && concurrency > 1.3*r.reference.concurrency()+2 && latency-r.base > 0.12
	surge := r.waiting > 0 && concurrency/r.slowdown(latency) > 1.2*r.usual
	return everyRun && growing && (rising || surge) && r.base > 0
}
