package middleware

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// A read takes eight steps, and each hands the next a value:
//
//	cache.go     1. Classify  2. Look up
//	coalesce.go  3. Join
//	attempt.go   4. Recheck
//	fetch.go     5. Admit     6. Fetch
//	publish.go   7. Publish
//	respond.go   8. Respond
//
// A fresh hit goes from step 2 to step 8. docs/architecture.md explains the terms.

// Cache returns middleware that answers reads from stored responses. It includes
// [Invalidate] for the writes. Alone, it runs the handler for each miss; put
// [Coalesce] inside it, and overlapping misses share one run.
func Cache(node *Node, audience Audience, policy Policy) func(http.Handler) http.Handler {
	rules := newRules(node, audience, policy, true)
	return func(next http.Handler) http.Handler { return newReader(node, rules, next) }
}

// A reader is the layer that [Cache] and [Coalesce] each put in front of one handler.
type reader struct {
	*layer
	*rules
	scope, adaptedScope cachekey.Scope // begin its keys: see [scopes.of]
	// coalescing is nil in a Cache until it knows of a Coalesce inside. The Cache then joins flights
	// in that layer's place, since an entry must be stored before its followers are released.
	coalescing atomic.Pointer[coalescing]
	// Some routers' adapters make a layer for each request. late reports that this one was made
	// while the node was serving, and used that it has had a request.
	late bool
	used atomic.Bool
}

func newReader(node *Node, ru *rules, next http.Handler) *reader {
	c := &reader{layer: newLayer(node, next, nil), rules: ru, late: node.serving.Load()}
	if inner := c.inner; inner != nil && inner.coalesces.fits(c) { // skip the Coalesce, and do its work here
		c.layer = newLayer(node, inner.next, nil)
		c.coalescing.Store(inner.coalesces)
	}
	c.scope, c.adaptedScope = node.scopes.of(ru, c.router, c.late)
	return c
}

func (c *reader) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Step 1, Classify.
	in := classified{perRequest: c.mayBePerRequest(w)}
	in.outer, in.outerRun = request.Find(r.Context())
	if c.coalesces != nil && in.outerRun != nil && c.yieldsToCache(w, r, &in) {
		return
	}
	var buf [512]byte
	defer in.end(r)
	key := in.classify(buf[:0], c, w, r)

	// Step 2, Look up. A fresh hit needs no lock, no route and no copy of the request.
	var found cache.Found
	if in.req.Bypass == "" {
		if c.node.behind.Load() > 0 {
			c.node.catchUp(c.node.memory.Find(key, &in.req))
		}
		found = c.node.memory.Find(key, &in.req)
		c.node.memory.CountRead(found)
		if found.Fresh() && !in.req.Reload && !found.Entry.Route.Suspended.Load() {
			if in.checked = c.node.checkIsDue(&in.req, found.Entry); !in.checked {
				c.respondToHit(w, &in, found)
				return
			}
		}
	}
	c.enter(w, in.req.Request, func(x exchange) {
		if x.bypass(&in) {
			return
		}
		rd := newRead(x, c, key, &in)
		defer rd.recorded.Release()
		if in.checked {
			rd.respond(rd.check(found))
			return
		}
		rd.respond(rd.answer(found)) // steps 3 to 8
	})
}

// mayBePerRequest reports whether an adapter may have made the layer for this request. A second request disproves that.
// For a node's very first request the layer is not late, so the writer has to show that no framework is outside.
func (c *reader) mayBePerRequest(w http.ResponseWriter) bool {
	if c.used.Load() || c.used.Swap(true) {
		return false
	}
	return c.late || !intercept.UnderServer(w)
}

// A classified request is what step 1 hands on, beside the key.
type classified struct {
	req        cachekey.Request
	upload     entry.Hold // the memory for a request body that is part of the key
	perRequest bool       // the layer may have been made for this request
	checked    bool       // it has found a fresh entry, which is to be compared with the handler's answer

	// outer and outerRun belong to the layers further out, if there are any.
	outer    *request.State
	outerRun *request.Run
}

// classify is step 1. It appends r's key to buf. Defer end before calling it, since a PerUser function may panic.
func (in *classified) classify(buf []byte, c *reader, w http.ResponseWriter, r *http.Request) (key []byte) {
	if c.audience.kind != cachekey.Public { // a run further out must not give this answer to others
		in.outerRun.ForbidSharing(httpcache.Private)
	}
	at := cachekey.Place{Scope: c.scope, Depth: in.outerRun.Depth(), Outer: w.Header()}
	if c.adaptedScope != c.scope && intercept.UnderFramework(w) {
		at.Scope = c.adaptedScope
	}
	var fits func(size int) bool
	if r.Method != http.MethodGet && in.outer.Covers(r, nil, "") && in.outer.Notes().ReadOnly {
		in.upload.Budget = &c.node.bodies
		fits = func(size int) bool {
			return max(size, int(r.ContentLength)) <= c.policy.MaxBody && in.upload.Cover(size)
		}
	}
	return c.keys.Classify(buf, &in.req, r, &at, fits)
}

func (in *classified) end(r *http.Request) {
	in.upload.Release()
	if in.req.Request != nil {
		copyBack(r, in.req.Request)
	}
}

// respondToHit is step 8 for a fresh hit. It makes no State, and uses one only if a layer outside has made it.
func (c *reader) respondToHit(w http.ResponseWriter, in *classified, found cache.Found) {
	e, r, state := found.Entry, in.req.Request, in.outer
	if !state.Covers(r, c.table(), e.Route.Pattern) {
		state = nil
	}
	in.outerRun.Include(e)
	rest := e.Start(w, &in.req, found.Age, httpcache.Hit, &c.node.bodies)
	state.Hit(r, c.table(), e.Route, rest.NotModified)
	route.Show(r, e.Route.Pattern)
	state.ShowPattern(r)
	rest.Send(w)
}

// A read is a request that has a key, and for which memory had no fresh entry.
type read struct {
	exchange
	cache.Query
	reader   *reader
	outerRun *request.Run // the shared run of a chain further out, if there is one

	// adapted reports that the handler may have been made by a router's adapter, for this request only.
	adapted  bool
	inUse    bool       // its key was asked for before
	arrived  uint64     // the latest invalidation that the answer must reflect
	followed time.Time  // when it first waited for another request's run
	forward  string     // why it missed, for Cache-Status's fwd
	cause    string     // why it missed, for the statistics
	recorded entry.Hold // the memory for the body that its run records
	// firstRefusal, unless zero, is the status of a first run whose response is kept if the second has the same.
	firstRefusal int
	// unanswered reports that its latest attempt has failed, was refused or was inconclusive.
	unanswered bool
}

func newRead(x exchange, c *reader, key []byte, in *classified) *read {
	node := x.node
	rd := &read{exchange: x, reader: c, outerRun: in.outerRun, inUse: node.memory.NoteMiss(key), arrived: node.log.Seq()}
	rd.Query = cache.Query{Memory: node.memory, Key: string(key), Request: in.req, Policy: &c.policy, Route: x.state.Route()}
	rd.adapted = in.perRequest || intercept.UnderFramework(x.w)
	rd.recorded.Budget = &node.bodies
	rd.Request.Keep()
	if c.policy.Stores {
		rd.Fleet = node.fleet
	}
	return rd
}

// answer returns what the read is to get, given what memory has for it.
func (rd *read) answer(found cache.Found) answer {
	if rd.Request.Method == http.MethodHead && rd.Request.Alone == "" {
		found = rd.planHead(found)
	}
	rd.forward, rd.cause = rd.whyMissed(found)
	a := fromCache(found, counters.FromMemory)
	if rd.Request.Reload || !found.CanServeStale() {
		a = rd.miss(found)
	}
	if a.cached() && !a.found.Fresh() && rd.Request.Alone == "" {
		a = rd.refresh(a)
	}
	return a
}

// planHead decides whether a HEAD runs as a GET, alone, or under a key for HEADs. It returns what memory has under its key.
func (rd *read) planHead(found cache.Found) cache.Found {
	switch {
	// Under an adapter we cannot tell whether the router has another handler for GET.
	case !rd.adapted && route.HeadIsGet(rd.r, rd.router, rd.pattern):
		rd.Request.AsGet = true
	case found.CanServeStale(): // the entry is a GET's, so a handler for HEAD must not refresh it
		rd.Request.Alone = cachekey.BypassHead
	default:
		rd.Key = cachekey.HeadKey(rd.Key)
		return rd.Find()
	}
	return found
}

// whyMissed returns the values for the read's fields of the same names.
func (rd *read) whyMissed(found cache.Found) (forward, cause string) {
	switch cause = rd.WhyMissed(found); {
	case rd.Request.Reload:
		return "request", counters.Reload
	case found.Entry != nil:
		return "stale", cause
	case len(found.Vary()) > 0:
		return "vary-miss", cause
	}
	return "uri-miss", cause
}

// miss is steps 3 to 7. A request that can share a run joins a flight, and any other makes its own attempt.
func (rd *read) miss(found cache.Found) answer {
	coalescing, alone := rd.reader.coalescing.Load(), rd.Request.Alone != ""
	switch pass := found.Pass(); {
	case rd.Request.Reload || pass != cache.NoPass && !alone:
		return rd.runOutsideFlight(pass)
	case !alone && coalescing != nil:
		return rd.join(coalescing, found)
	}
	a := rd.lead(rd.r.Context(), nil, rd.VariantKey(found.Vary())) // Redis may still have what memory lacks
	if a.cached() && !a.found.Entry.Matches(&rd.Request) {         // Redis had another variant, whose Vary gives this one's key
		return rd.lead(rd.r.Context(), nil, rd.VariantKey(a.found.Entry.Vary))
	}
	return a
}

// runOutsideFlight runs the handler with no followers, and without step 4. The response may still be stored.
func (rd *read) runOutsideFlight(pass cache.Pass) answer {
	switch {
	case rd.Request.Alone != "":
	case pass == cache.PassAlone:
		rd.Request.Alone = cachekey.BypassStandIn
	case rd.Request.AsGet: // nobody else is likely to use this response, so run the HEAD as a HEAD
		rd.Request.Alone = cachekey.BypassHead
	}
	return rd.lead(rd.r.Context(), nil, "")
}

// hasStale reports whether memory holds an entry that may stand in for an error.
func (rd *read) hasStale() bool { return rd.Find().CanServeOnError() }
