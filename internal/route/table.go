package route

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
)

// Unmatched is shown for the empty pattern.
const Unmatched = "(unmatched)"

// maxRoutes bounds the patterns that are kept apart.
const maxRoutes = 1000

// A Route is what a node keeps for one pattern.
type Route struct {
	// Pattern is empty for requests that matched no route, and for routes past maxRoutes.
	Pattern string
	// Suspended reports that an operator has switched off its caching.
	Suspended atomic.Bool
	// InUse reports that one of its pages has been asked for again.
	InUse atomic.Bool
	// CheckCredit grows with each hit, towards the next check.
	CheckCredit atomic.Uint64
	// DiffersOnEveryRun reports that one of its pages does, and that this has been logged.
	DiffersOnEveryRun atomic.Bool
	lastRun           atomic.Int64 // a Duration
	counters.Counts
}

// Name returns the pattern as it is shown.
func (r *Route) Name() string { return cmp.Or(r.Pattern, Unmatched) }

// Ran records how long a shared run took to succeed.
func (r *Route) Ran(took time.Duration) { r.lastRun.Store(int64(took)) }

// Stall returns after how long a run counts as stalled. That is longer on a route whose runs are always slow.
func (r *Route) Stall(least time.Duration) time.Duration {
	return max(least, 2*time.Duration(r.lastRun.Load()))
}

// A Table holds the routes seen so far. The zero value is ready.
type Table struct {
	mu     sync.RWMutex // guards routes
	routes map[string]*Route
}

// Route returns the route for pattern.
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
	if t.routes[pattern] == nil && len(t.routes) >= maxRoutes {
		pattern = ""
	}
	if t.routes[pattern] == nil {
		pattern = strings.Clone(pattern) // it may be part of a request
		t.routes[pattern] = &Route{Pattern: pattern}
	}
	return t.routes[pattern]
}

// All returns every route, in no order.
func (t *Table) All() []*Route {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.routes))
}
