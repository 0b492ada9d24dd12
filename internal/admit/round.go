package admit

import (
	"math"
	"time"
)

const (
	fewSamples, mostSamples = 8, 1024
	// instant stands in for a latency of zero, in seconds.
	instant = 1e-6
)

type sample struct {
	class
	expected      float64 // seconds
	compared, own bool    // expected is a known baseline, and the tenant's
	began         time.Duration
	took          float64 // seconds
	finished      bool
	failed        bool
}

// A sampleID is a run's place in a round. It is zero for a run in none.
type sampleID struct{ round, index int }

// A plan says when a round has enough runs: at so many samples, or with a few
// after so many latencies.
type plan struct{ samples, latencies float64 }

// A round measures the runs that start in a stretch of time, and waits for them
// to finish. To take those that finish in a stretch would favour the quick.
type round struct {
	id      int
	samples []sample
	full    bool
	used    int // the sum over the samples of the slots in use at the start

	// Of the samples' expected latencies:
	pending, total, squares, heaviest float64
}

func (r *round) reset() { *r = round{id: r.id + 1, samples: r.samples[:0]} }

// add takes a run into the round. typical is the mean latency of all routes.
func (r *round) add(c class, now time.Duration, used int, typical float64, p plan) sampleID {
	b := c.baseline()
	expected := max(typical, instant)
	if b.weight > 0 {
		expected = b.mean
	}
	r.samples = append(r.samples, sample{class: c, expected: expected, compared: b.known(), own: b == c.tenant, began: now})
	r.used += used
	r.pending += expected
	r.total += expected
	r.squares += expected * expected
	r.heaviest = max(r.heaviest, expected)

	// Quick runs beside slow ones add little to the sum, and so count for little.
	n, worth := len(r.samples), r.total*r.total/r.squares
	latencies := (now - r.samples[0].began).Seconds() / max(typical, r.squares/r.total)
	r.full = n >= mostSamples || worth >= 4*p.samples || worth >= p.samples && latencies >= 0.5 || n >= fewSamples && latencies >= p.latencies
	return sampleID{r.id, n - 1}
}

func (r *round) finish(id sampleID, took time.Duration, failed bool) {
	if id.round == r.id {
		s := &r.samples[id.index]
		s.took, s.finished, s.failed = took.Seconds(), true, failed
		r.pending -= s.expected
	}
}

// complete does not wait for the slowest tenth of the work, nor long for runs that hang.
func (r *round) complete(now time.Duration) bool {
	if !r.full {
		return false
	}
	waited := (now - r.samples[len(r.samples)-1].began).Seconds()
	return r.pending <= r.total/10 || waited > 1+20*r.heaviest && r.pending < r.total*0.99
}

// A reading is what a round found.
type reading struct {
	used     float64 // the mean number of runs at work
	slowdown float64 // latency over baseline; 0 if no route had a baseline
	spread   float64 // the variance of one sample's slowdown, relative to its square
	noise    float64 // the standard error of slowdown, as a share of it
	latency  float64 // the mean, in seconds
	heft     float64 // the baseline of the runs that do most of the work
	failing  bool    // most runs were cut short, so the true slowdown may be far greater
}

// useful is the number of runs that would give the same throughput if none
// waited inside the origin. That is Little's law.
func (r reading) useful() float64 { return r.used / r.slowdown }

// read ends the round. A few samples say little of their own spread, so at least the given one is assumed.
func (r *round) read(now time.Duration, spread float64) reading {
	var all, took, expected, expectedSquares, failed float64
	for i := range r.samples {
		s := &r.samples[i]
		if !s.finished {
			s.took = (now - s.began).Seconds()
		}
		if s.failed || !s.finished {
			if s.took > s.expected {
				failed++
			}
			s.took = max(s.took, s.baseline().mean) // a quick failure is no sign of a quick origin
		}
		all += s.took
		if s.compared {
			took += s.took
			expected += s.expected
			expectedSquares += s.expected * s.expected
		}
	}
	n := float64(len(r.samples))
	result := reading{used: float64(r.used) / n, latency: max(all/n, instant), failing: failed > n/2}
	result.heft = result.latency
	if expected == 0 {
		return result
	}
	result.slowdown = max(took, instant) / expected
	result.heft = r.squares / r.total
	var squares float64
	for _, s := range r.samples {
		if s.compared {
			squares += math.Pow(s.took/result.slowdown-s.expected, 2)
		}
	}
	result.spread = squares / expectedSquares
	result.noise = math.Sqrt(max(result.spread, spread)*expectedSquares) / expected
	return result
}
