package middleware

import (
	"context"
	"slices"
	"sync"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// Tag labels the response that a handler is making, so that [Node.Invalidate]
// can outdate it. ctx must be the request's, inside the chain. Tag may be called at any time
// before the handler returns, and does nothing for a response that is not shared.
func Tag(ctx context.Context, tags ...string) {
	if n := scopeOf(ctx).notes; n != nil {
		var buf [8]invalidation.Tag
		n.tag(appendNamed(buf[:0], tags))
	}
}

// notes are what a handler, or a chain nested in it, says about a shared run.
// What holds for a run holds for those around it. A nil *notes ignores everything.
type notes struct {
	scope scope
	outer *notes
	depth int    // how many shared runs this one is inside of, itself included
	seq   uint64 // of its run

	mu       sync.Mutex // guards the fields below
	tags     []invalidation.Tag
	withheld httpcache.Reason // set if a chain inside gave an answer that is not to be shared
}

// attach returns a context through which the handler reaches n.
func (n *notes) attach(ctx context.Context, depth int, seq uint64) context.Context {
	around := scopeOf(ctx)
	n.scope, n.outer, n.depth, n.seq = scope{visit: around.visit, notes: n}, around.notes, depth, seq
	return context.WithValue(ctx, scopeKey{}, &n.scope)
}

func (n *notes) tag(tags []invalidation.Tag) {
	for ; n != nil; n = n.outer {
		n.mu.Lock()
		n.tags = append(n.tags, tags...)
		n.mu.Unlock()
	}
}

// include records that a chain inside has answered from e.
func (n *notes) include(e *entry.Entry) {
	if n.tag(e.Tags); n != nil && !e.Checkpoint.Reached(n.seq) {
		n.withhold(httpcache.NoCache) // it is in doubt, and a copy would pass for new
	}
}

// withhold keeps the runs from sharing their response.
func (n *notes) withhold(why httpcache.Reason) {
	for ; n != nil; n = n.outer {
		n.mu.Lock()
		n.withheld = why
		n.mu.Unlock()
	}
}

// read returns the distinct tags.
func (n *notes) read() []invalidation.Tag {
	n.mu.Lock()
	defer n.mu.Unlock()
	slices.Sort(n.tags)
	n.tags = slices.Compact(n.tags)
	return append(make([]invalidation.Tag, 0, len(n.tags)+1), n.tags...)
}

// reason returns why the response is not to be shared, or "".
func (n *notes) reason() httpcache.Reason {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.withheld
}
