//go:build !race

package admit

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const worldLength = 60

func unbounded() *Gate { return Fixed(math.MaxInt32) }

func unlimited() *dependency { return &dependency{kind: pooled, workers: flat(1e6)} }

// pool returns a dependency of which the load, at its cost in the first second, uses a random share.
func (d draw) pool(l *load, low, high float64) *dependency {
	meanMs := l.costMs(0)
	if l.tail != nil {
		meanMs += l.tail(0) * (l.tailMs - meanMs)
	}
	kind := [...]originKind{pooled, pooled, sharing}[d.IntN(3)]
	return &dependency{kind: kind, workers: flat(math.Ceil(l.perSecond(0) * meanMs / 1000 / d.between(low, high)))}
}

// A character is what a route may be like. It is given a steady load on a dependency that never fills.
type character struct {
	name  string
	write func(draw, *load)
}

var usual = []character{
	{"plain", func(draw, *load) {}},
	{"busy pool", func(d draw, l *load) { l.own = d.pool(l, 0.5, 0.9) }},
	{"slow tail", func(d draw, l *load) { l.tail, l.tailMs = flat(d.between(0.01, 0.5)), d.between(500, 10000) }},
	{"slow tail on a pool", func(d draw, l *load) {
		l.tail, l.tailMs = flat(d.between(0.01, 0.1)), d.between(500, 3000)
		l.own = d.pool(l, 0.3, 0.7)
	}},
	{"wide spread", func(d draw, l *load) { l.spread, l.timeout = d.between(1, 2), 60 }},
	{"bursts", func(d draw, l *load) { l.burst, l.burstEvery = int(d.between(50, 1500)), d.between(5, 30) }},
	{"bursts on a pool", func(d draw, l *load) {
		l.own = d.pool(l, 0.1, 0.6)
		l.burst, l.burstEvery = int(d.between(0.2, 0.8)*l.own.workers(0)*1000/l.costMs(0)), d.between(5, 30)
	}},
	{"stalls", func(d draw, l *load) {
		l.own = d.pool(l, 0.1, 0.6)
		l.own.kind, l.own.stall, l.own.period = pooled, d.between(0.1, 0.7), d.between(3, 20)
	}},
	{"long stalls", func(d draw, l *load) { l.own.stall, l.own.period, l.timeout = d.between(1, 5), d.between(15, 30), 30 }},
	{"slower", func(d draw, l *load) { l.costMs = d.during(l.costMs(0), l.costMs(0)*d.between(2, 30)) }},
	{"ever slower", func(d draw, l *load) { l.costMs = ramp(l.costMs(0), l.costMs(0)*d.between(2, 20), worldLength) }},
	{"busier", func(d draw, l *load) { l.perSecond = d.during(l.perSecond(0)/d.between(3, 50), 2*l.perSecond(0)) }},
	{"hangs", func(d draw, l *load) {
		l.hangs, l.hangMs, l.timeout = d.during(0, 1), d.between(500, 30000), 60
	}},
	{"pollers", func(d draw, l *load) {
		l.costMs, l.perSecond = flat(d.between(5000, 30000)), d.during(d.between(0.1, 5), d.between(5, 100))
	}},
	{"streams", func(_ draw, l *load) { l.streams = true }},
	{"flooded", func(d draw, l *load) {
		l.own = d.pool(l, 0.3, 0.7)
		l.perSecond = d.during(l.perSecond(0), l.perSecond(0)*d.between(3, 8))
	}},
}

// These look more like congestion, or leave less time to tell.
var deceptive = []character{
	{"two kinds", func(d draw, l *load) { l.tail, l.tailMs = flat(d.between(0.3, 0.95)), l.costMs(0)*d.between(5, 100) }},
	{"changing mix", func(d draw, l *load) {
		l.tail, l.tailMs = pulse(d.between(0.02, 0.4), d.between(0.5, 0.95), d.from/4, d.from/2), d.between(300, 3000)
	}},
	{"slow requests join", func(d draw, l *load) {
		times := d.between(1.5, 8)
		l.perSecond, l.tail, l.tailMs = d.during(l.perSecond(0), times*l.perSecond(0)), d.during(0, 1-1/times), d.between(300, 3000)
		l.timeout = 5
	}},
	{"cold burst", func(d draw, l *load) { l.first = int(d.between(100, 3000)) }},
	{"short surge on a pool", func(d draw, l *load) {
		l.own, l.timeout = d.pool(l, 0.2, 0.6), 30
		capacity := l.own.workers(0) * 1000 / l.costMs(0)
		l.perSecond = step(l.perSecond(0), capacity*d.between(1.2, 2.5), d.from, d.from+1)
	}},
	{"more and more users", func(d draw, l *load) {
		l.own, l.timeout = d.pool(l, 0.5, 0.9), 30
		capacity := l.own.workers(0) * 1000 / l.costMs(0)
		l.users = ramp(1, capacity*d.between(0.5, 3), d.between(1, worldLength))
	}},
	{"faster", func(d draw, l *load) { l.costMs = d.during(l.costMs(0)*d.between(2, 10), l.costMs(0)) }},
	{"near its deadline", func(d draw, l *load) {
		latency := l.costMs(0) * d.between(2, 10)
		l.timeout, l.deadline = latency*d.between(3, 5)/1000, true
		if d.IntN(2) == 0 {
			l.costMs = d.during(l.costMs(0), latency)
		} else {
			l.costMs, l.burst, l.burstEvery = flat(latency), int(d.between(50, 1500)), d.between(5, 30)
		}
	}},
	{"busier and slower", func(d draw, l *load) {
		l.perSecond, l.costMs = d.during(l.perSecond(0), l.perSecond(0)*d.between(1.5, 4)), d.during(l.costMs(0), l.costMs(0)*d.between(2, 10))
	}},
	{"some time out", func(d draw, l *load) {
		l.hangs, l.hangMs, l.timeout = d.during(d.between(0.01, 0.1), d.between(0.2, 0.8)), d.between(500, 10000), 60
	}},
}

// randomWorld has one to five routes behind one gate, each with a dependency of its own.
func randomWorld(characters []character, seed uint64) scenario {
	d := draw{Rand: rand.New(rand.NewPCG(seed, 3<<32))}
	sc := scenario{length: worldLength}
	var names []string
	for i := range 1 + d.IntN(5) {
		d.from = math.Round(d.between(8, 30))
		d.until = d.from + math.Round(d.between(5, 25))
		l := load{Request: on(fmt.Sprint(i)), perSecond: flat(d.between(5, 300)), costMs: flat(d.between(1, 300)), own: unlimited()}
		character := characters[d.IntN(len(characters))]
		character.write(d, &l)
		sc.loads = append(sc.loads, l)
		names = append(names, fmt.Sprintf("%s (%.0f/s, %.0f ms)", character.name, l.perSecond(0), l.costMs(0)))
	}
	sc.name = strings.Join(names, ", ")
	return sc
}

// harmedWorlds counts those in which a route loses over 1% by the gate, of which 95% are answered without.
func harmedWorlds(t *testing.T, characters []character) (harmed int) {
	for seed := range drawSeeds() {
		sc := randomWorld(characters, seed)
		without := simulateWith(unbounded, sc, seed).answered
		with := simulate(sc, seed).answered
		for i := range sc.loads {
			if without[i] >= 0.95 && with[i] < without[i]-0.01 {
				t.Logf("seed %d, route %d has %.3f for %.3f: %s", seed, i, with[i], without[i], sc.name)
				harmed++
				break
			}
		}
	}
	t.Logf("a route was harmed in %d of %d worlds", harmed, *seeds)
	return harmed
}

func TestInNinetyNineWorldsOfAHundredNoHealthyRouteLosesAHundredth(t *testing.T) {
	wantAtMost(t, harmedWorlds(t, usual), *seeds, 0.01)
}

func TestNorInNineteenOfTwentyWithDeceptiveRoutes(t *testing.T) {
	wantAtMost(t, harmedWorlds(t, slices.Concat(usual, deceptive)), *seeds, 0.05)
}

// This is one node of bench/drill: six connections, a surge of cold keys, a slow database
// with a crawler in the middle, and then a purge. A request waits 500 ms for a connection.
func TestTheDrillsSlowPhaseLosesNothing(t *testing.T) {
	cost := step(4.5, 32, 16, 20)
	atOnce := func(n int, second float64) load {
		return load{perSecond: step(0, 1, second, second+1), costMs: cost, burst: n - 1, burstEvery: 60, timeout: 0.5}
	}
	sc := scenario{length: 26, kind: pooled, workers: flat(6), loads: []load{
		{perSecond: step(130, 500, 20, 22), costMs: cost, timeout: 0.5}, atOnce(333, 12), atOnce(36, 18),
	}}
	played := 0
	for seed := range drawSeeds() {
		if slices.Min(simulateWith(unbounded, sc, seed).answered) < 1 {
			continue
		}
		played++
		if with := simulate(sc, seed).answered; slices.Min(with) < 1 {
			t.Errorf("seed %d: %.4f were answered", seed, with)
		}
	}
	if t.Logf("%d of %d draws lose nothing without a gate", played, *seeds); played == 0 {
		t.Fail()
	}
}
