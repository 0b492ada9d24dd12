package middleware_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/metrics"
)

// A diary is an origin that takes a while, and notes the paths in the order that they began.
type diary struct {
	delay time.Duration
	mu    sync.Mutex
	paths []string
}

func (d *diary) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	d.paths = append(d.paths, r.URL.Path)
	d.mu.Unlock()
	time.Sleep(d.delay)
	kit.Say(w, "body")
}

// want checks the paths since it was last called.
func (d *diary) want(t *testing.T, paths string) {
	t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if got := strings.Join(d.paths, " "); got != paths {
		t.Errorf("the origin ran %q, want %q", got, paths)
	}
	d.paths = nil
}

// A stream is requests at a steady rate, each with a URL of its own.
type stream struct {
	h         http.Handler
	perSecond int
	headers   []string
}

// sendFor plays the streams side by side, and returns the replies to each.
func sendFor(seconds int, streams ...stream) [][]kit.Reply {
	replies := make([][]kit.Reply, len(streams))
	var wg sync.WaitGroup
	for n, s := range streams {
		replies[n] = make([]kit.Reply, seconds*s.perSecond)
		wg.Go(func() {
			for i := range replies[n] {
				wg.Go(func() { replies[n][i] = kit.Get(s.h, fmt.Sprint("/", n, "/", i), s.headers...) })
				time.Sleep(time.Second / time.Duration(s.perSecond))
			}
		})
	}
	wg.Wait()
	return replies
}

func answered(replies []kit.Reply) float64 {
	return float64(kit.Count(replies, 200)) / float64(len(replies))
}

// pooled is an origin with so many workers, each of which takes 20 ms.
func pooled(workers int) http.HandlerFunc {
	pool := make(chan struct{}, workers)
	return func(w http.ResponseWriter, _ *http.Request) {
		pool <- struct{}{}
		time.Sleep(20 * time.Millisecond)
		<-pool
		kit.Say(w, "body")
	}
}

func TestAdaptFindsTheCapacityAndRefusesQuickly(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Adapt(doorstep.Adaptive{}).Handler(pooled(4))
		replies := sendFor(6, stream{h: h, perSecond: 600})[0][1800:]
		if share := answered(replies); share < 0.95/3 {
			t.Errorf("%.3f were answered, of a possible third", share)
		}
		waits := map[string]bool{}
		for _, r := range replies {
			if r.Code != 200 {
				r.WantStatus(t, 503, "Cache-Control: no-store")
				waits[r.Field("Retry-After")] = true
			}
			if r.Took > 250*time.Millisecond {
				t.Fatalf("a %d took %v", r.Code, r.Took)
			}
		}
		if len(waits) != 3 || !waits["1"] || !waits["2"] || !waits["3"] {
			t.Errorf("Retry-After was %v", waits)
		}
		if s := door.Stats(); s.CeilingSize < 3 || s.CeilingSize > 8 || s.CeilingUsed+s.CeilingWaiting != 0 {
			t.Errorf("%+v", s.CeilingStats)
		}
		kit.Pass(time.Second)
		wantCount(t, herd(100, h, "/"), 200, 100) // a burst may wait again
	})
}

func TestTheLimitKeepsToItsBounds(t *testing.T) {
	for _, c := range []struct{ min, max, workers, want int }{{20, 0, 2, 20}, {0, 3, 100, 3}, {150, 150, 2, 150}} {
		kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
			sendFor(5, stream{h: door.Chain().Adapt(doorstep.Adaptive{Min: c.min, Max: c.max}).Handler(pooled(c.workers)), perSecond: 250})
			if s := door.Stats(); s.CeilingSize < c.want || s.CeilingSize > c.want*3/2 || c.max > 0 && s.CeilingPeak != c.max {
				t.Errorf("%+v: %+v", c, s.CeilingStats)
			}
		})
	}
}

func TestWhoGoesFirst(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := &diary{delay: 10 * time.Millisecond}
		chain := kit.Public(door, doorstep.Policy{TTL: time.Minute, StaleWhileRevalidate: time.Hour}).Adapt(doorstep.Adaptive{Max: 1})
		low, normal, high := chain.Priority(doorstep.Low).Handler(origin), chain.Handler(origin), chain.Priority(doorstep.High).Handler(origin)
		kit.Get(high, "/refresh")
		kit.Pass(2 * time.Minute)
		origin.want(t, "/refresh")

		kit.StartGet(normal, "/holder")
		kit.StartGet(high, "/refresh")
		kit.StartGet(low, "/low")
		kit.StartGet(normal, "/first")
		kit.StartGet(normal, "/second")
		for range 3 {
			kit.StartGet(normal, "/followed")
		}
		kit.StartGet(high, "/high")
		kit.Pass(time.Second)
		origin.want(t, "/holder /high /followed /first /second /low /refresh")
	})
}

func TestAStaleAnswerGivesWayToARequestWithout(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := &diary{delay: 100 * time.Millisecond}
		chain := kit.Public(door, doorstep.Policy{TTL: time.Minute, StaleIfError: time.Hour}).Adapt(doorstep.Adaptive{Max: 1})
		low, high := chain.Priority(doorstep.Low).Handler(origin), chain.Priority(doorstep.High).Handler(origin)
		kit.Get(high, "/stale")
		kit.Pass(2 * time.Minute)

		kit.StartGet(low, "/holder")
		stale, cold := kit.StartGet(high, "/stale"), kit.StartGet(low, "/cold")
		stale.Wait().Want(t, 200, "body", "Age: 120")
		cold.Wait().WantStatus(t, 200)
		origin.want(t, "/stale /holder /cold")
	})
}

func TestAnOverloadRefusesTheLowestPriority(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain, origin := door.Chain().Adapt(doorstep.Adaptive{Max: 4}), pooled(4) // 200 a second
		replies := sendFor(6,
			stream{h: chain.Priority(doorstep.High).Handler(origin), perSecond: 120},
			stream{h: chain.Handler(origin), perSecond: 160},
			stream{h: chain.Priority(doorstep.Low).Handler(origin), perSecond: 100})
		if high, normal, low := answered(replies[0]), answered(replies[1]), answered(replies[2]); high < 1 || normal < 0.4 || low > 0.05 {
			t.Errorf("answered: High %.2f, Normal %.2f, Low %.2f", high, normal, low)
		}
	})
}

func TestTenantsShareTheOriginsTime(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := door.Chain().Adapt(doorstep.Adaptive{Min: 4, Max: 4, Tenant: doorstep.ByHeader("X-Tenant")})
		tenant := func(name string, cost time.Duration, perSecond int) stream {
			return stream{chain.Handler(kit.Numbered(cost)), perSecond, []string{"X-Tenant: " + name}}
		}
		replies := sendFor(10, tenant("cheap", 10*time.Millisecond, 400), tenant("dear", 100*time.Millisecond, 100), tenant("quiet", 20*time.Millisecond, 20))
		cheap, dear := 0.01*float64(kit.Count(replies[0], 200)), 0.1*float64(kit.Count(replies[1], 200))
		if quiet := answered(replies[2]); math.Abs(cheap-18) > 2 || math.Abs(dear-18) > 2 || quiet < 0.98 {
			t.Errorf("of 36 spare seconds, the cheap tenant had %.1f and the dear one %.1f; %.2f of the quiet one's were answered", cheap, dear, quiet)
		}
	})
}

func TestAWaiterLeavesWithItsClientOrAtMaxWait(t *testing.T) {
	for name, c := range map[string]struct{ setting, want time.Duration }{"default": {0, time.Second}, "set": {3 * time.Second, 3 * time.Second}} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			origin := &diary{delay: time.Minute}
			h := kit.Public(door, kit.Minute).Adapt(doorstep.Adaptive{Max: 1, MaxWait: c.setting}).Handler(origin)
			holder := kit.StartGet(h, "/holder")
			patient, read, write := kit.StartGet(h, "/patient"), kit.StartGet(h, "/read"), kit.Start(h, kit.Request("PUT", "/write"))
			read.Cancel()
			write.Cancel()
			synctest.Wait()
			if waiting := door.Stats().CeilingWaiting; waiting != 1 {
				t.Errorf("%d wait, want 1", waiting)
			}
			wantTook(t, write.Wait(), 0)
			wantMention(t, patient.Wait(), 503, "Adapt")
			wantTook(t, patient.Wait(), c.want)
			holder.Wait()
			origin.want(t, "/holder")
		})
	}
}

func TestWaitersAreBoundedAndTheLowestMakesRoom(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain, origin := door.Chain().Adapt(doorstep.Adaptive{Max: 1}), kit.Numbered(600*time.Millisecond)
		for range 2100 {
			go kit.Get(chain.Handler(origin), "/")
		}
		synctest.Wait()
		high := kit.StartGet(chain.Priority(doorstep.High).Handler(origin), "/")
		wantTook(t, kit.Get(chain.Handler(origin), "/"), 0)
		if waiting := door.Stats().CeilingWaiting; waiting != 2048 {
			t.Errorf("%d wait", waiting)
		}
		high.Wait().Want(t, 200, "v2")
	})
}

func wantSeries(t *testing.T, door *doorstep.Door, prefix string, want map[string]float64) {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(door))
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		if name, ok := strings.CutPrefix(family.GetName(), prefix); ok {
			got[name] = family.GetMetric()[0].GetGauge().GetValue() + family.GetMetric()[0].GetCounter().GetValue()
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", prefix, got, want)
	}
}

func TestStatsGiveTheLimitThePeakAndTheWaits(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Adapt(doorstep.Adaptive{Max: 2}).Handler(kit.Numbered(250 * time.Millisecond))
		for range 5 {
			kit.StartGet(h, "/")
		}
		kit.Pass(300 * time.Millisecond)
		want := doorstep.CeilingStats{CeilingUsed: 2, CeilingSize: 2, CeilingPeak: 2, CeilingWaiting: 1, CeilingWaits: 2, CeilingWaited: 500 * time.Millisecond}
		if got := door.Stats().CeilingStats; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		kit.Pass(time.Second)
		wantSeries(t, door, "doorstep_ceiling_", map[string]float64{"used": 0, "size": 2, "peak": 2, "waiting": 0, "waits_total": 3, "wait_seconds_total": 1})
	})
}

func TestADryRunOfAdaptDelaysNobody(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Adapt(doorstep.Adaptive{Max: 2}).DryRun(true).Handler(kit.Numbered(250 * time.Millisecond))
		calls := []*kit.Call{kit.StartGet(h, "/"), kit.StartGet(h, "/")}
		kit.Pass(125 * time.Millisecond)
		for _, call := range append(calls, kit.StartGet(h, "/")) {
			call.Wait().WantStatus(t, 200)
			wantTook(t, call.Wait(), 250*time.Millisecond)
		}
		kit.Pass(time.Second)
		if live := door.Stats().CeilingStats; live != (doorstep.CeilingStats{}) {
			t.Errorf("the live ceilings have %+v", live)
		}
		wantSeries(t, door, "doorstep_dry_run_ceiling_", map[string]float64{"used": 0, "size": 2, "peak": 2, "waiting": 0, "waits_total": 1, "wait_seconds_total": 0.125})
	})
}

func TestADryRunOfAdaptPredictsWhatAnOverloadWouldShed(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Adapt(doorstep.Adaptive{Max: 4}).DryRun(true).Handler(kit.Numbered(20 * time.Millisecond))
		wantCount(t, sendFor(5, stream{h: h, perSecond: 600})[0], 200, 3000)
		if shed := door.Stats().DryRun.Shed; shed < 1700 || shed > 2100 {
			t.Errorf("%d would have been shed, want about 2,000", shed)
		}
	})
}

// The origin has 6 connections, for which a request waits 500 ms at most, and 130 requests a second.
func TestAdaptRefusesNoBurstThatTheOriginCanServeInTime(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		burst       int
		over, query time.Duration
		earlier     int // a burst before the origin slows down
	}{{333, 100 * ms, 4 * ms, 0}, {333, 300 * ms, 4 * ms, 0}, {333, 100 * ms, 8 * ms, 0}, {333, 300 * ms, 8 * ms, 0}, {36, 0, 31 * ms, 0}, {36, 0, 31 * ms, 500}} {
		kit.Bubble(t, fmt.Sprint(c), func(t *testing.T, door *doorstep.Door) {
			pool, start := make(chan struct{}, 6), time.Now()
			h := door.Chain().Adapt(doorstep.Adaptive{}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				select {
				case pool <- struct{}{}:
					defer func() { <-pool }()
				case <-time.After(500 * ms):
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				if time.Since(start) < 6*time.Second {
					time.Sleep(4 * ms)
				} else {
					time.Sleep(c.query)
				}
			}))
			var due []time.Duration
			random := rand.New(rand.NewPCG(1, 1))
			for at := time.Duration(0); at < 10*time.Second; at += time.Duration(random.ExpFloat64() * 1e9 / 130) {
				due = append(due, at)
			}
			for i := range c.burst {
				due = append(due, 8*time.Second+c.over*time.Duration(i)/time.Duration(c.burst))
			}
			due = append(due, slices.Repeat([]time.Duration{2 * time.Second}, c.earlier)...)
			wantCount(t, kit.Herd(len(due), func(i int) kit.Reply {
				time.Sleep(due[i])
				return kit.Get(h, "/")
			}), 200, len(due))
		})
	}
}
