package admit

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	fewSamples, mostSamples = 8, 1024
	// instant stands in for a latency of zero, in seconds.
	instant = 1e-6
)

// A sample is one run in a round.
type sample struct {
	class
	expected      float64 // seconds
	compared, own bool    // expected is a known baseline, and the tenant's
	began         time.Duration
	took          float64 // seconds
	used          float64 // the runs at work beside it, and itself
	finished      bool
	failed        bool
	lent          bool // it has waited for its client
}

// isLate reports a failure that may have been a time-out.
func (s *sample) isLate() bool { return s.failed && s.took > 1.1*s.expected }

// A sampleID is a run's place in a round. It is zero for a run in none.
type sampleID struct{ round, index int }

// A plan says when a round has enough runs: at so many samples, or with a few
// after so many latencies.
type plan struct{ samples, few, latencies float64 }

// A round measures the runs that start in a stretch of time, and waits for them
// to finish. To take those that finish in a stretch would favour the quick.
type round struct {
	id      int
	samples []sample
	full    bool
	late    int
	hasLent bool

	// Of the samples' expected latencies:
	pending, total, squares, heaviest float64
}

func (r *round) reset() { *r = round{id: r.id + 1, samples: r.samples[:0]} }

// add takes a run into the round. typical is as in the last readings.
func (r *round) add(c class, now time.Duration, used int, typical float64, p plan) sampleID {
	b := c.baseline()
	expected := max(typical, instant)
	if b.weight > 0 {
		expected = b.mean
	}
	r.samples = append(r.samples, sample{class: c, expected: expected, compared: b.known(), own: b == c.tenant, began: now, used: float64(used)})
	r.pending += expected
	r.total += expected
	r.squares += expected * expected
	r.heaviest = max(r.heaviest, expected)

	// Quick runs beside slow ones add little to the sum, and so count for little.
	typical = max(typical, r.squares/r.total)
	n, worth, latencies := len(r.samples), r.total/typical, (now-r.samples[0].began).Seconds()/typical
	r.full = n >= mostSamples || worth >= 4*p.samples || worth >= p.samples && latencies >= 0.5 || float64(n) >= p.few && latencies >= p.latencies
	return sampleID{r.id, n - 1}
}

func (r *round) finish(e ending) {
	if e.sample.round != r.id {
		return
	}
	s := &r.samples[e.sample.index]
	s.took, s.finished, s.failed = e.took.Seconds(), true, e.failed
	s.used += (float64(e.usedAtEnd) - s.used) / 4 // a pool is slowed by earlier runs only, and a CPU by later ones too
	r.pending -= s.expected
	if s.expected == instant { // nothing is known yet
		r.heaviest = max(r.heaviest, s.took)
	}
	if s.isLate() {
		r.late++
	}
}

// lend hears that a run waits for its client. How long it has been going then says nothing of the origin.
func (r *round) lend(id sampleID) {
	if id.round == r.id {
		r.samples[id.index].lent, r.hasLent = true, true
	}
}

// dropLent removes such runs if they have not finished, and reports whether any sample is left.
func (r *round) dropLent() bool {
	r.samples = slices.DeleteFunc(r.samples, func(s sample) bool { return s.lent && !s.finished })
	return len(r.samples) > 0
}

// patience is how many seconds a run may take before it counts as hanging.
func (r *round) patience() float64 { return 1 + 20*r.heaviest }

// complete does not wait for the slowest tenth of the work, for runs that hang, or once many have timed out.
func (r *round) complete(now time.Duration) bool {
	if r.late >= fewSamples && r.isFailing(r.late) {
		return true
	}
	if !r.full {
		return false
	}
	waited := (now - r.samples[len(r.samples)-1].began).Seconds()
	return r.pending <= r.total/10 || waited > r.patience() && (r.hasLent || r.pending < r.total*0.99)
}

// isFailing reports that over a third of the runs were lost, and that load may be the cause.
// It is not if others were healthy, as when one route's dependency is down.
func (r *round) isFailing(lost int) bool {
	if 3*lost <= len(r.samples) {
		return false
	}
	troubled := map[*baseline]bool{}
	for _, s := range r.samples {
		troubled[s.route] = troubled[s.route] || s.failed
	}
	var healthy, took, expected float64
	for _, s := range r.samples {
		// A young baseline may have been learnt in this same congestion.
		if s.finished && !s.failed && (!troubled[s.route] || s.route.weight >= 50) {
			healthy++
			if s.compared {
				took, expected = took+s.took, expected+s.expected
			}
		}
	}
	return healthy < 2 || took > 1.5*expected
}

// isSlowAlone reports that the quarter of the runs that had least company were about as slow as the rest.
func (r *round) isSlowAlone(all reading) bool {
	samples := slices.SortedFunc(slices.Values(r.samples), func(a, b sample) int { return cmp.Compare(a.used, b.used) })
	var n, used, took, expected float64
	for _, s := range samples[:len(samples)/4] {
		if s.compared && s.finished && !s.failed {
			n, used, took, expected = n+1, used+s.used, took+s.took, expected+s.expected
		}
	}
	return n >= fewSamples && used/n < 0.65*all.used && took/expected > 0.85*all.slowdown
}

// A reading is what a round found.
type reading struct {
	used      float64 // the mean number of runs at work
	usedAtEnd float64 // and the number when the round ended
	perSecond float64 // the requests that asked for a slot
	latency   float64 // the mean, in seconds
	typical   float64 // the baseline of the runs that do most of the work
	failing   bool

	slowdown      float64 // latency over baseline; 0 if no route had a baseline
	spread        float64 // the variance of one sample's slowdown, relative to its square
	noise         float64 // the standard error of slowdown, as a share of it
	weight        float64 // how many samples stand behind the baselines
	baselineNoise float64 // and so their standard error
}

// useful is the number of runs that would give the same throughput if none
// waited inside the origin. That is Little's law.
func (r reading) useful() float64 { return r.used / r.slowdown }

// These compare the slowdown, and hold only beyond two standard errors.
func (r reading) above(x float64) bool { return r.slowdown > x*(1+2*r.noise) }
func (r reading) below(x float64) bool { return r.slowdown*(1+2*r.noise) < x }
func (r reading) slowerThan(other reading) bool {
	return r.slowdown > other.slowdown*(1+2*math.Hypot(r.noise, other.noise))
}

// read ends the round. A few samples say little of their own spread, so at least the given one is assumed.
// bound says that requests have had to wait. They may then time out early in their runs.
func (r *round) read(now time.Duration, spread float64, bound bool) reading {
	var all, used, took, expected, expectedSquares, weight float64
	lost, failed := r.late, 0
	for i := range r.samples {
		s := &r.samples[i]
		if !s.finished {
			s.took = (now - s.began).Seconds()
			if s.took > r.patience() {
				lost++
			}
		}
		if s.failed {
			failed++
		}
		if s.failed || !s.finished {
			s.took = max(s.took, s.baseline().mean) // a quick failure is no sign of a quick origin
		}
		all += s.took
		used += s.used
		if s.compared {
			took += s.took
			expected += s.expected
			expectedSquares += s.expected * s.expected
			weight += s.expected * s.baseline().weight
		}
	}
	if bound && 2*failed > len(r.samples) {
		lost = max(lost, failed)
	}
	n := float64(len(r.samples))
	result := reading{used: used / n, latency: max(all/n, instant), failing: r.isFailing(lost)}
	result.typical = result.latency
	if expected == 0 {
		return result
	}
	result.slowdown = max(took, instant) / expected
	result.typical = r.squares / r.total
	var squares float64
	for _, s := range r.samples {
		if s.compared {
			residual := s.took/result.slowdown - s.expected
			squares += residual * residual
		}
	}
	result.spread = squares / expectedSquares
	result.noise = math.Sqrt(max(result.spread, spread)*expectedSquares) / expected
	result.weight = weight / expected
	result.baselineNoise = math.Sqrt(spread / result.weight)
	return result
}
