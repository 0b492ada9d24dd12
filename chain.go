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

	audience        Audience
	policy          Policy
	flight          Flight
	cache, coalesce bool
	limit, ceiling  sharedLayer
}

// A sharedLayer is made once for all derived chains, and not before Handler,
// which is where a bad setting is to panic.
type sharedLayer func() func(http.Handler) http.Handler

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
	c.limit = sync.OnceValue(func() func(http.Handler) http.Handler { return middleware.Limit(c.node, rate) })
	return c
}

// Ceiling lets at most n handler runs be in progress on this node. More get 503.
func (c Chain) Ceiling(n int) Chain {
	c.ceiling = sync.OnceValue(func() func(http.Handler) http.Handler { return middleware.Ceiling(c.node, n) })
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
	if c.ceiling != nil {
		next = c.ceiling()(next)
	}
	if c.limit != nil {
		next = c.limit()(next)
	}
	switch {
	case c.cache:
		return middleware.Cache(c.node, c.audience, c.policy, c.flight)(next)
	case c.coalesce:
		return middleware.Coalesce(c.node, c.audience, c.flight)(next)
	}
	return middleware.Invalidate(c.node)(next)
}
