package request

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/ctxvalue"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// A Demand says how much a handler run is wanted, for the layers that may refuse it.
// The zero value describes a run for one client.
type Demand struct {
	// HasStale reports that a stored response can stand in for a refusal.
	HasStale bool
	// Check reports a run that only checks a fresh entry. It is refused first, and never waits.
	Check bool
	// InUse reports that the key has been asked for before.
	InUse bool
	// Waiting counts the other requests that wait for the run. It may be nil.
	Waiting interface{ Followers() int }
	// Since, unless zero, is when the request began to wait behind another's run.
	// That time counts against its wait for a slot.
	Since time.Time
}

// A Run is the context of a handler whose response may be shared. It collects the context values that the
// handler reads, the response's tags, and any reason not to share it. Where chains are nested, the
// runs further out collect the same. A nil *Run ignores everything.
type Run struct {
	// Seq is the latest invalidation from before the run began.
	Seq    uint64
	Demand Demand
	// Dry reports that the run is only watched, so it is in no flight.
	Dry bool
	// Values sees each value that the handler reads from the context outside the run.
	Values ctxvalue.Watch
	// Came is the request as it came, and Shared is the handler's copy. A dry run has neither.
	Came   *cachekey.Request
	Shared *http.Request
	// Owner is the attempt that made the run. A Coalesce inside finds its Cache through it.
	Owner flight.Owner

	scope
	outer *Run

	mu        sync.Mutex // guards the fields below
	tags      []invalidation.Tag
	forbidden httpcache.Reason
}

// Attach returns the context for the handler, through which it reaches r.
func (r *Run) Attach(ctx context.Context) context.Context {
	r.scope = scopeWithin(ctx)
	r.outer, r.run = r.run, r
	return r
}

// Value implements [context.Context].
func (r *Run) Value(key any) any {
	if _, own := key.(scopeKey); own {
		return &r.scope
	}
	value := r.scope.Value(key)
	r.Values.Note(key, value)
	return value
}

// Caller returns req, a request inside r, as our own layers are to see it: with the caller's real addresses.
func (r *Run) Caller(req *http.Request) *http.Request {
	for ; r != nil; r = r.outer {
		switch {
		case r.Came == nil:
		case req == r.Shared:
			req = r.Came.Request
		default:
			req = r.Came.Keys.WithAddressesOf(r.Came.Request, req)
		}
	}
	return req
}

// Unwatched returns ctx as it is outside the run that it has just entered, so that
// what our own calls read of it does not count as the handler's.
func Unwatched(ctx context.Context) context.Context {
	if r, ok := ctx.(*Run); ok {
		return &r.scope
	}
	return ctx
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
func (r *Run) Serves(s *State) bool { return r != nil && !r.Dry && r.state == s }

// Tag adds tags to the response.
func (r *Run) Tag(tags []invalidation.Tag) {
	for ; r != nil && len(tags) > 0; r = r.outer {
		r.mu.Lock()
		r.tags = append(r.tags, tags...)
		r.mu.Unlock()
	}
}

// HasTag reports whether the response has the tag so far.
func (r *Run) HasTag(tag invalidation.Tag) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.tags, tag)
}

// TagCount returns how many distinct tags the response has so far. The runs around r
// have those tags too, so it counts in the outermost.
func (r *Run) TagCount() int {
	for r.outer != nil {
		r = r.outer
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.distinctTagsLocked())
}

func (r *Run) distinctTagsLocked() []invalidation.Tag {
	slices.Sort(r.tags)
	r.tags = slices.Compact(r.tags)
	return r.tags
}

// Include records that a chain inside has answered from e.
func (r *Run) Include(e *entry.Entry) {
	if r == nil {
		return
	}
	r.Tag(e.Tags)
	// The inner entry may have missed an invalidation. If the outer cache stored it, it would look fresh.
	if !e.Checkpoint.Reached(r.Seq) {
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
	const urlTags = 6 // room for the tags that the caller adds
	return append(make([]invalidation.Tag, 0, len(r.distinctTagsLocked())+urlTags), r.tags...), r.forbidden
}
