package middleware

import (
	"net/http"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// Cache returns middleware that answers reads from stored responses. It
// includes [Coalesce] for the misses and [Invalidate] for the writes: one rule
// decides what is stored and what followers receive.
func Cache(node *Node, audience Audience, policy Policy, flight Flight) func(http.Handler) http.Handler {
	return newCache(node, audience, policy, flight, true)
}

// Coalesce returns middleware that gives overlapping identical reads one handler
// run, and stores nothing. It includes [Invalidate].
func Coalesce(node *Node, audience Audience, flight Flight) func(http.Handler) http.Handler {
	return newCache(node, audience, Policy{}, flight, false)
}

type cache struct {
	*layer
	audience  Audience
	policy    Policy
	flight    Flight
	stores    bool
	keySuffix string
}

func newCache(node *Node, audience Audience, policy Policy, flight Flight, stores bool) func(http.Handler) http.Handler {
	policy, badPolicy := policy.withDefaults(audience)
	flight, badFlight := flight.withDefaults()
	must(require(node != nil, "Cache and Coalesce need a Node; get one from NewNode"), audience.check(), badPolicy, badFlight)
	node.learnIgnored(policy.IgnoreQuery)
	return func(next http.Handler) http.Handler {
		c := &cache{newLayer(node, next, nil), audience, policy, flight, stores, keySuffix(policy)}
		if node.dry {
			c.serve = c.rehearse
			return c.layer
		}
		return c
	}
}

// ServeHTTP answers a fresh hit with no lock and at most one allocation. Any other
// request either bypasses the cache or becomes a miss.
func (c *cache) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	around := scopeOf(r.Context())
	depth := 1
	if around.notes != nil {
		depth += around.notes.depth
		c.guardOuter(around.notes)
	}

	var buf [256]byte
	t := c.node.traits.of(r.Header)
	key, bypass := c.appendKey(buf[:0], r, t, depth)
	if bypass != "" {
		c.enter(w, r, func(x exchange) { c.bypass(x, bypass) })
		return
	}

	reload := t&hasControl != 0 && c.policy.AllowReload && httpcache.WantsReload(r.Header)
	found := c.node.memory.Find(key, r.Header)
	if reload || !found.Fresh() {
		m := &miss{cache: c, key: string(key), traits: t, depth: depth, reload: reload}
		c.enter(w, r, func(x exchange) { m.serve(x, found) })
		return
	}

	e := found.Entry
	notModified := e.Serve(w, r, t.delivery(found.Age, statusHit))
	around.hit(r, e, notModified)
	showPattern(r, e.Route.Pattern)
}

// guardOuter keeps the runs around a per-user chain from sharing its answers.
func (c *cache) guardOuter(around *notes) {
	if !c.audience.public {
		around.withhold(httpcache.Private)
	}
}

// hit counts a memory hit, and tells the layers further out, if there are any.
func (s scope) hit(r *http.Request, e *entry.Entry, notModified bool) {
	if s.notes != nil {
		s.notes.include(e)
	}
	v := s.visitOf(r)
	if v == nil {
		e.Route.Hits.Add(1)
		if notModified {
			e.Route.NotModified.Add(1)
		}
		return
	}
	outermost := v.enter(r, e.Route)
	v.settle(Hit, tierMemory)
	if notModified {
		v.sentNotModified()
	}
	if outermost {
		v.count()
	}
}

// bypass hands a request on as it came, and says why in Cache-Status.
func (c *cache) bypass(x exchange, reason string) {
	x.visit.settle(Bypass, reason)
	label := func(t *tap) {
		if !x.visit.refused(t.status) && t.status != http.StatusSwitchingProtocols {
			t.Header().Add("Cache-Status", statusBypass(reason))
		}
	}
	if !httpcache.IsSafe(x.r.Method) {
		x.write(label)
		return
	}
	t := &tap{client: x.w, watcher: watcherFunc(label)}
	x.call(t, x.r)
	t.finish()
}
