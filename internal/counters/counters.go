// Package counters counts what happens to requests, per route pattern.
package counters

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// MaxRoutes bounds the patterns that are counted apart.
const MaxRoutes = 1000

// A Label names one way for a request to end. All parts come from fixed sets.
type Label struct {
	Outcome, Reason string
	// Foreseen is how a dry run found that it would have ended.
	Foreseen string
}

// A Route holds one pattern's counters. A memory hit touches only the atomic ones.
type Route struct {
	// Pattern is empty for requests that matched no route, and for routes past MaxRoutes.
	Pattern string

	Hits, NotModified, Runs, Refreshes, Mismatches atomic.Uint64

	mu     sync.Mutex // guards others
	others map[Label]uint64
}

// Add counts one request under label.
func (r *Route) Add(label Label) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.others[label]++
}

// A Reading is a copy of a route's counters.
type Reading struct {
	Hits, NotModified, Runs, Refreshes, Mismatches uint64
	Others                                         map[Label]uint64
}

// Read returns the counters as they stand.
func (r *Route) Read() Reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Reading{r.Hits.Load(), r.NotModified.Load(), r.Runs.Load(), r.Refreshes.Load(), r.Mismatches.Load(), maps.Clone(r.others)}
}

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
