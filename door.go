package doorstep

import (
	"context"

	"github.com/doorstep/doorstep/middleware"
)

// A Door owns what its chains share: the stored responses, the flights, the
// statistics and the link to a fleet. A service needs one. It is safe for
// concurrent use.
type Door struct {
	node *middleware.Node
}

// New returns a Door, which must be closed. The error names any bad setting. New
// does not wait for Redis, and does not need it to be there.
func New(config Config) (*Door, error) {
	node, err := middleware.NewNode(config)
	if err != nil {
		return nil, err
	}
	return &Door{node: node}, nil
}

// Close cancels the background refreshes, waits for them, and ends the Door's
// goroutines. Call it once the server has shut down, and before a Redis client is closed.
//
// It tries for 3 s at most to deliver the invalidations and releases that the
// fleet has not heard of, and returns an error if any is lost. To wait longer,
// call [Door.Flush] first.
func (d *Door) Close() error { return d.node.Close() }

// Node returns the state for layers of package middleware that are composed by hand.
func (d *Door) Node() *middleware.Node { return d.node }

// Chain returns a chain with no layers. Even so, a write through it invalidates its
// path, the untagged pages above that, and every untagged page of the caller who wrote.
func (d *Door) Chain() Chain { return Chain{node: d.node} }

// Invalidate outdates every response that has one of the tags (see [Tag]). Call
// it after the write has been committed. Once it returns, no later request on
// this node gets such a response: not from the cache, not as a stale answer, and
// not from a handler run that began earlier.
//
// An error means only that the other nodes have not heard yet. They will when
// Redis is back, so there is no need to retry or to fail the write.
func (d *Door) Invalidate(ctx context.Context, tags ...string) error {
	return d.node.Invalidate(ctx, tags...)
}

// Expire is [Door.Invalidate], except that the responses only go stale. Their
// StaleWhileRevalidate and StaleIfError apply, counted from now. Use it where
// readers would rather have the old response than wait for the new one.
func (d *Door) Expire(ctx context.Context, tags ...string) error {
	return d.node.Expire(ctx, tags...)
}

// InvalidateURL is [Door.Invalidate] for the responses to one path and query,
// such as "/products?page=2", and to that path alone. It covers all hosts, users
// and variants. A wildcard or a route's pattern is an error: use [Door.InvalidatePrefix].
func (d *Door) InvalidateURL(ctx context.Context, target string) error {
	return d.node.InvalidateURL(ctx, target)
}

// InvalidatePrefix is [Door.Invalidate] for the responses to a path and to all
// below it, with any query. It matches whole segments: "/products/" covers
// "/products" and "/products/42?fields=name", but not "/products-old". Its cost
// does not depend on how many responses there are. A prefix with a query, a
// pattern or an empty segment is an error.
func (d *Door) InvalidatePrefix(ctx context.Context, prefix string) error {
	return d.node.InvalidatePrefix(ctx, prefix)
}

// ExpireURL is [Door.Expire] for the responses that [Door.InvalidateURL] covers.
func (d *Door) ExpireURL(ctx context.Context, target string) error {
	return d.node.ExpireURL(ctx, target)
}

// ExpirePrefix is [Door.Expire] for the responses that [Door.InvalidatePrefix] covers.
func (d *Door) ExpirePrefix(ctx context.Context, prefix string) error {
	return d.node.ExpirePrefix(ctx, prefix)
}

// InvalidateAll is [Door.Invalidate] for every response.
func (d *Door) InvalidateAll(ctx context.Context) error { return d.node.InvalidateAll(ctx) }

// Flush returns nil once the fleet has heard of every invalidation and release
// from before the call. While Redis is away it keeps trying, until ctx ends.
func (d *Door) Flush(ctx context.Context) error { return d.node.Flush(ctx) }

// Suspend makes the reads of a route, spelt as in [Door.Stats], bypass the cache and the
// single-flight on this node. They still meet the bucket and the ceiling, and writes still
// invalidate. It fails for a route that has had no request.
func (d *Door) Suspend(route string) error { return d.node.Suspend(route) }

// Resume undoes [Door.Suspend]. The route's entries are served again, unless they have
// expired or been invalidated.
func (d *Door) Resume(route string) error { return d.node.Resume(route) }
