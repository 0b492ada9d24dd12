package request

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// A Demand says how much a handler run is wanted, for the layers that may refuse it.
// The zero value describes a run for one client.
type Demand struct {
	// HasStale reports that a stored response can stand in for a refusal.
	HasStale bool
	// InUse reports that the key has been asked for before.
	InUse bool
	// Waiting counts the other requests that wait for the run. It may be nil.
	Waiting interface{ Followers() int }
	// Since, unless zero, is when the request began to wait behind another's run.
	// That time counts against its wait for a slot.
	Since time.Time
}

// A Run collects what a handler, or a chain nested in it, says about a response that
// may be shared. That holds for the runs around it too. A nil *Run ignores everything.
type Run struct {
	// Seq is the latest invalidation from before the run began.
	Seq    uint64
	Demand Demand
	// Dry reports that the run is only watched, so it is in no flight.
	Dry bool

	scope scope
	outer *Run

	mu        sync.Mutex // guards the fields below
	tags      []invalidation.Tag
	forbidden httpcache.Reason
}

// Attach returns the context for the handler, through which it reaches r.
func (r *Run) Attach(ctx context.Context) context.Context {
	r.scope = scopeWithin(ctx)
	r.outer, r.scope.run = r.scope.run, r
	return &r.scope
}

// DemandOf returns the demand for the run that ctx is inside of.
func DemandOf(ctx context.Context) Demand {
	if _, r := Find(ctx); r != nil {
		return r.Demand
	}
	return Demand{}
}

// Depth returns how many live runs there are, from r outwards.
func (r *Run) Depth() (n int) {
	for ; r != nil; r = r.outer {
		if !r.Dry {
			n++
		}
	}
	return n
}

// Serves reports whether r is a live run for the request that s follows.
func (r *Run) Serves(s *State) bool { return r != nil && !r.Dry && r.scope.state == s }

// Tag adds tags to the response.
func (r *Run) Tag(tags []invalidation.Tag) {
	for ; r != nil; r = r.outer {
		r.mu.Lock()
		r.tags = append(r.tags, tags...)
		r.mu.Unlock()
	}
}

// Include records that a chain inside has answered from e.
func (r *Run) Include(e *entry.Entry) {
	r.Tag(e.Tags)
	// The inner entry may have missed an invalidation. If the outer cache stored it, it would look fresh.
	if r != nil && !e.Checkpoint.Reached(r.Seq) {
		r.ForbidSharing(httpcache.NoCache)
	}
}

// ForbidSharing keeps the response from being stored or given to followers.
func (r *Run) ForbidSharing(why httpcache.Reason) {
	for ; r != nil; r = r.outer {
		r.mu.Lock()
		r.forbidden = why
		r.mu.Unlock()
	}
}

// Findings returns the distinct tags, and why the response may not be shared, or "".
func (r *Run) Findings() (_ []invalidation.Tag, forbidden httpcache.Reason) {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.Sort(r.tags)
	r.tags = slices.Compact(r.tags)
	return slices.Clone(r.tags), r.forbidden
}
