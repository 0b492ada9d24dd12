// Package counters counts what happens to requests, per route pattern.
package counters

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Unmatched is shown for the empty pattern.
const Unmatched = "(unmatched)"

// MaxRoutes bounds the patterns that are counted apart.
const MaxRoutes = 1000

// An Outcome is how a request ended at the door.
type Outcome string

// The outcomes. Package middleware describes them.
const (
	Hit      Outcome = "hit"
	Stale    Outcome = "stale"
	Miss     Outcome = "miss"
	Follower Outcome = "follower"
	Bypass   Outcome = "bypass"
	Skipped  Outcome = "skipped"
	Refused  Outcome = "refused"
)

// WentOn reports whether a layer that gives this outcome has handed the request on.
func (o Outcome) WentOn() bool { return o == Miss || o == Bypass }

// Reasons that refine an outcome.
const (
	FromMemory      = "memory"
	FromRedis       = "redis"
	WhileRevalidate = "stale-while-revalidate"
	IfError         = "stale-if-error"
	Uncached        = "uncached" // a bypass through a chain without a cache
	DryRun          = "dry-run"
	Suspended       = "suspended"
	GaveUp          = "gave-up"
)

// Why a request found nothing to be served. Where its response was not stored either, a miss has that reason instead.
const (
	Cold        = "cold"
	Variant     = "variant"
	Expired     = "expired"
	Invalidated = "invalidated"
	Evicted     = "evicted"
	Reload      = "reload"
)

// A Label names one way for a request to end. All parts come from fixed sets.
type Label struct {
	Outcome Outcome
	Reason  string
	// Predicted is how a dry run found that it would have ended.
	Predicted Outcome
}

// MemoryHit is the label of most requests.
var MemoryHit = Label{Outcome: Hit, Reason: FromMemory}

// A Route holds one pattern's counters. A memory hit touches only the atomic ones.
type Route struct {
	// Pattern is empty for requests that matched no route, and for routes past MaxRoutes.
	Pattern string

	NotModified, Runs, Refreshes, FailedRefreshes, Mismatches atomic.Uint64
	Timer                                                     Timer
	// Suspended reports that an operator has switched off its caching.
	Suspended atomic.Bool

	hits   atomic.Uint64
	inUse  atomic.Bool
	mu     sync.Mutex // guards others
	others map[Label]uint64
}

// Count counts one request.
func (r *Route) Count(label Label, handlerRan, notModified bool) {
	if handlerRan {
		r.Runs.Add(1)
	}
	if notModified {
		r.NotModified.Add(1)
	}
	if label == MemoryHit {
		r.hits.Add(1)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.others[label]++
}

// MarkInUse records that one of the route's pages was asked for again, and was no hit.
func (r *Route) MarkInUse() { r.inUse.Store(true) }

// InUse reports whether any of the route's pages has been asked for again.
func (r *Route) InUse() bool { return r.hits.Load() > 0 || r.inUse.Load() }

// Requests returns how many requests have ended in each way.
func (r *Route) Requests() map[Label]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := maps.Clone(r.others)
	counts[MemoryHit] = r.hits.Load()
	return counts
}

// Total returns how many requests have ended.
func (r *Route) Total() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	total := r.hits.Load()
	for _, n := range r.others {
		total += n
	}
	return total
}

// Name returns the pattern as it is shown.
func (r *Route) Name() string { return cmp.Or(r.Pattern, Unmatched) }

// A Table holds the routes seen so far. The zero value is ready.
type Table struct {
	mu     sync.RWMutex // guards routes
	routes map[string]*Route
}

// Route returns the counters for pattern.
func (t *Table) Route(pattern string) *Route {
	t.mu.RLock()
	r := t.routes[pattern]
	t.mu.RUnlock()
	if r != nil {
		return r
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.routes == nil {
		t.routes = map[string]*Route{}
	}
	if t.routes[pattern] == nil && len(t.routes) >= MaxRoutes {
		pattern = ""
	}
	if t.routes[pattern] == nil {
		pattern = strings.Clone(pattern) // it may be part of a request
		t.routes[pattern] = &Route{Pattern: pattern, others: map[Label]uint64{}}
	}
	return t.routes[pattern]
}

// All returns every route, in no order.
func (t *Table) All() []*Route {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.routes))
}
