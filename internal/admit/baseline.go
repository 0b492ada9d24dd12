package admit

const (
	// A baseline is the mean of about the last baselineSeconds, and of at least baselineSamples.
	baselineSeconds, baselineSamples = 30, 300
	// fewSamples are too few to trust a baseline: it may have been learnt in congestion.
	fewSamples = 64
	// tailSamples is how many runs the tail is the mean of.
	tailSamples = 1000
	// spread is the standard deviation that is assumed of a clipped sample, over its mean.
	spread = 0.45
)

// A baseline is what a route is like without congestion.
type baseline struct {
	base      float64 // the clipped latency; 0 until it is known
	tail      float64 // what clipping takes from the mean latency
	usualRate float64 // of its requests
	weight    float64 // the samples behind it
	seen      float64 // all that it has ever had
	learnt    float64 // when the last were added
}

func (b *baseline) isNew() bool { return b.seen < fewSamples*0.75 }

// slowdown is how many times longer than usual a run holds its slot, at this clipped latency.
func (b *baseline) slowdown(latency float64) float64 {
	return (latency + b.tail) / max(b.base+b.tail, instant)
}

// learn adds uncongested samples. The earlier ones count for at most past.
func (b *baseline) learn(found reading, past, now float64) {
	faded := b.weight * max(1-(now-b.learnt)/baselineSeconds, 0)
	b.weight, b.learnt = min(max(faded, min(b.weight, baselineSamples)), past)+found.count, now
	b.base += (found.latency() - b.base) * found.count / b.weight
	b.seen += found.count
}

func (b *baseline) learnTail(runs, clipped float64) {
	b.tail += (max(clipped, 0) - runs*b.tail) / tailSamples
}

// arrivals are means over a route's last few dozen requests.
type arrivals struct {
	count, last float64
	gap, scale  float64
}

func (a *arrivals) add(scale, now float64) {
	if a.last > 0 {
		a.count = min(a.count+1, 64)
		a.gap += (now - a.last - a.gap) / a.count
		a.scale += (scale - a.scale) / a.count
	}
	a.last = now
}

// rate is the requests a second, each counted at its tenant's scale.
func (a *arrivals) rate() float64 { return a.scale / max(a.gap, instant) }

// isSurging reports that r has half as many requests again as usual.
func (r *route) isSurging() bool { return !r.isNew() && r.arrivals.rate() > 1.5*r.usualRate }

// cost is the time that a run of r holds its slot without congestion, as far as that is known.
func (r *route) cost() float64 {
	if r.base == 0 {
		return max(r.latest, instant)
	}
	return r.base + r.tail
}
