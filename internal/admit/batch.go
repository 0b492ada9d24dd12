package admit

import (
	"math"
	"slices"
)

const (
	smallestBatch, largestBatch = 8, 128
	// instant stands in for a time of zero.
	instant = 1e-6
)

type outcome uint8

const (
	running outcome = iota
	succeeded
	failed     // perhaps by a time-out
	unmeasured // it failed early or waited for its client, and says nothing of the origin
)

// A sample is one run.
type sample struct {
	began          float64
	took           float64 // divided by scale
	scale          float64 // of its tenant
	tenant         *tenant // or nil
	atStart, atEnd int     // the concurrency, counting itself
	outcome        outcome
	waited         bool
}

// A batch is runs of one route that began one after another. To group runs by their
// end would favour the quick ones.
type batch struct {
	samples []sample
	running int

	clip    float64 // the most that a sample counts for, so that a slow tail moves nothing
	due     float64 // when those that still run will have reached it
	sealed  bool    // it takes no more samples
	overdue bool    // those that still run are no longer counted
	read    bool    // it has given its summary
	healthy bool    // which was not slow
}

func (b *batch) lastBegan() float64 { return b.samples[len(b.samples)-1].began }

// A reading sums up some samples.
type reading struct {
	count, waited float64
	failures      float64 // that look like an overload's time-outs: slower than every answer, and no mere tail
	took, during  float64 // the sums of their clipped latencies, and of their concurrencies
}

func (r reading) latency() float64     { return max(r.took/r.count, instant) }
func (r reading) concurrency() float64 { return r.during / r.count }
func (r reading) failing() bool        { return r.failures > r.count/4 }

func (r *reading) add(o reading) {
	*r = reading{r.count + o.count, r.waited + o.waited, r.failures + o.failures, r.took + o.took, r.during + o.during}
}

// A summary is a whole batch's reading.
type summary struct {
	reading
	quickest float64 // of the answers; infinite if there was none
	clipped  float64 // the time that clipping took from the answers
}

// summarize clips the samples at a multiple of their lower quartile, but not below least.
// It succeeds once: as soon as all runs that have not ended would be clipped.
func (b *batch) summarize(multiple, least, now float64) (sum summary, ok bool) {
	if !b.sealed || b.read || b.running > 0 && (4*b.running >= 3*len(b.samples) || now < b.due) {
		return sum, false
	}
	times := make([]float64, 0, largestBatch)
	var quartile, slowest float64
	sum.quickest = math.Inf(1)
	for i := range b.samples {
		s := &b.samples[i]
		if s.outcome == running {
			s.took = (now - s.began) / s.scale
		}
		if s.outcome == succeeded {
			sum.quickest, slowest = min(sum.quickest, s.took), max(slowest, s.took)
		}
		if s.outcome != unmeasured {
			times = append(times, s.took)
		}
	}
	if slices.Sort(times); len(times) > 0 {
		quartile = times[len(times)/4]
	}
	b.clip, b.due = max(multiple*quartile, least), 0
	for _, s := range b.samples {
		switch {
		case s.outcome == unmeasured:
			continue
		case s.outcome == running:
			b.due = max(b.due, s.began+b.clip*s.scale)
		case s.outcome == succeeded:
			sum.clipped += max(s.took-b.clip, 0)
		case s.took > slowest && s.took < 4*quartile:
			sum.failures++
		}
		sum.add(reading{count: 1, took: min(s.took, b.clip), during: float64(s.atStart+s.atEnd) / 2})
		if s.waited {
			sum.waited++
		}
	}
	b.read = now >= b.due
	return sum, b.read
}
