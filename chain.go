package doorstep

import (
	"net/http"
	"slices"
	"sync"

	"github.com/doorstep/doorstep/middleware"
)

// A Chain is a recipe for the layers in front of a handler. Whatever the order of
// the calls that built it, a request meets them in this order:
//
//	cache → single-flight → token bucket → ceiling → handler
//
// so that only requests that would really run the handler are ever refused.
//
// A Chain is an immutable value: each method returns a new one, and a second call
// of a method replaces the first. Chains derived from one share its buckets and
// its ceiling.
type Chain struct {
	node *middleware.Node

	audience             Audience
	policy               Policy
	flight               Flight
	cache, coalesce, dry bool
	limit, ceiling       sharedLayer
}

// A sharedLayer is made once for all the live chains derived from one, and once
// for the dry ones. That is not before Handler, where a bad setting is to panic.
type sharedLayer struct {
	live, dry func() wrapper
}

type wrapper = func(http.Handler) http.Handler

func (c Chain) share(build func(*middleware.Node) wrapper) sharedLayer {
	return sharedLayer{
		live: sync.OnceValue(func() wrapper { return build(c.node) }),
		dry:  sync.OnceValue(func() wrapper { return build(c.node.DryRun()) }),
	}
}

func (s sharedLayer) wrap(next http.Handler, dry bool) http.Handler {
	switch {
	case s.live == nil:
		return next
	case dry:
		return s.dry()(next)
	}
	return s.live()(next)
}

// For says who may be given the same response. Cache and Coalesce need it.
func (c Chain) For(audience Audience) Chain {
	c.audience = audience
	return c
}

// Cache stores responses as the policy says. It switches Coalesce on.
func (c Chain) Cache(policy Policy) Chain {
	policy.KeyHeaders = slices.Clone(policy.KeyHeaders)
	policy.IgnoreQuery = slices.Clone(policy.IgnoreQuery)
	policy.IgnoreCookies = slices.Clone(policy.IgnoreCookies)
	c.policy, c.cache = policy, true
	return c
}

// Coalesce gives overlapping identical reads one handler run. Without Cache,
// nothing is stored.
func (c Chain) Coalesce(flight Flight) Chain {
	c.flight, c.coalesce = flight, true
	return c
}

// Limit gives each route a token bucket. A request that finds it empty gets 429.
func (c Chain) Limit(rate Rate) Chain {
	c.limit = c.share(func(node *middleware.Node) wrapper { return middleware.Limit(node, rate) })
	return c
}

// Ceiling lets at most n handler runs be in progress on this node. More get 503.
func (c Chain) Ceiling(n int) Chain {
	c.ceiling = c.share(func(node *middleware.Node) wrapper { return middleware.Ceiling(node, n) })
	return c
}

// DryRun with true makes the chain only foresee what it would do. The handler
// answers every request, unchanged, and nothing is refused or coalesced.
// [Door.Stats] gives the hit rate and the shedding that there would have been, and
// each time that a stored response would have differed from the handler's.
//
// A dry chain uses none of the memory, tokens or slots of live ones, and stores
// nothing in Redis. A write through it is real, so it still invalidates its URL.
func (c Chain) DryRun(on bool) Chain {
	c.dry = on
	return c
}

// Handler puts the chain in front of next, which may be one route's handler or a
// whole router. It panics on a bad setting, and names the field.
//
// If a router has its own logger and recoverer, add the chain after them with Use
// and do not wrap it. From outside, a handler that panicked half-way through its
// body under those two cannot be told from one that finished.
func (c Chain) Handler(next http.Handler) http.Handler {
	if c.node == nil {
		panic("doorstep: the Chain has no Door; start it with door.Chain()")
	}
	node := c.node
	if c.dry {
		node = node.DryRun()
	}
	next = c.limit.wrap(c.ceiling.wrap(next, c.dry), c.dry)
	switch {
	case c.cache:
		return middleware.Cache(node, c.audience, c.policy, c.flight)(next)
	case c.coalesce:
		return middleware.Coalesce(node, c.audience, c.flight)(next)
	}
	return middleware.Invalidate(node)(next)
}
