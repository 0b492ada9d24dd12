//go:build !race

package admit

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"
)

func one(perSecond, costMs curve) []load { return []load{{perSecond: perSecond, costMs: costMs}} }

// spreadOver divides a load among routes, of which the nth has a share in proportion to 1/n.
func spreadOver(routes int, perSecond curve, costMs float64) (loads []load) {
	var sum float64
	for n := range routes {
		sum += 1 / float64(n+1)
		share := func(s float64) float64 { return perSecond(s) / float64(n+1) / sum }
		loads = append(loads, load{Request: on(fmt.Sprint(n)), perSecond: share, costMs: flat(costMs)})
	}
	return loads
}

func on(name string) Request     { return Request{Route: Route{Pattern: name}} }
func client(name string) Request { return Request{Tenant: name} }

var urgent = Request{Route: Route{Pattern: "pay"}, Priority: 1}

// inTime is for several nodes or routes on a small origin. They contend there, so only the clients' time-out bounds their wait.
const inTime = time.Second

// Capacity in requests a second is workers × 1000 / cost. Clients give up after
// a second, or after ten times the mean cost if that is longer.
var scenarios = []scenario{
	{"steady at 70%", 60, 1, pooled, flat(10), one(flat(350), flat(20)), 0.995, 50 * ms},
	{"bursts of 100", 60, 1, pooled, flat(10), []load{{perSecond: flat(250), costMs: flat(20), burst: 100}}, 0.995, 400 * ms},
	{"fivefold spike", 60, 1, pooled, flat(10), one(step(250, 2500, 20, 40), flat(20)), 0.95, 400 * ms},
	{"overloaded from the start", 30, 1, pooled, flat(10), one(flat(2500), flat(20)), 0.95, 400 * ms},
	{"thrashing", 60, 1, thrashing, flat(10), one(step(250, 1500, 10, 50), flat(20)), 0.93, 400 * ms},
	{"loses most workers", 60, 1, pooled, step(10, 2, 20, 40), one(flat(350), flat(20)), 0.95, 500 * ms},
	{"400 slow workers", 60, 1, pooled, flat(400), one(step(560, 2400, 30, 50), flat(500)), 0.95, 1500 * ms},
	{"slower but not full", 60, 1, pooled, flat(1000), one(flat(350), step(20, 100, 20, 60)), 0.995, 100 * ms},
	{"shift to a dear route", 60, 1, pooled, flat(40), []load{
		{Request: on("cheap"), perSecond: flat(500), costMs: flat(2)},
		{Request: on("dear"), perSecond: step(5, 130, 20, 60), costMs: flat(200)}}, 0.995, 150 * ms},
	{"five nodes", 60, 5, pooled, flat(20), one(step(500, 3000, 10, 50), flat(20)), 0.95, 400 * ms},
	{"one tenant floods", 40, 1, pooled, flat(10), []load{
		{Request: client("flood"), perSecond: step(50, 2000, 10, 40), costMs: flat(20)},
		{Request: client("small"), perSecond: flat(50), costMs: flat(20), protected: 0.98},
		{Request: client("medium"), perSecond: flat(100), costMs: flat(20), protected: 0.98}}, 0.95, 400 * ms},
	{"high priority in a flood", 40, 1, pooled, flat(10), []load{
		{Request: on("browse"), perSecond: step(100, 2000, 10, 40), costMs: flat(20)},
		{Request: urgent, perSecond: flat(200), costMs: flat(20), protected: 0.98}}, 0.95, 400 * ms},

	{"one worker at 60%", 120, 1, pooled, flat(1), one(flat(12), flat(50)), 0.99, 600 * ms},
	{"one worker in a spike", 60, 1, pooled, flat(1), one(step(50, 400, 15, 45), flat(10)), 0.95, 400 * ms},
	{"one slow worker", 120, 1, pooled, flat(1), one(step(4, 30, 30, 100), flat(100)), 0.9, 900 * ms},
	{"two workers from cold", 60, 1, pooled, flat(2), one(flat(160), flat(50)), 0.95, 500 * ms},
	{"four slow workers from cold", 90, 1, pooled, flat(4), []load{{perSecond: flat(40), costMs: flat(200), timeout: 60}}, 0.95, 8 * time.Second},
	{"1 ms", 20, 1, pooled, flat(4), one(step(2000, 10000, 8, 16), flat(1)), 0.95, 200 * ms},
	{"2 s", 180, 1, pooled, flat(50), one(step(15, 80, 60, 150), flat(2000)), 0.95, 6 * time.Second},
	{"400 workers from cold", 25, 1, pooled, flat(400), one(flat(2000), flat(500)), 0.95, 1500 * ms},
	{"400 workers, quiet and then busy", 60, 1, pooled, flat(400), one(step(50, 640, 20, 60), flat(500)), 0.98, 1500 * ms},
	{"200 workers lose half", 70, 1, pooled, step(200, 80, 20, 45), one(flat(700), flat(200)), 0.95, 1500 * ms},
	{"gains workers", 60, 1, pooled, step(10, 60, 25, 60), one(flat(1200), flat(40)), 0.95, 400 * ms},
	{"ramp", 90, 1, pooled, flat(10), one(ramp(100, 1200, 90), flat(20)), 0.95, 400 * ms},
	{"just over capacity", 60, 1, pooled, flat(10), one(flat(550), flat(20)), 0.95, 400 * ms},
	{"just under capacity", 60, 1, pooled, flat(10), one(flat(460), flat(20)), 0.99, 200 * ms},
	{"pulses", 60, 1, pooled, flat(10), one(pulse(150, 2000, 2, 6), flat(20)), 0.95, 400 * ms},
	{"idle between floods", 90, 1, pooled, flat(10), one(pulse(0, 1500, 10, 30), flat(20)), 0.95, 400 * ms},
	{"five minutes of overload", 300, 1, pooled, flat(8), one(flat(250), flat(80)), 0.95, 400 * ms},
	{"thrashing from cold", 30, 1, thrashing, flat(10), one(flat(1500), flat(20)), 0.92, 400 * ms},
	{"thrashing, 100 workers", 70, 1, thrashing, flat(100), one(step(300, 1500, 15, 60), flat(200)), 0.9, 1000 * ms},
	{"thrashing, 3 workers", 60, 1, thrashing, flat(3), one(step(70, 450, 10, 50), flat(20)), 0.88, 400 * ms},
	{"thrashing in pulses", 60, 1, thrashing, flat(10), one(pulse(150, 1500, 4, 10), flat(20)), 0.92, 400 * ms},
	{"thrashing, three nodes", 60, 3, thrashing, flat(30), one(step(400, 2000, 10, 50), flat(40)), 0.9, 400 * ms},
	{"20 nodes", 60, 20, pooled, flat(20), one(step(500, 2500, 10, 60), flat(20)), 0.95, 400 * ms},
	{"five nodes for long, from cold", 120, 5, pooled, flat(20), one(flat(1000), flat(50)), 0.95, inTime},
	{"five nodes, slower but not full", 60, 5, pooled, flat(1000), one(flat(700), step(20, 100, 20, 60)), 0.99, 150 * ms},
	{"twenty times slower but not full", 60, 1, pooled, flat(1000), one(flat(300), step(10, 200, 20, 45)), 0.99, 300 * ms},
	{"slow, slower, and not full", 90, 1, pooled, flat(2000), one(flat(200), step(200, 1000, 30, 90)), 0.98, 1000 * ms},
	{"ever slower but not full", 90, 1, pooled, flat(1000), one(flat(300), ramp(20, 300, 90)), 0.995, 150 * ms},
	{"slower and full", 60, 1, pooled, flat(10), one(flat(350), step(20, 80, 20, 45)), 0.95, 600 * ms},
	{"slower, then faster, in a flood", 70, 1, pooled, flat(20), one(flat(2000), step(20, 60, 20, 45)), 0.94, 500 * ms},
	{"costs with a long tail", 60, 1, pooled, flat(40), []load{{perSecond: flat(500), costMs: flat(30), spread: 1.2}}, 0.97, 100 * ms},
	{"a route's dependency goes down", 40, 1, pooled, flat(1000), []load{
		{Request: on("healthy"), perSecond: flat(100), costMs: flat(20)},
		{Request: on("broken"), perSecond: step(0, 100, 10, 30), costMs: flat(500), fails: true}}, 0.98, 400 * ms},
	{"a route that never works", 30, 1, pooled, flat(1000), []load{
		{Request: on("healthy"), perSecond: flat(100), costMs: flat(20)},
		{Request: on("broken"), perSecond: flat(100), costMs: flat(500), fails: true}}, 0.98, 400 * ms},
	{"a route that often fails", 30, 1, pooled, flat(1000), []load{
		{perSecond: flat(100), costMs: flat(200), protected: 0.995},
		{perSecond: flat(100), costMs: flat(200), fails: true}}, 0.995, 400 * ms},
	{"a route that often times out", 30, 1, pooled, flat(1000), []load{
		{perSecond: flat(100), costMs: flat(50), protected: 0.99},
		{perSecond: flat(50), costMs: flat(50), hangs: flat(1), hangMs: 800}}, 0.99, 400 * ms},
	{"a CPU in a spike", 40, 1, sharing, flat(8), one(step(200, 1200, 10, 30), flat(20)), 0.95, 400 * ms},
	{"a spike on 30 routes", 50, 1, pooled, flat(10), spreadOver(30, step(250, 1500, 20, 40), 20), 0.95, inTime},
	{"30 routes thrash", 50, 1, thrashing, flat(30), spreadOver(30, step(300, 1500, 20, 40), 40), 0.8, inTime},
	{"10 routes lose most workers", 60, 1, pooled, step(10, 2, 20, 50), spreadOver(10, flat(350), 20), 0.95, inTime},
	{"a high priority floods", 40, 1, pooled, flat(10), []load{
		{Request: on("browse"), perSecond: flat(150), costMs: flat(20)},
		{Request: urgent, perSecond: step(100, 800, 10, 40), costMs: flat(20), protected: 0.55}}, 0.95, 400 * ms}, // all but one worker
	{"both priorities surge", 40, 1, pooled, flat(10), []load{
		{Request: on("browse"), perSecond: step(150, 1200, 10, 40), costMs: flat(20)},
		{Request: urgent, perSecond: step(50, 350, 10, 40), costMs: flat(20), protected: 0.98}}, 0.95, inTime},
	{"a cheap tenant's route beside a flood", 40, 1, pooled, flat(10), []load{
		{Request: Request{Route: Route{Pattern: "dear"}, Tenant: "loud"}, perSecond: step(5, 100, 10, 40), costMs: flat(400)},
		{Request: Request{Route: Route{Pattern: "cheap"}, Tenant: "quiet"}, perSecond: flat(100), costMs: flat(10), protected: 0.98}}, 0.95, 1500 * ms},
	{"a dear route floods", 60, 1, pooled, flat(20), []load{
		{Request: on("cheap"), perSecond: flat(500), costMs: flat(2)},
		{Request: on("dear"), perSecond: step(5, 300, 20, 50), costMs: flat(200)}}, 0.95, 600 * ms},
	{"a tenant floods with dear requests", 60, 1, pooled, flat(10), []load{
		{Request: client("dear"), perSecond: step(5, 200, 10, 60), costMs: flat(200)},
		{Request: client("cheap"), perSecond: flat(400), costMs: flat(5), protected: 0.97}}, 0.93, 600 * ms},
	{"a tenant floods with cheap requests", 25, 1, pooled, flat(10), []load{
		{Request: client("cheap"), perSecond: step(100, 3000, 10, 60), costMs: flat(5)},
		{Request: client("dear"), perSecond: flat(25), costMs: flat(100), protected: 0.98}}, 0.93, 400 * ms},
	{"ever slower, in a flood", 60, 1, pooled, flat(30), one(flat(1000), ramp(40, 200, 60)), 0.85, 600 * ms},
	{"ever slower, 8 workers", 60, 1, pooled, flat(8), one(flat(600), ramp(20, 80, 60)), 0.85, 600 * ms},
	{"ever fewer workers, in a flood", 60, 1, pooled, ramp(40, 5, 60), one(flat(1000), flat(50)), 0.95, 400 * ms},
}

func (sc scenario) passes(got score) bool {
	return got.goodput >= sc.minGoodput && got.wait <= sc.maxWait && got.refusal <= sc.maxWait &&
		!slices.ContainsFunc(sc.loads, func(l load) bool { return got.protected < l.protected })
}

func (s score) String() string {
	return fmt.Sprintf("goodput %.3f, p99 wait %v, median refusal %v, protected %.3f", s.goodput, s.wait.Round(ms), s.refusal.Round(ms), s.protected)
}

// promised is how many of the first scenarios are the ones that Adapt is held to most closely.
const promised = 12

var plays = flag.Int("plays", 2, "how many seeds to play each scenario with")

// A play that misses an aim is logged, and followed by another. A promised scenario fails if it misses twice
// in a row, and another if seven times. Were those 1 in 30 and a third of the plays, either chance is about 1 in 1,000.
func TestScenarios(t *testing.T) {
	var missed, played int
	for i, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			for n, inARow := 0, 0; n < *plays || inARow > 0; n++ {
				seed := *firstSeed + uint64(n)
				got := simulate(sc, seed)
				if played++; sc.passes(got) {
					t.Logf("seed %d: %v", seed, got)
					inARow = 0
					continue
				}
				t.Logf("seed %d missed: %v", seed, got)
				if missed, inARow = missed+1, inARow+1; i < promised && inARow == 2 || inARow == 7 {
					t.Fatalf("want a goodput of %v, waits of at most %v, and the protected loads answered", sc.minGoodput, sc.maxWait)
				}
			}
		})
	}
	t.Logf("%d of %d plays missed an aim", missed, played)
}

func TestAShortMaxWaitStillProtectsTheOriginFromPatientClients(t *testing.T) {
	for _, maxWait := range []time.Duration{20 * ms, 100 * ms, 500 * ms} {
		for _, costMs := range []float64{50, 200} {
			capacity := 20 * 1000 / costMs
			sc := scenario{length: 60, kind: pooled, workers: flat(20), loads: []load{
				{perSecond: step(capacity/2, 2*capacity, 10, 60), costMs: flat(costMs), timeout: 1000},
			}}
			// Unprotected, the last would wait 50 s.
			if got := simulateWith(func() *Gate { return Adaptive(1, 10000, maxWait) }, sc, *firstSeed); got.goodput < 0.8 || got.wait > 5*time.Second {
				t.Errorf("%v at %v ms: %v", maxWait, costMs, got)
			}
		}
	}
}

func TestARouteThatWasSlowOnceByChanceYieldsToNoOtherForLong(t *testing.T) {
	for seed := range drawSeeds() {
		low := load{Request: Request{Route: Route{Pattern: "low"}, Priority: -1}, perSecond: flat(100), costMs: step(10, 60, 10, 11), own: unlimited()}
		sc := scenario{length: 30, kind: pooled, workers: flat(10), loads: []load{low, {perSecond: step(250, 1000, 10, 30), costMs: flat(20)}}}
		if got := simulate(sc, seed).answered[0]; got < 0.8 { // a few of the 25 s that count
			t.Errorf("seed %d: %.2f were answered", seed, got)
		}
	}
}
