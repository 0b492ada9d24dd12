package admin

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/inspect"
)

const (
	maxPaths   = 20
	maxEntries = 50
)

// A report is all that the page shows, and is its JSON too.
type report struct {
	notice
	MayAct bool

	Total  counts
	Routes []route // those that run the handler most come first
	// History is the last few minutes, oldest first.
	History []point

	Ceiling, DryRunCeiling doorstep.CeilingStats
	Memory                 struct{ Bytes, Limit, Evictions, Forgotten uint64 }
	Redis                  struct {
		State    string // "none", "connected" or "away"
		Unshared map[string]uint64
	}

	MostRead   []inspect.Path
	Mismatches []doorstep.Mismatch // the latest first
	Stored     *stored             `json:",omitempty"`
}

type counts struct {
	doorstep.Counts
	HitRate, LoadMultiple float64
}

func countsOf(c doorstep.Counts) counts { return counts{c, c.HitRate(), c.LoadMultiple()} }

type route struct {
	Route     string
	Suspended bool
	counts
	Advice []doorstep.Advice
	// HitRates goes with History. It is -1 where the route had no request.
	HitRates []float64
}

// stored is what memory holds for one URL.
type stored struct {
	URL     string
	Count   int
	Entries []inspect.Entry // the youngest maxEntries
}

func (p *page) report() *report {
	stats := p.door.Stats()
	rep := &report{
		Total: countsOf(stats.Counts), History: p.history.all(), Ceiling: stats.CeilingStats, DryRunCeiling: stats.DryRunCeiling,
		MostRead: p.view.MostRead(maxPaths), Mismatches: stats.Mismatches,
	}
	slices.Reverse(rep.Mismatches)
	m := &rep.Memory
	m.Bytes, m.Limit, m.Evictions, m.Forgotten = stats.MemoryBytes, stats.MemoryLimit, stats.Evictions, stats.Forgotten
	rep.Redis.State, rep.Redis.Unshared = "none", stats.Unshared
	if stats.BreakerOpen {
		rep.Redis.State = "away"
	} else if p.view.InFleet {
		rep.Redis.State = "connected"
	}

	advice := map[string][]doorstep.Advice{}
	for _, a := range p.door.Advice() {
		advice[a.Route] = append(advice[a.Route], a)
	}
	for name, c := range stats.Routes {
		r := route{Route: name, Suspended: slices.Contains(stats.Suspended, name), counts: countsOf(c), Advice: advice[name]}
		for _, point := range rep.History {
			rate, ok := point.hitRates[name]
			if !ok {
				rate = none
			}
			r.HitRates = append(r.HitRates, rate)
		}
		rep.Routes = append(rep.Routes, r)
	}
	slices.SortFunc(rep.Routes, func(a, b route) int {
		return cmp.Or(cmp.Compare(b.HandlerRuns, a.HandlerRuns), strings.Compare(a.Route, b.Route))
	})
	return rep
}

func (p *page) lookUp(target string) (*stored, error) {
	withoutFragment, _, _ := strings.Cut(target, "#")
	u, err := url.ParseRequestURI(withoutFragment)
	if err != nil || u.Opaque != "" {
		return nil, errors.New(`that is no URL or path; give one such as "/products/42"`)
	}
	entries := p.view.Stored(u)
	return &stored{URL: target, Count: len(entries), Entries: entries[:min(len(entries), maxEntries)]}, nil
}
