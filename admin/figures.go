package admin

import (
	"cmp"
	"slices"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/inspect"
)

// none is the hit rate and the load multiple of a period without reads.
const none = -1

// figures describe a route, or all routes. Counts are since the door began, and the rest is between two samples.
type figures struct {
	doorstep.Counts
	// HitRate is a share of the reads, and LoadMultiple the answered reads for each handler run that reads caused.
	HitRate, LoadMultiple float64
	Recent                struct {
		Reads, Writes, Refused, HandlerRuns, FailedRefreshes uint64
		RunTimes                                             doorstep.RunTimes
		Reasons                                              []reason // the most frequent first
	}
}

// A reason counts the reads that did not hit, or the refusals, of one kind.
type reason struct {
	Outcome doorstep.Outcome
	Reason  string
	Count   uint64
}

// between returns what happened from one sample to a later one, in all and by route.
func between(before, now sample) (total figures, routes map[string]figures) {
	all, routes := inspect.Outcomes{}, map[string]figures{}
	for name, c := range now.Routes {
		outcomes := increase(before.outcomes[name], now.outcomes[name])
		routes[name] = figuresOf(before.Routes[name], c, outcomes)
		for label, n := range outcomes {
			all[label] += n
		}
	}
	return figuresOf(before.Counts, now.Counts, all), routes
}

// increase returns by how much each counter has risen.
func increase[K comparable](before, now map[K]uint64) map[K]uint64 {
	rise := make(map[K]uint64, len(now))
	for key, n := range now {
		rise[key] = n - before[key]
	}
	return rise
}

func figuresOf(before, now doorstep.Counts, outcomes inspect.Outcomes) figures {
	f := figures{Counts: now, HitRate: none, LoadMultiple: none}
	r := &f.Recent
	r.HandlerRuns, r.FailedRefreshes = now.HandlerRuns-before.HandlerRuns, now.FailedRefreshes-before.FailedRefreshes
	r.RunTimes = doorstep.RunTimes{
		Count: now.RunTimes.Count - before.RunTimes.Count, Sum: now.RunTimes.Sum - before.RunTimes.Sum,
		AtMost: increase(before.RunTimes.AtMost, now.RunTimes.AtMost),
	}
	var hits, answered, writeRuns float64
	reasons := map[reason]uint64{}
	for label, n := range outcomes {
		if label.Write {
			r.Writes += n
		} else {
			r.Reads += n
		}
		why := reason{Outcome: doorstep.Outcome(label.Outcome), Reason: label.Reason}
		switch {
		case n == 0, why.Outcome == doorstep.Skipped:
		case why.Outcome == doorstep.Refused:
			r.Refused += n
			reasons[why] += n
		case label.Write:
			writeRuns += float64(n)
		case label.Reason == counters.GaveUp:
			reasons[why] += n
		case why.Outcome == doorstep.Miss, why.Outcome == doorstep.Bypass:
			answered += float64(n)
			reasons[why] += n
		default:
			answered += float64(n)
			hits += float64(n)
		}
	}
	if r.Reads > 0 {
		f.HitRate, f.LoadMultiple = hits/float64(r.Reads), answered/max(float64(r.HandlerRuns)-writeRuns, 1)
	}
	for why, n := range reasons {
		r.Reasons = append(r.Reasons, reason{why.Outcome, why.Reason, n})
	}
	slices.SortFunc(r.Reasons, func(a, b reason) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Outcome, b.Outcome))
	})
	return f
}
