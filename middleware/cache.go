package middleware

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync/atomic"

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
//	read.go      4. Recheck   5. Admit  6. Fetch  7. Publish  8. Respond

// Cache returns middleware that answers reads from stored responses. It includes
// [Invalidate] for the writes. Alone, it runs the handler for each miss; put
// [Coalesce] directly inside it, and overlapping misses share one run.
func Cache(node *Node, audience Audience, policy Policy) func(http.Handler) http.Handler {
	rules := newRules(node, audience, policy, true)
	return func(next http.Handler) http.Handler {
		c := &cacheLayer{rules: rules, flight: defaultFlight}
		if inner, ok := next.(*coalesceLayer); ok && inner.node == node && inner.audience.kind == audience.kind {
			c.coalesce, c.flight, next = inner, inner.flight, inner.next
		}
		c.layer = newLayer(node, next, nil)
		c.perRequest.Store(node.serving.Load())
		return c
	}
}

type cacheLayer struct {
	*layer
	*rules
	// coalesce is the single-flight layer, if that is directly inside. The cache calls its join in place of its
	// ServeHTTP, since the two must work as one: an entry has to be stored before the followers are released.
	coalesce *coalesceLayer
	flight   Flight // its settings, or the defaults
	// perRequest is set in a layer that was made while the node was serving, until it has had
	// a request. Such a layer is a router's adapter's, and its handler belongs to that request.
	perRequest atomic.Bool
}

func (c *cacheLayer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	perRequest := c.perRequest.Load() && c.perRequest.Swap(false)

	// Step 1, Classify.
	var buf [512]byte
	var in classified
	defer in.end(r)
	key := in.classify(buf[:0], c.node, c.rules, w, r)

	// Step 2, Look up. A fresh hit needs no lock, no route and no copy of the request.
	if in.req.Bypass == "" && !in.req.Reload {
		if found := c.node.memory.Find(key, &in.req); found.Fresh() && !found.Entry.Route.Suspended.Load() {
			c.node.memory.CountRead(found)
			c.respondToHit(w, &in, found)
			return
		}
	}
	c.enter(w, in.req.Request, func(x exchange) {
		if x.bypass(&in) {
			return
		}
		rd := newRead(x, c.rules, c.flight, key, &in)
		defer rd.recorded.Release()
		found := rd.lookUp()
		rd.Memory.CountRead(found)
		a := fromCache(found, counters.FromMemory)
		if rd.Request.Reload || !found.CanServeStale() {
			a = rd.miss(found, c.coalesce) // steps 3 to 7
		}
		if a.cached() && !a.found.Fresh() && rd.Request.Alone == "" {
			a = rd.refresh(a, perRequest)
		}
		rd.respond(a) // step 8
	})
}

// A classified request is what step 1 hands on, beside the key.
type classified struct {
	req    cachekey.Request
	upload entry.Hold // counts a body that had to be read

	// outer and around belong to the layers further out, if there are any.
	outer  *request.State
	around *request.Run
}

// classify is step 1. It appends r's key to buf. end must have been deferred, since a PerUser function may panic.
func (in *classified) classify(buf []byte, node *Node, ru *rules, w http.ResponseWriter, r *http.Request) (key []byte) {
	in.req.Request = r
	in.outer, in.around = request.Find(r.Context())
	if ru.audience.kind != cachekey.Public { // a run further out must not give this answer to others
		in.around.ForbidSharing(httpcache.Private)
	}
	var fits func(size int) bool
	if r.Method != http.MethodGet && in.outer.Covers(r, nil, "") && in.outer.Notes().ReadOnly {
		in.upload.Transit = &node.transit
		fits = func(size int) bool {
			return max(size, int(r.ContentLength)) <= ru.policy.MaxBody && in.upload.Cover(size)
		}
	}
	key, in.req = ru.keys.Classify(buf, r, in.around.Depth(), fits)
	in.req.Outer = w.Header()
	return key
}

func (in *classified) end(r *http.Request) {
	in.upload.Release()
	copyBack(r, in.req.Request)
}

// respondToHit is step 8 for most requests. They have no State of their own, unless a layer outside made one.
func (c *cacheLayer) respondToHit(w http.ResponseWriter, in *classified, found cache.Found) {
	e, r, state := found.Entry, in.req.Request, in.outer
	cacheStatus := httpcache.CacheStatus{}.String()
	if !state.Covers(r, c.table(), e.Route.Pattern) {
		state = nil
	} else if in.around.Serves(state) {
		cacheStatus = ""
	}
	in.around.Include(e)
	rest := e.Start(w, &in.req, found.Age, cacheStatus, &c.node.transit)
	state.Hit(r, c.table(), e.Route, rest.NotModified)
	showPattern(r, e.Route.Pattern)
	state.ShowPattern(r)
	rest.Send(w)
}

// bypass hands on, as it came, a request that has no key or whose route is suspended. It reports whether it did.
func (x exchange) bypass(in *classified) bool {
	if in.req.Bypass == "" {
		if !x.state.Route().Suspended.Load() {
			return false
		}
		in.req.Bypass = counters.Suspended
		in.around.ForbidSharing(httpcache.Suspended)
	}
	if w := x.node.advisor.Bypassed(x.state.Route(), &in.req, x.w); w != nil {
		x.w = w
		defer w.End()
	}
	reason, private := in.req.Bypass, in.req.Private
	x.state.SetOutcome(Bypass, reason)
	label := func(w *intercept.Writer) {
		if x.state.Refused(w.Status) || w.Status == http.StatusSwitchingProtocols {
			return
		}
		h := w.Header()
		h["Cache-Status"] = append(h["Cache-Status"], bypassStatus(reason))
		if private && !httpcache.SaysPublic(h) { // caches further on may not know the caller's credentials for such
			httpcache.MakePrivate(h)
		}
	}
	if !httpcache.IsSafe(x.r.Method) && !x.state.Notes().ReadOnly {
		x.noteWriter(in.req.Keys.User)
		x.write(writeHold, label)
		return true
	}
	w := &intercept.Writer{Client: x.w, BeforeSend: label}
	x.call(w, x.r)
	w.Finish()
	return true
}

// The usual bypasses' Cache-Status is made once, which spares each an allocation.
var (
	methodStatus      = httpcache.CacheStatus{Forward: "method"}.String()
	credentialsStatus = httpcache.CacheStatus{Forward: "bypass", Detail: cachekey.BypassCredentials}.String()
)

func bypassStatus(reason string) string {
	switch reason {
	case cachekey.BypassMethod:
		return methodStatus
	case cachekey.BypassCredentials:
		return credentialsStatus
	}
	return httpcache.CacheStatus{Forward: "bypass", Detail: reason}.String()
}

// lookUp is step 2 for a read that had no fresh hit. It looks again, now that it knows the route and all of the outer header.
func (rd *read) lookUp() cache.Found {
	rd.arrived = rd.node.log.Seq()
	found := rd.Find()
	if req := &rd.Request; req.Method == http.MethodHead && req.Alone == "" {
		switch {
		case route.HeadIsGet(rd.r, rd.router, rd.pattern):
			req.AsGet = true
		case found.CanServeStale(): // a GET's entry, which this request's handler could not replace
			req.Alone = cachekey.BypassHead
		default:
			rd.Key = cachekey.HeadKey(rd.Key)
			found = rd.Find()
		}
	}
	rd.cause = rd.WhyMissed(found)
	switch {
	case rd.Request.Reload:
		rd.forward, rd.cause = "request", counters.Reload
	case found.Entry != nil:
		rd.forward = "stale"
	case len(found.Vary()) > 0:
		rd.forward = "vary-miss"
	default:
		rd.forward = "uri-miss"
	}
	return found
}

// miss returns the answer to a read that memory cannot serve. coalesce may be nil.
func (rd *read) miss(found cache.Found, coalesce *coalesceLayer) answer {
	switch alone := rd.Request.Alone != ""; {
	case rd.Request.Reload || found.HitForPass() && !alone:
		return rd.runOutsideFlight()
	case alone || coalesce == nil: // Redis may still have what memory lacks
		return rd.lead(rd.r.Context(), nil, rd.VariantKey(found.Vary()))
	}
	return coalesce.join(rd, found)
}

// refresh starts a run to replace a stale answer's entry, if one is due, and returns the
// answer to give. The run is steps 4 to 7 in the background, with a writer that discards.
//
// This request waits for it instead where the handler must not outlive its request, and
// under session middleware, which shows only in a client's header that it has given out a secret.
func (rd *read) refresh(stale answer, perRequest bool) answer {
	refresher, e := rd.node.refresher, stale.found.Entry
	if !refresher.Begin(stale.found) {
		return rd.awaitOverdue(stale, false)
	}
	key := rd.VariantKey(stale.found.Vary())
	member := rd.node.flights.Lead(key, rd.limits())
	if member == nil { // a run is in progress already
		refresher.End(e)
		return stale
	}
	if perRequest || rd.Request.UnderSession() || !route.HandlerMayOutlive() {
		defer refresher.End(e)
		defer member.Leave()
		rd.Refreshing, rd.forward = true, "stale"
		return rd.lead(member.Detach(rd.r.Context()), member, key)
	}

	// All that the run needs of the request is copied now, while it is still ours.
	task := *rd
	ctx, done := request.HooksOf(rd.r.Context()).Refresh(route.Outlive(rd.r.Context()), rd.Route.Name())
	task.state = request.NewBackground(ctx, rd.r, rd.table(), rd.pattern)
	ctx, cancel := refresher.Bound(task.state.Context(), rd.refreshTimeout)
	task.w, task.r, task.around = intercept.NoClient(), rd.Request.Shared(ctx).Clone(ctx), nil
	task.r.Body, task.Request.Request, task.Refreshing = http.NoBody, task.r, true
	go func() {
		defer refresher.End(e)
		defer cancel()
		defer member.Leave()
		defer task.endRefresh(done)
		task.lead(ctx, member, key)
	}()
	return rd.awaitOverdue(stale, true)
}

// awaitOverdue returns the answer to give once an overdue entry's refresh has had its chance.
func (rd *read) awaitOverdue(stale answer, began bool) answer {
	if !rd.node.refresher.Await(rd.r.Context(), stale.found, began) {
		return stale
	}
	if found := rd.Find(); found.CanServeStale() {
		return fromCache(found, counters.FromMemory)
	}
	return rd.runOutsideFlight()
}

// endRefresh takes the place of the server's recoverer. It must be deferred.
func (rd *read) endRefresh(done func(failed bool)) {
	done(rd.inVain)
	rd.recorded.Release()
	if rd.state.Notes().HandlerRan {
		rd.Route.Runs.Add(1)
		rd.Route.Refreshes.Add(1)
	}
	v := recover()
	if err, _ := v.(error); v != nil && !errors.Is(err, http.ErrAbortHandler) {
		rd.node.config.Logger.Error("doorstep: a background refresh panicked",
			"route", rd.pattern, "panic", fmt.Sprint(v), "stack", string(debug.Stack()))
	}
}
