package admin

import (
	"slices"
	"sync"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/inspect"
)

const (
	interval  = 5 * time.Second
	maxPoints = 60
	// recentSamples span a minute.
	recentSamples = 13
)

// A sample is the door's counters at one time.
type sample struct {
	doorstep.Stats
	time     time.Time
	outcomes map[string]inspect.Outcomes // by route
}

// A point describes the interval that ends at its Time.
type point struct {
	Time                                                time.Time
	RequestsPerSecond, RunsPerSecond, RefusalsPerSecond float64
	HitRate                                             float64
	Running                                             int
	MemoryBytes                                         uint64
	hitRates                                            map[string]float64 // by route
}

// A history samples the door's counters, to show when things happened.
type history struct {
	door *doorstep.Door
	view inspect.View

	mu       sync.Mutex // guards the fields below
	samples  []sample   // the latest recentSamples, oldest first
	points   []point    // the latest maxPoints, oldest first
	refusals refusalLog
}

// record returns a history that gains a point every interval, until the door is closed.
func record(door *doorstep.Door, view inspect.View) *history {
	h := &history{door: door, view: view}
	h.samples = []sample{h.sample()}
	h.refusals = newRefusalLog(h.samples[0])
	go func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-view.Life.Done():
				return
			case <-ticks:
				h.addPoint()
			}
		}
	}()
	return h
}

func (h *history) sample() sample { return sample{h.door.Stats(), time.Now(), h.view.Outcomes()} }

func (h *history) addPoint() {
	h.mu.Lock()
	defer h.mu.Unlock()
	before, now := h.samples[len(h.samples)-1], h.sample()
	total, routes := between(before, now)
	seconds := max(now.time.Sub(before.time), time.Millisecond).Seconds()
	p := point{
		Time:              now.time,
		RequestsPerSecond: float64(total.Recent.Reads+total.Recent.Writes) / seconds,
		RunsPerSecond:     float64(total.Recent.HandlerRuns) / seconds,
		RefusalsPerSecond: float64(total.Recent.Refused) / seconds,
		HitRate:           total.HitRate,
		Running:           now.Running,
		MemoryBytes:       now.MemoryBytes,
		hitRates:          map[string]float64{},
	}
	for name, f := range routes {
		p.hitRates[name] = f.HitRate
	}
	h.samples, h.points = appendLatest(h.samples, now, recentSamples), appendLatest(h.points, p, maxPoints)
	h.refusals.update(now)
}

// read returns the counters as they were about a minute ago and as they are, and what is remembered.
func (h *history) read() (before, now sample, points []point, refusals []refusal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now = h.sample()
	h.refusals.update(now)
	return h.samples[0], now, slices.Clone(h.points), h.refusals.list(now.time)
}

// appendLatest appends item, and keeps the last n.
func appendLatest[T any](list []T, item T, n int) []T {
	return append(slices.Delete(list, 0, max(len(list)+1-n, 0)), item)
}
