package admit

import "slices"

const (
	smallestBatch, largestBatch = 16, 128
	// instant stands in for a latency of zero.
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
	began, took    float64
	atStart, atEnd int // the concurrency, counting itself
	outcome        outcome
}

// A batch is runs of one route that began one after another. To group runs by their
// end would favour the quick ones.
type batch struct {
	samples []sample
	running int
	round   *round  // that it is part of, or nil
	work    float64 // the cost of its runs

	sealed  bool    // it takes no more samples
	overdue bool    // those that still run are no longer counted
	read    bool    // it has given its reading
	healthy bool    // which was not slow
	clip    float64 // the most that a sample counts for: twice the median, so that a slow tail moves nothing
}

// age is the time since its last run began.
func (b *batch) age(now float64) float64 { return now - b.samples[len(b.samples)-1].began }

// A reading sums up some samples.
type reading struct {
	count, failures float64 // that look like an overload's time-outs: slower than every answer, and no mere tail
	took, during    float64 // the sums of their clipped latencies, and of their concurrencies
}

func (r reading) latency() float64     { return max(r.took/r.count, instant) }
func (r reading) concurrency() float64 { return r.during / r.count }
func (r reading) failing() bool        { return r.failures > r.count/4 }

func (r *reading) add(other reading) {
	*r = reading{r.count + other.count, r.failures + other.failures, r.took + other.took, r.during + other.during}
}

// A summary is a whole batch's reading.
type summary struct {
	reading
	quartile float64 // the lower one of the latencies
	outliers float64 // the samples that are off the median by over a factor of three
	clipped  float64 // the time that clipping took from the runs that succeeded
}

// summarize succeeds once: as soon as all runs that have not ended would be clipped.
func (b *batch) summarize(now float64) (sum summary, ok bool) {
	if !b.sealed || b.read || b.running > 0 && (2*b.running >= len(b.samples) || b.age(now) < b.clip) {
		return sum, false
	}
	times := make([]float64, 0, largestBatch)
	var slowestAnswer float64
	for i := range b.samples {
		s := &b.samples[i]
		if s.outcome == running {
			s.took = now - s.began
		}
		if s.outcome == succeeded {
			slowestAnswer = max(slowestAnswer, s.took)
		}
		if s.outcome != unmeasured {
			times = append(times, s.took)
		}
	}
	if slices.Sort(times); len(times) > 0 {
		b.clip, sum.quartile = 2*times[len(times)/2], times[len(times)/4]
	}
	b.read = b.running == 0 || b.age(now) >= b.clip
	for _, s := range b.samples {
		switch {
		case s.outcome == unmeasured:
			continue
		case s.outcome == succeeded:
			sum.clipped += max(s.took-b.clip, 0)
		case s.outcome == failed && s.took > slowestAnswer && s.took < 4*sum.quartile:
			sum.failures++
		}
		sum.add(reading{count: 1, took: min(s.took, b.clip), during: float64(s.atStart+s.atEnd) / 2})
		if s.took > 1.5*b.clip || s.took < b.clip/6 {
			sum.outliers++
		}
	}
	return sum, b.read
}
