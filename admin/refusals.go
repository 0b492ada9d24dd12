package admin

import (
	"cmp"
	"slices"
	"time"
)

const (
	// ongoingWithin is how recent a refusal must be to count as going on now.
	ongoingWithin = 2 * interval
	// A pause of refusalGap ends a period of refusals. It then stays on the page for refusalMemory.
	refusalGap    = time.Minute
	refusalMemory = time.Hour
)

// A refuser is one layer on one route.
type refuser struct {
	Route, Layer string
	// Ceiling says which, counted from 1 in the order of the report's Ceilings.
	Ceiling int `json:",omitempty"`
}

// A refusal is a period in which a layer has refused a route's requests. Its times are up to an interval late.
type refusal struct {
	refuser
	Since, Until time.Time
	Ongoing      bool
	Count        uint64
}

// A refusalLog finds those periods by watching the counters rise.
type refusalLog struct {
	counts map[refuser]uint64
	latest map[refuser]refusal
}

func newRefusalLog(s sample) refusalLog { return refusalLog{countRefusals(s), map[refuser]refusal{}} }

func countRefusals(s sample) map[refuser]uint64 {
	counts := map[refuser]uint64{}
	for route, c := range s.Routes {
		for layer, n := range c.Refusals {
			counts[refuser{Route: route, Layer: layer}] = n
		}
		delete(counts, refuser{Route: route, Layer: "ceiling"}) // each has a count of its own
	}
	for i, ceiling := range s.Ceilings {
		for route, n := range ceiling.Refusals {
			counts[refuser{route, "ceiling", i + 1}] = n
		}
	}
	return counts
}

func (l *refusalLog) update(now sample) {
	counts := countRefusals(now)
	for who, n := range counts {
		if n <= l.counts[who] {
			continue
		}
		r := l.latest[who]
		if now.time.Sub(r.Until) > refusalGap {
			r = refusal{refuser: who, Since: now.time}
		}
		r.Until, r.Count = now.time, r.Count+n-l.counts[who]
		l.latest[who] = r
	}
	l.counts = counts
}

// list returns each refuser's latest period, the most recent first.
func (l *refusalLog) list(now time.Time) (list []refusal) {
	for _, r := range l.latest {
		if ago := now.Sub(r.Until); ago <= refusalMemory {
			r.Ongoing = ago <= ongoingWithin
			list = append(list, r)
		}
	}
	slices.SortFunc(list, func(a, b refusal) int {
		return cmp.Or(b.Until.Compare(a.Until), cmp.Compare(a.Route, b.Route), cmp.Compare(a.Layer, b.Layer), a.Ceiling-b.Ceiling)
	})
	return list
}
