package middleware

import (
	"context"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/request"
)

// Invalidate outdates every response that has one of the tags. Once it returns,
// no later request on this node gets such a response. An error means that the
// fleet has not heard yet; it will when Redis is back.
func (n *Node) Invalidate(ctx context.Context, tags ...string) error {
	return n.invalidate(ctx, invalidation.Events(invalidation.Hard, invalidation.AppendNamed(nil, tags)...))
}

// Expire is [Node.Invalidate], except that the responses only go stale: their
// stale windows apply, counted from now.
func (n *Node) Expire(ctx context.Context, tags ...string) error {
	return n.invalidate(ctx, invalidation.Events(invalidation.Soft, invalidation.AppendNamed(nil, tags)...))
}

// InvalidateURL is [Node.Invalidate] for the responses to one path and query,
// such as "/products?page=2", and to that path alone. It covers all hosts,
// users and variants.
func (n *Node) InvalidateURL(ctx context.Context, target string) error {
	return n.invalidateURL(ctx, invalidation.Hard, target)
}

// ExpireURL is [Node.Expire] for the responses that [Node.InvalidateURL] covers.
func (n *Node) ExpireURL(ctx context.Context, target string) error {
	return n.invalidateURL(ctx, invalidation.Soft, target)
}

func (n *Node) invalidateURL(ctx context.Context, strength invalidation.Strength, target string) error {
	u, err := invalidation.ParseURL(target)
	if err != nil {
		return err
	}
	return n.invalidate(ctx, invalidation.Events(strength, n.urls.AppendWritten(nil, u)...))
}

// InvalidatePrefix is [Node.Invalidate] for the responses to a path and to all
// below it, with any query. It matches whole segments.
func (n *Node) InvalidatePrefix(ctx context.Context, prefix string) error {
	return n.invalidatePrefix(ctx, invalidation.Hard, prefix)
}

// ExpirePrefix is [Node.Expire] for the responses that [Node.InvalidatePrefix] covers.
func (n *Node) ExpirePrefix(ctx context.Context, prefix string) error {
	return n.invalidatePrefix(ctx, invalidation.Soft, prefix)
}

func (n *Node) invalidatePrefix(ctx context.Context, strength invalidation.Strength, prefix string) error {
	tag, err := invalidation.ParsePrefix(prefix)
	if err != nil {
		return err
	}
	return n.invalidate(ctx, invalidation.Events(strength, tag))
}

// InvalidateAll is [Node.Invalidate] for every response.
func (n *Node) InvalidateAll(ctx context.Context) error {
	return n.invalidate(ctx, invalidation.Events(invalidation.Hard, invalidation.All))
}

// Flush returns nil once the fleet has heard of all that this node has invalidated
// or released so far. It keeps trying until ctx ends.
func (n *Node) Flush(ctx context.Context) error {
	if n.fleet == nil {
		return nil
	}
	return n.fleet.Flush(ctx)
}

func (n *Node) settling(began time.Time, tags []invalidation.Tag) invalidation.Cutoff {
	return n.log.Settling(began, tags)
}

func (n *Node) invalidate(ctx context.Context, events []invalidation.Event) error {
	if len(events) == 0 {
		return nil
	}
	var method, route string
	if state, _ := request.Find(ctx); state != nil {
		if counted := state.Route(); counted != nil {
			method, route = knownMethod(state.Notes().Method), counted.Pattern
		}
	}
	n.advisor.Invalidated(events, method, route)
	if n.fleet != nil {
		return n.fleet.Invalidate(ctx, events)
	}
	n.log.Apply(invalidation.Now(), events)
	return nil
}
