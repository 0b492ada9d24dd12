package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/inspect"
	"github.com/doorstep/doorstep/internal/invalidation"
)

const (
	maxPaths   = 20
	maxEntries = 200
)

// A report is all that the page shows, and is its JSON too.
type report struct {
	notice
	MayAct bool
	LookUp string `json:"-"` // as it was typed

	// The recent figures run from RecentSince to Time.
	RecentSince, Time time.Time
	Total             figures
	Routes            []route // those that have lately run the handler most come first
	// History is the last few minutes, oldest first.
	History  []point
	Refusals []refusal

	Ceilings               []ceiling
	Ceiling, DryRunCeiling doorstep.CeilingStats // sums
	Memory                 struct{ Bytes, Limit, Evictions, Forgotten uint64 }
	Redis                  struct {
		State                    string    // "none", "connected" or "away"
		AwaySince                time.Time `json:",omitzero"`
		Unshared, RecentUnshared map[string]uint64
	}

	MostRead   []inspect.Path
	Mismatches []doorstep.Mismatch // the latest first
	Stored     *stored             `json:",omitempty"`
}

type route struct {
	Route string
	// Cached reports that reads have met a cache or a single-flight, so that there is something to suspend.
	Cached, Suspended bool
	figures
	Advice []doorstep.Advice
	// HitRates goes with History. It is -1 where the route had no read.
	HitRates []float64
}

type ceiling struct {
	Number int
	doorstep.CeilingState
}

// stored is what memory holds for one path.
type stored struct {
	URL     string
	Count   int
	Entries []inspect.Entry // at most maxEntries
}

func (p *page) report() *report {
	before, now, points, refusals := p.history.read()
	total, routes := between(before, now)
	rep := &report{
		RecentSince: before.time, Time: now.time, Total: total, History: points, Refusals: refusals,
		Ceiling: now.CeilingStats, DryRunCeiling: now.DryRunCeiling, MostRead: p.view.MostRead(maxPaths), Mismatches: now.Mismatches,
	}
	slices.Reverse(rep.Mismatches)
	for i, state := range now.Ceilings {
		if len(state.Refusals) > 0 { // it lists every route that has met the ceiling
			rep.Ceilings = append(rep.Ceilings, ceiling{i + 1, state})
		}
	}
	m := &rep.Memory
	m.Bytes, m.Limit, m.Evictions, m.Forgotten = now.MemoryBytes, now.MemoryLimit, now.Evictions, now.Forgotten
	redis := &rep.Redis
	redis.State, redis.Unshared, redis.RecentUnshared = "none", now.Unshared, increase(before.Unshared, now.Unshared)
	if p.view.Fleet != nil {
		redis.State = "connected"
		if since, lost := p.view.Fleet.Lost(); lost || now.BreakerOpen {
			redis.State, redis.AwaySince = "away", since
		}
	}

	advice := map[string][]doorstep.Advice{}
	for _, a := range p.door.Advice() {
		advice[a.Route] = append(advice[a.Route], a)
	}
	for name, f := range routes {
		r := route{Route: name, Cached: now.outcomes[name].Cached(), Suspended: slices.Contains(now.Suspended, name), figures: f, Advice: advice[name]}
		for _, point := range points {
			rate, ok := point.hitRates[name]
			if !ok {
				rate = none
			}
			r.HitRates = append(r.HitRates, rate)
		}
		rep.Routes = append(rep.Routes, r)
	}
	slices.SortFunc(rep.Routes, func(a, b route) int {
		return cmp.Or(cmp.Compare(b.Recent.HandlerRuns, a.Recent.HandlerRuns), strings.Compare(a.Route, b.Route))
	})
	return rep
}

// lookUp lists the responses to a URL's path. Those to its own query come first.
func (p *page) lookUp(target string) (*stored, error) {
	u, err := invalidation.ParseURL(withScheme(target))
	if err != nil {
		return nil, err
	}
	entries := p.view.Stored(u)
	return &stored{URL: target, Count: len(entries), Entries: entries[:min(len(entries), maxEntries)]}, nil
}
