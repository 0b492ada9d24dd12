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

// variation returns one of the first twelve scenarios with its workers and its costs
// scaled by 0.1 to 10, its excess of requests by 0.5 to 2, and its times moved.
func variation(seed uint64) scenario {
	d := draw{Rand: rand.New(rand.NewPCG(seed, 2<<32))}
	sc := scenarios[seed%12]
	var size, slower float64
	for size == 0 || size/slower > 2 || size/slower < 0.05 || size*sc.workers(0) < float64(sc.nodes) || size*sc.workers(0) > 1000 {
		size, slower = math.Round(10*d.between(0.1, 10))/10, d.between(0.1, 10)
	}
	workers, busier, longer := sc.workers, d.between(0.5, 2), d.between(0.7, 1.5)*math.Max(1, math.Sqrt(slower))
	sc.length = math.Round(sc.length * longer)
	sc.workers = func(s float64) float64 { return math.Ceil(size * workers(s/longer)) }
	sc.loads = slices.Clone(sc.loads)
	for i, l := range sc.loads {
		sc.loads[i].burst = int(float64(l.burst) * size / max(slower, 1))
		sc.loads[i].costMs = func(s float64) float64 { return slower * l.costMs(s/longer) }
		sc.loads[i].perSecond = func(s float64) float64 {
			rate := l.perSecond(s / longer)
			if rate >= 1500 {
				rate *= busier
			}
			return rate * size / slower
		}
	}
	sc.minGoodput = min(sc.minGoodput, 0.99)
	sc.maxWait = time.Duration(float64(sc.maxWait) * max(1, slower, math.Sqrt(slower)/size))
	sc.name = fmt.Sprintf("%s, %v workers at %.0f ms", sc.name, sc.workers(0), sc.loads[0].costMs(0))
	return sc
}

func TestVariations(t *testing.T) {
	var missed int
	for seed := range uint64(*variations) {
		sc := variation(seed)
		if got := simulate(sc, seed); !sc.passes(got) {
			missed++
			t.Logf("seed %d, %s: %v", seed, sc.name, got)
		}
	}
	t.Logf("%d of %d met every aim", *variations-missed, *variations)
	wantAtMost(t, missed, *variations, 0.05)
}

var variations = flag.Int("variations", 24, "how many scaled scenarios to play")
