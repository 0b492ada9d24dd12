//go:build !race

package admit

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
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
	{"calm", func(d draw, sc *scenario, l *load) {
		l.perSecond, sc.minGoodput = flat(d.calm()), 0.98
	}},
	{"spike", func(d draw, _ *scenario, l *load) { l.perSecond = d.during(d.calm(), d.flood()) }},
	{"cold", func(d draw, _ *scenario, l *load) { l.perSecond = flat(d.flood()) }},
	{"ramp", func(d draw, sc *scenario, l *load) { l.perSecond = ramp(d.calm(), d.flood(), sc.length) }},
	{"pulses", func(d draw, _ *scenario, l *load) {
		width := math.Ceil(d.between(0.2, 0.6) * d.from)
		l.perSecond = pulse(d.calm(), d.flood(), width, 3*width)
	}},
	{"idle", func(d draw, _ *scenario, l *load) { l.perSecond = pulse(0, d.flood(), d.from, 2*d.from) }},
	{"busier", func(d draw, sc *scenario, l *load) {
		l.perSecond, sc.minGoodput = d.during(d.rate(0.05, 0.2), d.rate(0.5, 0.7)), 0.97
	}},
	{"loses workers", func(d draw, sc *scenario, l *load) {
		l.perSecond, sc.workers = flat(d.rate(0.5, 0.8)), d.during(d.workers, math.Ceil(d.workers*d.between(0.15, 0.5)))
	}},
	{"gains workers", func(d draw, sc *scenario, l *load) {
		l.perSecond, sc.workers = flat(d.flood()), d.during(d.workers, math.Ceil(d.workers*d.between(1.5, 4)))
	}},
	{"slower, not full", func(d draw, sc *scenario, l *load) {
		l.perSecond, l.costMs = flat(d.calm()), d.during(d.costMs/d.between(2, 10), d.costMs)
		sc.workers, sc.minGoodput = flat(20*d.workers), 0.98
	}},
	{"slower and full", func(d draw, _ *scenario, l *load) {
		l.perSecond, l.costMs = flat(d.rate(1.2, 2)), d.during(d.costMs/d.between(2.5, 5), d.costMs)
	}},
	{"dear route", func(d draw, sc *scenario, l *load) {
		l.perSecond = d.during(d.rate(0.02, 0.2), d.rate(0.4, 3))
		sc.loads = append(sc.loads, load{Request: route("cheap"), perSecond: flat(d.rate(0.5, 2)), costMs: flat(d.costMs / d.between(10, 100))})
	}},
	{"tenants", func(d draw, sc *scenario, l *load) {
		l.Tenant, l.perSecond = "loud", d.during(d.rate(0.1, 0.3), d.flood())
		share := d.between(0.2, 1)
		sc.loads = append(sc.loads, load{Request: client("quiet"), perSecond: flat(d.rate(0.1, 0.25) / share), costMs: flat(d.costMs * share), protected: 0.98})
	}},
	{"priority", func(d draw, sc *scenario, l *load) {
		l.perSecond = d.during(d.rate(0.1, 0.3), d.flood())
		sc.loads = append(sc.loads, load{Request: urgent("pay"), perSecond: flat(d.rate(0.1, 0.4)), costMs: l.costMs, protected: 0.98})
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
		minGoodput: 0.93, maxWait: 400*ms + time.Duration(3*d.costMs+6*d.costMs/d.workers)*ms,
	}
	plot := plots[seed%uint64(len(plots))]
	switch d.IntN(4) {
	case 0:
		sc.kind, sc.minGoodput = thrashing, 0.88
	case 1:
		sc.kind = sharing
	}
	plot.write(d, &sc, &sc.loads[0])
	sc.name = fmt.Sprintf("%s, %v %s workers at %.0f ms", plot.name, d.workers, sc.kind, d.costMs)
	return sc
}

var seeds = flag.Int("seeds", 45, "how many random scenarios to play")

// Some draws cannot be met, such as a slow origin that is flooded before it has
// answered once. So this holds the whole spread of results, and not each one.
func TestRandomScenarios(t *testing.T) {
	var goodputs []float64
	var mean, passed float64
	for seed := range uint64(*seeds) {
		sc := randomScenario(seed)
		got := simulate(sc, seed)
		goodputs = append(goodputs, got.goodput)
		mean += min(got.goodput, 1) / float64(*seeds)
		if sc.passes(got) {
			passed++
		} else {
			t.Logf("seed %d, %s: %v", seed, sc.name, got)
		}
	}
	slices.Sort(goodputs)
	worst, low := goodputs[0], goodputs[*seeds/20]
	t.Logf("goodput: mean %.3f, 5th percentile %.3f, worst %.3f; %v of %d met every aim", mean, low, worst, passed, *seeds)
	if mean < 0.95 || low < 0.8 || worst < 0.5 || passed < 0.7*float64(*seeds) {
		t.Error("want at least 0.95, 0.8, 0.5 and 70%")
	}
}
