package middleware

import (
	"context"
	"net/http"

	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/request"
)

// An Outcome is how a request ended at the door. Each request has exactly one.
type Outcome string

const (
	// Hit is a fresh stored response. The reason is its tier: "memory" or "redis".
	Hit Outcome = "hit"
	// Stale is an expired one. The reason is "stale-while-revalidate" or "stale-if-error".
	Stale Outcome = "stale"
	// Miss ran the handler, for itself and any followers. The reason is why its response
	// was not stored, such as "set-cookie". If it was, it is why none was there, such as "cold".
	Miss Outcome = "miss"
	// Follower waited for another request's handler run. The reason is "gave-up" if it ended before that did.
	Follower Outcome = "follower"
	// Bypass ran the handler without the cache. The reason says why.
	Bypass Outcome = "bypass"
	// Skipped was a write that would have changed nothing.
	Skipped Outcome = "skipped"
	// Refused was turned away. The reason is the [Refusal]'s layer.
	Refused Outcome = "refused"
)

// A Result is what the door did with one request. It is zero if the request met no layer.
type Result struct {
	Outcome Outcome
	// Reason refines the outcome, as its constant describes. Like Route, it has
	// few values, and can be a label.
	Reason string
	// Route is the pattern that the request matched, if any.
	Route string
	// HandlerRan reports that the handler ran for this request, and not in the background.
	HandlerRan bool
}

// Observe lets middleware outside the layers learn what they did. Serve the
// request that it returns, and then call result.
func Observe(r *http.Request) (observed *http.Request, result func() Result) {
	state, _ := request.Find(r.Context())
	observed = r
	if !state.Covers(r, nil, "") {
		state, observed = request.Observe(r)
	}
	return observed, func() Result {
		copyBack(r, observed)
		n := state.Notes()
		return Result{Outcome(n.Outcome), n.Reason, n.Pattern, n.HandlerRan}
	}
}

// Hooks are called at points on a request's way, for a tracer. They observe, and
// decide nothing. Any may be nil, and they may be called on any goroutine.
// Package tracing is built on them.
type Hooks struct {
	// HandlerStart is called just before the handler is, unless that is for a background refresh.
	HandlerStart func()
	// Lead is called when a request or a refresh begins to get a response that others may
	// wait for. What it returns, such as a span's ID, is given to their Follow.
	Lead func(ctx context.Context) (leader string)
	// Follow is called when the request has waited for a leader.
	Follow func(leader string)
	// Refresh is called when the request begins a background refresh, which outlives it.
	// The refresh runs under the context that it returns, and then calls done.
	Refresh func(ctx context.Context, route string) (_ context.Context, done func(failed bool))
}

// WithHooks returns a context whose requests call hooks, and those of ctx for which hooks has nil.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	return request.WithHooks(ctx, request.Hooks(hooks))
}

// Tag labels the response that a handler is making, so that [Node.Invalidate]
// can outdate it. ctx must be the request's, inside the chain. Tag may be called at any time
// before the handler returns, and does nothing for a response that is not shared.
func Tag(ctx context.Context, tags ...string) {
	var buf [8]invalidation.Tag
	request.RunOf(ctx).Tag(invalidation.AppendNamed(buf[:0], tags))
}
