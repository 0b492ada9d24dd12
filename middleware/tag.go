package middleware

import (
	"context"
	"slices"
	"sync"

	"github.com/doorstep/doorstep/internal/inval"
	"github.com/doorstep/doorstep/internal/rules"
	"github.com/doorstep/doorstep/internal/store"
)

// Tag labels the response that a handler is making, so that [Node.Invalidate]
// can outdate it. ctx must be the request's, inside the chain. Tag may be called at any time
// before the handler returns, and does nothing for a response that is not shared.
func Tag(ctx context.Context, tags ...string) {
	if n := scopeOf(ctx).notes; n != nil {
		var buf [8]inval.Tag
		n.tag(appendNamed(buf[:0], tags))
	}
}

// notes are what a handler, or a chain nested in it, says about a shared run.
// What holds for a run holds for those around it. A nil *notes ignores everything.
type notes struct {
	scope  scope
	outer  *notes
	depth  int    // how many shared runs this one is inside of, itself included
	ticket uint64 // of its run

	mu       sync.Mutex // guards the fields below
	tags     []inval.Tag
	withheld rules.Reason // set if a chain inside gave an answer that is not to be shared
}

// attach returns a context through which the handler reaches n.
func (n *notes) attach(ctx context.Context, depth int, ticket uint64) context.Context {
	around := scopeOf(ctx)
	n.scope, n.outer, n.depth, n.ticket = scope{visit: around.visit, notes: n}, around.notes, depth, ticket
	return context.WithValue(ctx, scopeKey{}, &n.scope)
}

func (n *notes) tag(tags []inval.Tag) {
	for ; n != nil; n = n.outer {
		n.mu.Lock()
		n.tags = append(n.tags, tags...)
		n.mu.Unlock()
	}
}

// include records that a chain inside has answered from e.
func (n *notes) include(e *store.Entry) {
	if n.tag(e.Tags); n != nil && !e.Mark.Reached(n.ticket) {
		n.withhold(rules.NoCache) // it is in doubt, and a copy would pass for new
	}
}

// withhold keeps the runs from sharing their response.
func (n *notes) withhold(why rules.Reason) {
	for ; n != nil; n = n.outer {
		n.mu.Lock()
		n.withheld = why
		n.mu.Unlock()
	}
}

// read returns the distinct tags.
func (n *notes) read() []inval.Tag {
	n.mu.Lock()
	defer n.mu.Unlock()
	slices.Sort(n.tags)
	n.tags = slices.Compact(n.tags)
	return append(make([]inval.Tag, 0, len(n.tags)+1), n.tags...)
}

// reason returns why the response is not to be shared, or "".
func (n *notes) reason() rules.Reason {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.withheld
}
