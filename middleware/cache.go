package middleware

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"sync/atomic"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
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
		c := &cacheLayer{rules: rules, joiner: noFlights{}}
		if inner, ok := next.(*coalesceLayer); ok && inner.node == node && inner.audience.kind == audience.kind {
			c.joiner, next = inner, inner.next
		}
		c.layer = newLayer(node, next, nil)
		c.perRequest.Store(node.serving.Load())
		return c
	}
}

type cacheLayer struct {
	*layer
	*rules
	joiner joiner
	// perRequest is set in a layer that was made while the node was serving, until it has had
	// a request. Such a layer is a router's adapter's, and its handler belongs to that request.
	perRequest atomic.Bool
}

// A joiner answers the reads that the cache cannot. It is the single-flight layer,
// if the cache finds that directly inside. The two must work as one, since an entry
// has to be stored before the run's followers are released.
type joiner interface {
	settings() Flight
	join(*read, cache.Found) answer
}

// noFlights is the joiner of a cache that has no [Coalesce] inside.
type noFlights struct{}

func (noFlights) settings() Flight { return defaultFlight }

func (noFlights) join(rd *read, found cache.Found) answer {
	return rd.lead(rd.r.Context(), nobody{}, fleet.Search{Key: rd.VariantKey(found.Vary())})
}

func (c *cacheLayer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	perRequest := c.perRequest.Load() && c.perRequest.Swap(false)
	var buf [512]byte
	upload := entry.Hold{Transit: &c.node.transit}
	defer upload.Release()

	// Step 1, Classify.
	key, in := c.classify(buf[:0], r, &upload)
	defer copyBack(r, in.r)

	// Step 2, Look up. A fresh hit needs no lock, no route and no copy of the request.
	if in.class.Bypass == "" && !in.class.Reload {
		if found := c.node.memory.Find(key, httpcache.Selector{Request: r.Header, Outer: w.Header()}); found.Fresh() && !found.Entry.Route.Suspended.Load() {
			c.node.memory.CountRead(found)
			c.respondToHit(w, &in, found)
			return
		}
	}
	c.enter(w, in.r, func(x exchange) {
		if c.bypass(x, &in) {
			return
		}
		rd := c.newRead(x, key, &in, c.joiner.settings())
		defer rd.recorded.Release()
		found := rd.lookUp()
		rd.Memory.CountRead(found)
		a := fromCache(found, counters.FromMemory)
		if rd.class.Reload || !found.CanServeStale() {
			a = rd.miss(found, c.joiner) // steps 3 to 7
		}
		if a.cached() && !a.found.Fresh() && rd.alone == "" {
			a = rd.refresh(a, perRequest)
		}
		rd.respond(a)
	})
}

// A classified request is what step 1 hands on, beside the key.
type classified struct {
	r       *http.Request // with its body whole again, if that had to be read
	class   cachekey.Class
	content []byte // the body of a POST or a QUERY that is a read

	// outer and around belong to the layers further out, if there are any.
	outer  *request.State
	around *request.Run
}

// classify is step 1. upload counts a body that it reads.
func (ru *rules) classify(buf []byte, r *http.Request, upload *entry.Hold) (key []byte, in classified) {
	in.outer, in.around = request.Find(r.Context())
	if ru.audience.kind != cachekey.Public { // a run further out must not give this answer to others
		in.around.ForbidSharing(httpcache.Private)
	}
	var body cachekey.Body
	isRead := r.Method != http.MethodGet && in.outer.Covers(r, nil, "") && in.outer.ReadOnly()
	in.r, body = cachekey.ReadBody(r, isRead, func(size int) bool {
		return max(size, int(r.ContentLength)) <= ru.origin.MaxBody && upload.Cover(size)
	})
	key, in.class = ru.keys.Classify(buf, in.r, body, in.around.Depth())
	in.content = body.Content
	return key, in
}

// respondToHit is step 8 for most requests. They have no State of their own, unless a layer outside made one.
func (c *cacheLayer) respondToHit(w http.ResponseWriter, in *classified, found cache.Found) {
	e, state := found.Entry, in.outer
	cacheStatus := httpcache.CacheStatus{}.String()
	if !state.Covers(in.r, c.table(), e.Route.Pattern) {
		state = nil
	} else if in.around.Serves(state) {
		cacheStatus = ""
	}
	in.around.Include(e)
	rest := e.Start(w, in.r, c.delivery(in.class, found.Age, cacheStatus))
	state.Hit(in.r, c.table(), e.Route, rest.NotModified)
	showPattern(in.r, e.Route.Pattern)
	state.ShowPattern(in.r)
	rest.Send(w)
}

// bypass hands on, as it came, a request that has no key or whose route is suspended. It reports whether it did.
func (ru *rules) bypass(x exchange, in *classified) bool {
	reason, private := in.class.Bypass, in.class.Private
	if reason == "" {
		if !x.state.Route().Suspended.Load() {
			return false
		}
		reason = counters.Suspended
		in.around.ForbidSharing(httpcache.Suspended)
	}
	if w := ru.adviseOnBypass(x, reason); w != nil {
		x.w = w
		defer w.end()
	}
	x.state.SetOutcome(Bypass, reason)
	label := func(w *intercept.Writer) {
		if !x.state.Refused(w.Status) && w.Status != http.StatusSwitchingProtocols {
			labelBypass(w.Header(), reason, private)
		}
	}
	if !httpcache.IsSafe(x.r.Method) && !x.state.ReadOnly() {
		x.write(writeHold, label)
		return true
	}
	w := &intercept.Writer{Client: x.w, BeforeSend: label}
	x.call(w, x.r)
	w.Finish()
	return true
}

// labelBypass says why a response went past the cache. If it was for one caller, it keeps
// caches further on from sharing it: they may not know that caller's credentials for such.
func labelBypass(h http.Header, reason string, private bool) {
	h["Cache-Status"] = append(h["Cache-Status"], bypassStatus(reason))
	if private && !httpcache.SaysPublic(h) {
		httpcache.MakePrivate(h)
	}
}

func bypassStatus(reason string) string {
	if reason == cachekey.BypassMethod {
		return "doorstep; fwd=method"
	}
	const prefix = "doorstep; fwd=bypass; detail="
	if reason == cachekey.BypassCredentials { // the usual one, as a constant
		return prefix + cachekey.BypassCredentials
	}
	return prefix + reason
}

func (ru *rules) newRead(x exchange, key []byte, in *classified, settings Flight) *read {
	rd := &read{exchange: x, rules: ru, flight: settings, class: in.class, content: in.content, around: in.around}
	rd.shared, rd.inUse = ru.keys.Shared(x.r, in.class), x.node.memory.NoteMiss(key)
	rd.recorded.Transit = &x.node.transit
	rd.Query = cache.Query{Memory: x.node.memory, Key: string(key), Route: x.state.Route(), Allows: ru.allows}
	rd.Selector.Request = rd.shared.Header
	rd.Selector.Outer, rd.alone = ru.lookOutside(x, in.class)
	if ru.origin.Stores {
		rd.Fleet = x.node.fleet
	}
	return rd
}

// lookOutside returns a copy of the header that outer middleware has set, and why the
// handler's answer to the request would be for no other, or "".
func (ru *rules) lookOutside(x exchange, class cachekey.Class) (outer http.Header, alone string) {
	outer, held := intercept.Outer(x.w)
	switch {
	case class.Ranged:
		alone = cachekey.BypassRange
	case outer != nil && (ru.keys.SetsCookie(outer) || class.User == "" && ru.keys.MayHaveToken(outer, x.r.Header, held)):
		alone = cachekey.BypassOuterCookie
	}
	return outer, alone
}

// lookUp is step 2 for a read that had no fresh hit. It looks again, since a hidden header may choose the variant.
func (rd *read) lookUp() cache.Found {
	rd.arrived = rd.node.log.Seq()
	found := rd.Find()
	if rd.r.Method == http.MethodHead && rd.alone == "" {
		switch {
		case route.HeadIsGet(rd.r, rd.router, rd.pattern):
			rd.shared.Method = http.MethodGet
		case found.CanServeStale(): // a GET's entry, which this request's handler could not replace
			rd.alone = cachekey.BypassHead
		default:
			rd.Key = cachekey.HeadKey(rd.Key)
			found = rd.Find()
		}
	}
	rd.cause = rd.WhyMissed(found)
	switch {
	case rd.class.Reload:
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

// miss returns the answer to a read that memory cannot serve.
func (rd *read) miss(found cache.Found, j joiner) answer {
	switch {
	case rd.alone != "" && !rd.class.Reload: // Redis may have what memory lacks
		return noFlights{}.join(rd, found)
	case rd.class.Reload || found.HitForPass():
		return rd.runAlone()
	}
	return j.join(rd, found)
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
	if perRequest || rd.class.User == "" && httpcache.VariesOnCookie(rd.Selector.Outer) || !route.HandlerMayOutlive() {
		defer refresher.End(e)
		defer member.Leave()
		rd.Refreshing, rd.forward = true, "stale"
		return rd.lead(member.Detach(rd.r.Context()), member, rd.search(key))
	}

	// All that the run needs of the request is copied now, while it is still ours.
	task := *rd
	ctx, done := request.Refresh(route.Outlive(rd.r.Context()), rd.Route.Name())
	task.state = request.NewBackground(ctx, rd.r, rd.table(), rd.pattern)
	ctx, cancel := refresher.Bound(task.state.Context(), rd.policy.RefreshTimeout)
	task.shared = rd.shared.Clone(ctx)
	task.shared.Body = http.NoBody
	if rd.content != nil {
		task.shared.Body = io.NopCloser(bytes.NewReader(rd.content))
	}
	task.w, task.r, task.around = intercept.NoClient(), task.shared, nil
	task.Selector.Request, task.Refreshing = task.shared.Header, true
	go func() {
		defer refresher.End(e)
		defer cancel()
		defer member.Leave()
		defer task.endRefresh(done)
		task.lead(ctx, member, task.search(key))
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
	return rd.runAlone()
}

// endRefresh takes the place of the server's recoverer. It must be deferred.
func (rd *read) endRefresh(done func(failed bool)) {
	done(rd.inVain)
	rd.recorded.Release()
	if rd.state.Result().HandlerRan {
		rd.Route.Runs.Add(1)
		rd.Route.Refreshes.Add(1)
	}
	v := recover()
	if err, _ := v.(error); v != nil && !errors.Is(err, http.ErrAbortHandler) {
		rd.node.config.Logger.Error("doorstep: a background refresh panicked",
			"route", rd.pattern, "panic", fmt.Sprint(v), "stack", string(debug.Stack()))
	}
}
