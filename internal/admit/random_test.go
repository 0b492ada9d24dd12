//go:build !race

package admit

import (
	"flag"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// A draw is an origin chosen at random, and the stretch of time in which something happens to it.
type draw struct {
	*rand.Rand
	workers, costMs float64
	from, until     float64
}

func (d draw) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

// rate returns the arrivals that would use a random share of the origin.
func (d draw) rate(low, high float64) float64 {
	return d.between(low, high) * d.workers * 1000 / d.costMs
}

func (d draw) calm() float64  { return d.rate(0.2, 0.7) }
func (d draw) flood() float64 { return d.rate(1.3, 5) }

func (d draw) during(base, other float64) curve { return step(base, other, d.from, d.until) }

// plots are what may happen. Each is given a scenario with one load at the drawn cost.
var plots = []struct {
	name  string
	write func(draw, *scenario, *load)
}{
	{"calm", func(d draw, _ *scenario, l *load) {
		l.perSecond = flat(d.calm())
	}},
	{"spike", func(d draw, _ *scenario, l *load) { l.perSecond = d.during(d.calm(), d.flood()) }},
	{"cold", func(d draw, _ *scenario, l *load) { l.perSecond = flat(d.flood()) }},
	{"ramp", func(d draw, sc *scenario, l *load) { l.perSecond = ramp(d.calm(), d.flood(), sc.length) }},
	{"pulses", func(d draw, _ *scenario, l *load) {
		width := math.Ceil(d.between(0.2, 0.6) * d.from)
		l.perSecond = pulse(d.calm(), d.flood(), width, 3*width)
	}},
	{"idle", func(d draw, _ *scenario, l *load) { l.perSecond = pulse(0, d.flood(), d.from, 2*d.from) }},
	{"busier", func(d draw, _ *scenario, l *load) {
		l.perSecond = d.during(d.rate(0.05, 0.2), d.rate(0.5, 0.7))
	}},
	{"loses workers", func(d draw, sc *scenario, l *load) {
		l.perSecond, sc.workers = flat(d.rate(0.5, 0.8)), d.during(d.workers, math.Ceil(d.workers*d.between(0.15, 0.5)))
	}},
	{"gains workers", func(d draw, sc *scenario, l *load) {
		l.perSecond, sc.workers = flat(d.flood()), d.during(d.workers, math.Ceil(d.workers*d.between(1.5, 4)))
	}},
	{"slower, not full", func(d draw, sc *scenario, l *load) {
		l.perSecond, l.costMs = flat(d.calm()), d.during(d.costMs/d.between(2, 10), d.costMs)
		sc.workers = flat(20 * d.workers)
	}},
	{"slower and full", func(d draw, _ *scenario, l *load) {
		l.perSecond, l.costMs = flat(d.rate(1.2, 2)), d.during(d.costMs/d.between(2.5, 5), d.costMs)
	}},
	{"dear route", func(d draw, sc *scenario, l *load) {
		l.perSecond = d.during(d.rate(0.02, 0.2), d.rate(0.4, 3))
		sc.loads = append(sc.loads, load{Request: on("cheap"), perSecond: flat(d.rate(0.5, 2)), costMs: flat(d.costMs / d.between(10, 100))})
	}},
	{"tenants", func(d draw, sc *scenario, l *load) {
		l.Tenant, l.perSecond = "loud", d.during(d.rate(0.1, 0.3), d.flood())
		share := d.between(0.2, 1)
		sc.loads = append(sc.loads, load{Request: client("quiet"), perSecond: flat(d.rate(0.1, 0.25) / share), costMs: flat(d.costMs * share), protected: 0.98})
	}},
	{"priority", func(d draw, sc *scenario, l *load) {
		l.perSecond = d.during(d.rate(0.1, 0.3), d.flood())
		sc.loads = append(sc.loads, load{Request: urgent, perSecond: flat(d.rate(0.1, 0.4)), costMs: l.costMs, protected: 0.98})
	}},
	{"nodes", func(d draw, sc *scenario, l *load) {
		l.perSecond, sc.nodes = d.during(d.calm(), d.flood()), min(2+d.IntN(7), int(d.workers))
	}},
}

// randomScenario has an origin of 1 to 500 workers and 2 ms to 2 s that can take 5 to 500 requests a second.
func randomScenario(seed uint64) scenario {
	d := draw{Rand: rand.New(rand.NewPCG(seed, 1<<32))}
	for capacity := 0.0; capacity < 5 || capacity > 500; capacity = d.workers * 1000 / d.costMs {
		d.workers, d.costMs = math.Floor(d.between(1, 500)), d.between(2, 2000)
	}
	length := math.Round(max(40, d.costMs/10, 2*d.costMs/d.workers))
	d.from, d.until = math.Round(length/4), math.Round(length*3/4)
	sc := scenario{
		length: length, kind: pooled, workers: flat(d.workers), loads: append(make([]load, 0, 2), load{costMs: flat(d.costMs)}),
	}
	plot := plots[seed%uint64(len(plots))]
	switch d.IntN(4) {
	case 0:
		sc.kind = thrashing
	case 1:
		sc.kind = sharing
	}
	plot.write(d, &sc, &sc.loads[0])
	sc.name = fmt.Sprintf("%s, %v %s workers at %.0f ms", plot.name, d.workers, sc.kind, d.costMs)
	return sc
}

var seeds = flag.Int("seeds", 45, "how many random scenarios to play")

// Some draws cannot be met, such as a slow origin that is flooded before it has answered once.
// So this holds the share of poor results, and reports the distribution.
func TestRandomScenarios(t *testing.T) {
	var goodputs []float64
	var mean float64
	for seed := range drawSeeds() {
		sc := randomScenario(seed)
		got := simulate(sc, seed)
		goodputs = append(goodputs, got.goodput)
		if mean += min(got.goodput, 1) / float64(*seeds); got.goodput < 0.9 {
			t.Logf("seed %d, %s: %v", seed, sc.name, got)
		}
	}
	slices.Sort(goodputs)
	n := len(goodputs)
	t.Logf("goodput: mean %.3f, worst %.3f; percentiles: 5th %.3f, 10th %.3f, 25th %.3f, 50th %.3f",
		mean, goodputs[0], goodputs[n/20], goodputs[n/10], goodputs[n/4], goodputs[n/2])
	under := func(bar float64) int { i, _ := slices.BinarySearch(goodputs, bar); return i }
	wantAtMost(t, under(0.8), n, 0.05)
	wantAtMost(t, under(0.5), n, 0.002)
}

var firstSeed = flag.Uint64("first", 0, "the first seed to play")

func drawSeeds() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for i := range uint64(*seeds) {
			if !yield(*firstSeed + i) {
				return
			}
		}
	}
}

// wantAtMost fails if so many misses in n draws would come less than once
// in a thousand times, were the true share of misses the one allowed.
func wantAtMost(t *testing.T, misses, n int, allowed float64) {
	t.Helper()
	fewer, exactly := 0.0, math.Pow(1-allowed, float64(n))
	for k := range misses {
		fewer += exactly
		exactly *= float64(n-k) / float64(k+1) * allowed / (1 - allowed)
	}
	if fewer > 0.999 {
		t.Errorf("%d of %d missed, which is more than %v%%", misses, n, 100*allowed)
	}
}
