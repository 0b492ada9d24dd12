package doorstep

import (
	"cmp"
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

	audience Audience
	policy   *Policy // nil without Cache
	flight   *Flight // nil without Cache or Coalesce
	priority Priority
	dry, own bool
	except   func(*http.Request) bool
	harmless bool // its writes invalidate nothing

	readOnly, cache, coalesce, limit, ceiling lazyLayer
}

// A lazyLayer is a layer that derived chains share. It is made once for the live ones, and once, without
// a node, for the dry ones. It is lazy so that a bad setting panics in Handler. The zero value does nothing.
type lazyLayer struct {
	live, dry func() wrapper
}

type wrapper = func(http.Handler) http.Handler

func (c Chain) layer(build func(*middleware.Node) wrapper) lazyLayer {
	return lazyLayer{
		live: sync.OnceValue(func() wrapper { return build(c.node) }),
		dry:  sync.OnceValue(func() wrapper { return build(nil) }),
	}
}

func use(build func() wrapper) wrapper {
	if build == nil {
		return func(next http.Handler) http.Handler { return next }
	}
	return build()
}

// withReadLayers makes the cache and the single-flight anew, since they share their settings.
func (c Chain) withReadLayers() Chain {
	audience, policy, flight := c.audience, c.policy, c.flight
	if policy != nil {
		c.cache = c.layer(func(node *middleware.Node) wrapper { return middleware.Cache(node, audience, *policy) })
	}
	if flight != nil {
		c.coalesce = c.layer(func(node *middleware.Node) wrapper { return middleware.Coalesce(node, audience, *flight) })
	}
	c.cache.makeNow()
	c.coalesce.makeNow()
	return c
}

// makeNow makes the live layer at once. The order in which read layers are made is part of their keys, so it
// must be the same on every node, and some adapters call Handler only when a request comes. After a
// bad setting, sync.OnceValue panics again in Handler.
func (l lazyLayer) makeNow() {
	defer func() { _ = recover() }()
	use(l.live)
}

// For says who may be given the same response. Cache and Coalesce need it.
func (c Chain) For(audience Audience) Chain {
	c.audience = audience
	return c.withReadLayers()
}

// Cache stores responses as the policy says. It switches Coalesce on.
//
// Others may get a miss's response, so its handler sees only what is in the key, and
// stand-ins for the caller's address and Referer. If it answers those with a 4xx, or
// repeats them, it is run again with the request as it came.
func (c Chain) Cache(policy Policy) Chain {
	policy.KeyHeaders = slices.Clone(policy.KeyHeaders)
	policy.IgnoreHeaders = slices.Clone(policy.IgnoreHeaders)
	policy.IgnoreQuery = slices.Clone(policy.IgnoreQuery)
	policy.IgnoreCookies = slices.Clone(policy.IgnoreCookies)
	c.policy, c.flight = &policy, cmp.Or(c.flight, new(Flight))
	return c.withReadLayers()
}

// Coalesce gives overlapping identical reads one handler run. Without Cache,
// nothing is stored.
func (c Chain) Coalesce(flight Flight) Chain {
	c.flight = &flight
	return c.withReadLayers()
}

// ReadOnly makes POST and QUERY reads, for routes such as a search. They are cached and
// coalesced under a key that holds the whole body, and they invalidate nothing. A request
// that changes anything must not come through such a chain.
func (c Chain) ReadOnly() Chain {
	c.readOnly = c.layer(middleware.ReadOnly)
	return c
}

// Limit gives each route a token bucket. A request that finds it empty gets 429.
func (c Chain) Limit(rate Rate) Chain {
	c.limit = c.layer(func(node *middleware.Node) wrapper { return middleware.Limit(node, rate) })
	return c
}

// Adapt gives the chain a ceiling that finds by itself how many handler runs the origin, or the
// CPU, can take at once. It limits only routes that more runs make slower. A burst waits; in a
// lasting overload, the requests that cost least to refuse get 503. It replaces Ceiling.
func (c Chain) Adapt(settings Adaptive) Chain {
	c.ceiling = c.layer(func(node *middleware.Node) wrapper { return middleware.Adapt(node, settings) })
	return c
}

// Priority ranks the chain's requests against the others that share its Adapt: the
// higher go first and are refused last. Under Ceiling, where nobody waits, it has no effect.
func (c Chain) Priority(priority Priority) Chain {
	c.priority = priority
	return c
}

// Ceiling lets at most n handler runs be at work on this node. More get 503 at once.
// It replaces Adapt.
func (c Chain) Ceiling(n int) Chain {
	c.ceiling = c.layer(func(node *middleware.Node) wrapper { return middleware.Ceiling(node, n) })
	return c
}

// InvalidateOwn is for routes such as /me, where one URL is another resource for
// each user. A write through the chain then outdates its URLs only for its own
// user, and not for all. It needs For([PerUser]), with the same ids as the reads.
func (c Chain) InvalidateOwn() Chain {
	c.own = true
	return c
}

// NoInvalidate is for writes that change nothing that is cached, such as a beacon or a
// heartbeat. Otherwise each would cost its caller every untagged page. It holds for chains
// further out too. Groups that the handler names in Cache-Group-Invalidation still count.
func (c Chain) NoInvalidate() Chain {
	c.harmless = true
	return c
}

// Except keeps the requests for which skip returns true out of the chain. They meet
// no layer: they are not cached, limited or counted, and a write among them invalidates nothing.
func (c Chain) Except(skip func(*http.Request) bool) Chain {
	c.except = skip
	return c
}

// DryRun with true makes the chain only predict what it would do. The handler
// answers every request, unchanged, and nothing is refused or coalesced.
// [Door.Stats] gives the hit rate and the shedding that there would have been, and
// each time that a stored response would have differed from the handler's.
//
// A dry chain uses none of the memory, tokens or slots of live ones, and stores
// nothing in Redis. A write through it is real, so it still invalidates.
func (c Chain) DryRun(on bool) Chain {
	c.dry = on
	return c
}

// Handler puts the chain in front of next, which may be one route's handler or a
// whole router. It panics on a bad setting, and names the field.
//
// Entries belong to next. Build the handlers before serving, and in the same order
// on each node of a fleet.
//
// If a router has its own logger and recoverer, add the chain after them with Use
// and do not wrap it. From outside, a handler that panicked half-way through its
// body under those two cannot be told from one that finished.
func (c Chain) Handler(next http.Handler) http.Handler {
	if c.node == nil {
		panic("doorstep: the Chain has no Door; start it with door.Chain()")
	}
	layers := c.layers(next)
	if c.except == nil {
		return layers
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.except(r) {
			next.ServeHTTP(w, r)
		} else {
			layers.ServeHTTP(w, r)
		}
	})
}

func (c Chain) layers(next http.Handler) http.Handler {
	if c.own {
		next = middleware.InvalidateOwn(c.node, c.audience)(next)
	}
	if c.harmless {
		next = middleware.NoInvalidate(c.node)(next)
	}
	if c.flight == nil || c.dry { // a live Cache or Coalesce names the writer itself
		next = middleware.NameWriter(c.node, c.audience)(next)
	}
	readOnly, cache, coalesce := use(c.readOnly.live), use(c.cache.live), use(c.coalesce.live)
	if c.flight == nil {
		coalesce = middleware.Invalidate(c.node) // Cache and Coalesce invalidate on writes; without them, that layer stands alone
	}
	if c.dry {
		return readOnly(middleware.DryRun(c.node,
			func(h http.Handler) http.Handler { return cache(coalesce(h)) },
			use(c.limit.dry), middleware.Prioritize(c.priority, use(c.ceiling.dry)))(next))
	}
	limit, ceiling := use(c.limit.live), middleware.Prioritize(c.priority, use(c.ceiling.live))
	return readOnly(cache(coalesce(limit(ceiling(next)))))
}
