package counters

import (
	"slices"
	"sync/atomic"
	"time"
)

// RunBounds are the upper bounds of a Timer's buckets. One more bucket has none.
var RunBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// A Timer measures one route's handler runs.
type Timer struct {
	running, peak, sum atomic.Int64
	buckets            [len(RunBounds) + 1]atomic.Uint64
}

// A Timing is one run in progress. The zero value is none.
type Timing struct {
	timer       *Timer
	began       time.Time
	concurrency int64 // the runs in progress as it began, itself included
}

// Start begins a run, which must be ended or cancelled.
func (t *Timer) Start() Timing { return Timing{t, time.Now(), t.running.Add(1)} }

// Cancel takes back a run that turned out to lead to another layer, and not to the handler.
func (g *Timing) Cancel() {
	if g.timer != nil {
		g.timer.running.Add(-1)
		g.timer = nil
	}
}

// End counts the run.
func (g *Timing) End() {
	t := g.timer
	if t == nil {
		return
	}
	took := time.Since(g.began)
	bucket, _ := slices.BinarySearch(RunBounds[:], took)
	t.buckets[bucket].Add(1)
	t.sum.Add(int64(took))
	for peak := t.peak.Load(); peak < g.concurrency; peak = t.peak.Load() {
		t.peak.CompareAndSwap(peak, g.concurrency)
	}
	g.Cancel()
}

// Running returns the runs in progress, and the most that there have been at once.
func (t *Timer) Running() (now, peak int) {
	n := t.running.Load()
	return int(n), int(max(n, t.peak.Load()))
}

// Ended returns how many runs fell into each bucket, and the sum of their times.
func (t *Timer) Ended() (buckets [len(RunBounds) + 1]uint64, sum time.Duration) {
	for i := range buckets {
		buckets[i] = t.buckets[i].Load()
	}
	return buckets, time.Duration(t.sum.Load())
}
