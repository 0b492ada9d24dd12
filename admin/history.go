package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/doorstep/doorstep"
)

const (
	interval  = 5 * time.Second
	maxPoints = 60
	// none stands for the hit rate of an interval without requests.
	none = -1
)

// A point describes the interval that ends at its Time.
type point struct {
	Time                                                time.Time
	RequestsPerSecond, RunsPerSecond, RefusalsPerSecond float64
	HitRate                                             float64
	Running                                             int
	MemoryBytes                                         uint64
	hitRates                                            map[string]float64 // of the routes that had requests
}

// A history holds the latest points.
type history struct {
	mu     sync.Mutex
	points []point
}

// record returns a history that gains a point every interval, until life ends.
func record(life context.Context, door *doorstep.Door) *history {
	h := new(history)
	go func(before doorstep.Stats, then time.Time) {
		for ticks := time.Tick(interval); ; {
			select {
			case <-life.Done():
				return
			case <-ticks:
			}
			stats, now := door.Stats(), time.Now()
			h.add(between(before, stats, now, now.Sub(then).Seconds()))
			before, then = stats, now
		}
	}(door.Stats(), time.Now())
	return h
}

func between(before, after doorstep.Stats, now time.Time, seconds float64) point {
	p := point{
		Time:              now,
		RequestsPerSecond: float64(after.Requests-before.Requests) / seconds,
		RunsPerSecond:     float64(after.HandlerRuns-before.HandlerRuns) / seconds,
		RefusalsPerSecond: float64(sum(after.Refusals)-sum(before.Refusals)) / seconds,
		HitRate:           hitRate(before.Counts, after.Counts),
		Running:           after.Running,
		MemoryBytes:       after.MemoryBytes,
		hitRates:          map[string]float64{},
	}
	for name, c := range after.Routes {
		if rate := hitRate(before.Routes[name], c); rate != none {
			p.hitRates[name] = rate
		}
	}
	return p
}

func hitRate(before, after doorstep.Counts) float64 {
	if after.Requests == before.Requests {
		return none
	}
	return doorstep.Counts{
		Requests: after.Requests - before.Requests, MemoryHits: after.MemoryHits - before.MemoryHits,
		RedisHits: after.RedisHits - before.RedisHits, Stale: after.Stale - before.Stale,
		Followers: after.Followers - before.Followers, GaveUp: after.GaveUp - before.GaveUp,
	}.HitRate()
}

func sum(counts map[string]uint64) (total uint64) {
	for _, n := range counts {
		total += n
	}
	return total
}

func (h *history) add(p point) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.points = append(h.points[max(len(h.points)-maxPoints+1, 0):], p)
}

func (h *history) all() []point {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.points)
}
