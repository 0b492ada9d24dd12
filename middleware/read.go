package middleware

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// A read is a request that has a key.
type read struct {
	exchange
	*rules
	cache.Query
	settings Flight
	around   *request.Run // the shared run of a chain further out, if there is one

	inUse    bool       // its key was asked for before
	recorded entry.Hold // the body that its run records
	arrived  uint64     // the latest invalidation that the answer must reflect
	forward  string     // why it missed, in Cache-Status's terms
	cause    string     // the same in ours
	followed time.Time  // when it first waited for another request's run
	inVain   bool       // its latest run failed, was refused or was inconclusive
}

func newRead(x exchange, ru *rules, settings Flight, key []byte, in *classified) *read {
	rd := &read{exchange: x, rules: ru, settings: settings, around: in.around, inUse: x.node.memory.NoteMiss(key)}
	rd.Query = cache.Query{Memory: x.node.memory, Key: string(key), Request: in.req, Policy: &ru.policy, Route: x.state.Route()}
	rd.recorded.Transit = &x.node.transit
	rd.Request.Keep(x.w, x.r)
	if ru.policy.Stores {
		rd.Fleet = x.node.fleet
	}
	return rd
}

// HasStale reports whether memory holds an entry that may stand in for an error.
func (rd *read) HasStale() bool { return rd.Find().CanServeOnError() }

func (rd *read) limits() flight.Limits {
	return flight.Limits{Stall: rd.Route.Stall(rd.settings.Stall), MaxFollowers: rd.settings.MaxFollowers}
}

// runOutsideFlight runs the handler with no followers, and without step 4. The response may still be stored.
func (rd *read) runOutsideFlight() answer {
	if rd.Request.AsGet { // a GET in this HEAD's place would be more work, for nobody
		rd.Request.Alone = cachekey.BypassHead
	}
	return rd.lead(rd.r.Context(), nil, "")
}

// lead takes steps 4 to 7, for this request and its followers. member is nil outside
// any flight. key is the variant to look for in step 4, or "" to run the handler regardless.
func (rd *read) lead(ctx context.Context, member *flight.Member[answer], key string) answer {
	l := &leader{read: rd, member: member, fill: rd.Begin()}
	defer l.end()
	search := fleet.Search{Key: key}
	if member != nil { // so it contends for the fleet's lease too
		search.Hold, search.MaxWait, search.Extra = rd.limits().Stall, rd.settings.MaxWait, member.Extra()
		l.ref = request.HooksOf(ctx).Lead(ctx)
	}

	// Step 4, Recheck.
	began := time.Now()
	if key != "" && l.fill.Recheck(ctx, search) {
		if waited := time.Since(began); waited > rd.settings.Stall { // for another node's run
			rd.Route.Ran(waited)
		}
		a := fromCache(l.fill.Found, l.fill.Tier)
		a.seq, a.leader, l.ended = l.fill.Seq, l.ref, true
		member.Finish(a)
		return a
	}
	switch {
	case member != nil && ctx.Err() != nil:
		member.Leave()
		l.ended, rd.inVain = true, true
		return rd.gaveUp()
	case l.fill.HitForPass:
		member.Finish(answer{})
	}

	// Steps 5 and 6, Admit and Fetch. The bucket and the ceiling are the layers inside, which fetch calls.
	a := l.fetch(ctx)

	// Step 7, Publish.
	if l.run.Usable && (l.run.Kind != origin.Failed || !l.HasStale()) { // an error that is replaced is not shared either
		a = l.buildAndSendHeader(a)
	}
	a.stored = l.publish(a.found.Entry)
	l.ended, rd.inVain = true, l.run.Kind != origin.Shareable && l.run.Kind != origin.NotShareable
	if a.outcome == Miss {
		overtaken := !a.stored && l.run.Kind == origin.Shareable && l.fill.WouldStore(a.found.Entry) // by a later run
		a.reason = l.reason(l.run.Status, a.stored || overtaken)
		l.state.SetOutcome(Miss, a.reason)
	}
	l.advise(a.reason)
	return a
}

// streamAfter is how long a response may keep being flushed before it counts as a stream.
const streamAfter = 30 * time.Second

// A leader is a read while it gets a response for itself and its followers.
type leader struct {
	*read
	member *flight.Member[answer]
	fill   cache.Fill
	run    origin.Run
	ref    string      // what its hooks call it
	sent   http.Header // as it left, if that was during the run
	ended  bool        // without a panic
}

func (l *leader) fetch(ctx context.Context) answer {
	run := &l.run
	run.Caller, run.Policy, run.State, run.Request, run.Hold = l, l.Policy, l.state, &l.Request, &l.recorded
	run.Expired, run.Seq = l.fill.Found.Entry, l.fill.Seq
	run.Demand = request.Demand{HasStale: l.fill.Found.CanServeOnError(), InUse: l.inUse || run.Expired != nil, Waiting: l.member, Since: l.followed}
	if l.fill.Found.Overdue > 0 { // its validator can be too coarse to notice a write
		run.Expired = nil
	}
	a := answer{outcome: Miss, reason: l.cause, run: run}
	if l.Request.Alone != "" {
		a.outcome, a.reason = Bypass, l.Request.Alone
	}
	l.state.SetOutcome(a.outcome, a.reason) // now, since a panic would skip step 8
	run.Fetch(ctx, l.node.observed(l.call), l.w, l.r, max(l.settings.Stall, streamAfter))
	a.preferStale, a.handlerStatus = run.Kind == origin.Failed || l.state.Refused(run.Status), run.HandlerStatus
	return a
}

// buildAndSendHeader makes the run's entry, unless outer middleware turns out to have a secret in it.
//
// Session middleware sets its cookie only when the header leaves:
//
//  1. The handler puts a new CSRF token into the session, and into the page.
//  2. The leader writes its header, and the middleware adds the session's cookie.
//  3. Had the page been published before that, the followers would have this visitor's token.
//
// So the leader's header is written first. That does not wait for the client; its body does.
func (l *leader) buildAndSendHeader(a answer) answer {
	e := entry.New(l.Policy.Build(l.run.Draft, &l.Request), l.run.Seq, l.Route)
	e.Began, a.found.Entry = l.run.Began, e
	if !l.run.Started && !l.state.Background {
		a.stored = l.fill.WouldStore(e) && !isBareError(e)
		a.reason = l.reason(l.run.Status, a.stored)
		a.started, a.rest = true, l.start(a)
	}
	switch sent := l.leftWith(); {
	case l.keys.SetsCookie(sent):
		l.run.Forbid(httpcache.OuterCookie)
	case l.run.HoldsLateValue(sent):
		l.run.Forbid(httpcache.OuterValue)
	default:
		return a
	}
	a.found.Entry = nil
	return a
}

// leftWith returns the header of the leader's own response, as outer middleware has made it.
func (l *leader) leftWith() http.Header {
	if l.run.Started {
		return l.sent
	}
	return l.w.Header()
}

// publish ends the run for everyone but its own client, who may be slow. e is its
// entry, if it has one. It reports whether that was stored. It must bear repeating,
// since ReleaseFollowers may have called it already, from within the handler's write.
//
// The entry is stored before the flight ends. In the other order, a request that
// came between the two would find neither, and run the handler again.
func (l *leader) publish(e *entry.Entry) (stored bool) {
	shared := answer{outcome: Follower, found: cache.Found{Entry: e}, seq: l.run.Seq, leader: l.ref}
	if e != nil && l.keys.VaryDecides && !l.run.Verdict.Declared {
		shared.unkeyed = l.Request.Unkeyed()
	}
	eachRuns := answer{redisFailed: fleet.BudgetOf(l.r.Context()).RedisFailed(), leader: l.ref}
	switch l.run.Kind {
	case origin.Shareable:
		stored = l.fill.Store(e, false)
		l.Route.Ran(time.Since(l.run.Began))
		l.member.Finish(shared)
	case origin.NotShareable:
		if e != nil {
			stored = l.fill.Store(e, true)
		} else if l.Request.Alone == "" {
			l.fill.MarkHitForPass(l.run.Began)
		}
		l.member.Finish(eachRuns)
	case origin.Inconclusive: // a follower takes a stale answer if it can, and otherwise runs the handler
		l.fill.End()
		eachRuns.preferStale = true
		l.member.Finish(eachRuns)
	case origin.Failed: // one follower succeeds this leader; if this was the successor, all get its error
		if e == nil {
			shared = staleOr503()
			shared.leader = l.ref
		} else if e.EvictAfter > 0 && !isBareError(e) && !l.HasStale() {
			stored = l.fill.Store(e, false)
		}
		shared.preferStale = true
		l.member.Fail(shared)
	case origin.Refused: // the next follower leads, since it may have tokens of its own
		l.fill.End()
		l.member.Yield()
	}
	return stored
}

// isBareError reports what a recoverer or a time-out writes. Its Cache-Control was meant for a success.
func isBareError(e *entry.Entry) bool {
	return len(e.Body) == 0 && (e.Status == http.StatusInternalServerError || e.Status == http.StatusGatewayTimeout)
}

// end frees the lease if it is still held, however the run ended. After a panic it also fails the flight.
func (l *leader) end() {
	l.fill.End()
	if !l.ended {
		l.member.Fail(staleOr503()) // which does nothing if the flight has ended
		l.run.Wait()
		l.inVain = true
		if l.Request.Alone == "" {
			l.state.SetOutcome(Miss, string(httpcache.Panicked))
		}
	}
	if l.inVain && l.Refreshing {
		l.Route.FailedRefreshes.Add(1)
	}
}

// ReleaseFollowers implements [origin.Caller].
func (l *leader) ReleaseFollowers() { l.publish(nil) }

// MayBeStream implements [origin.Caller].
func (l *leader) MayBeStream() { l.member.MayBeStream() }

// SendHeader implements [origin.Caller].
func (l *leader) SendHeader(status int, own http.Header) (wantsBody bool) {
	h := l.w.Header()
	for name, values := range own {
		httpcache.Merge(h, name, slices.Clone(values))
	}
	if !l.state.Refused(status) {
		l.label(status, h, own)
	}
	if status == 0 {
		return false
	}
	unchanged := l.Request.Conditional && !httpcache.IsStream(status, own) &&
		httpcache.NotModified(l.Request.Header, status, own.Get("Etag"), own["Last-Modified"])
	if unchanged {
		httpcache.StripForNotModified(h)
		l.state.Note(func(n *request.Notes) { n.NotModified = true })
		status = http.StatusNotModified
	}
	l.w.WriteHeader(status)
	l.sent = h.Clone()
	return !unchanged && l.r.Method != http.MethodHead
}

// label adds our headers to a response that leaves as it was recorded.
func (l *leader) label(status int, h, own http.Header) {
	why, verdict, alone := l.run.Reason(), l.run.Verdict, l.Request.Alone
	var text string
	if alone != "" {
		verdict, text = httpcache.Verdict{Unshareable: httpcache.Private}, bypassStatus(alone)
	} else {
		verdict.Unshareable = cmp.Or(verdict.Unshareable, why)
		text = l.describe(httpcache.CacheStatus{Forward: l.forward, Detail: l.reason(status, status < http.StatusInternalServerError)})
	}
	l.Policy.Label(h, own, verdict, &l.Request)
	if text != "" {
		h.Add("Cache-Status", text)
	}
	if l.run.Settling() {
		for name, values := range h {
			h[name] = httpcache.Curtail(name, values)
		}
	}
	if l.Request.Private || alone == cachekey.BypassOuterCookie || why == httpcache.OuterValue {
		httpcache.MakePrivate(h)
	}
}

// respond is step 8.
func (rd *read) respond(a answer) {
	if a.run != nil {
		a.run.Wait()
	}
	if !a.started {
		a.rest = rd.start(rd.orStale(a))
	}
	a.rest.Send(rd.w)
}

// orStale is the one place where a stored entry takes the place of an error or a refusal.
func (rd *read) orStale(a answer) answer {
	if !a.preferStale || a.run != nil && a.run.Started {
		return a
	}
	found := rd.Find()
	if !found.CanServeOnError() || found.Entry == a.found.Entry {
		return a
	}
	stale := fromCache(found, counters.FromMemory)
	if stale.outcome == Stale {
		stale.reason, rd.forward = counters.IfError, "stale"
	}
	stale.preferStale, stale.handlerStatus = true, a.handlerStatus
	return stale
}

// start sets the outcome and writes the response, but for the body of an entry.
func (rd *read) start(a answer) (rest entry.Rest) {
	rd.state.SetOutcome(a.outcome, a.reason)
	switch e := a.found.Entry; {
	case a.run != nil && (e == nil || a.run.Started): // as it was recorded
		if a.run.Kind == origin.Failed {
			rd.around.ForbidSharing(httpcache.Broken) // a chain outside may see only a success
		}
		a.run.Send(rd.w)
	case e != nil:
		if a.run != nil {
			a.run.CopyQuota(rd.w.Header())
		}
		rd.around.Include(e)
		age := time.Since(e.GeneratedAt)
		rest = e.Start(rd.w, &rd.Request, age, rd.describe(rd.cacheStatus(&a, age)), &rd.node.transit)
		if rest.NotModified {
			rd.state.Note(func(n *request.Notes) { n.NotModified = true })
		}
		showPattern(rd.r, rd.pattern)
	default:
		rd.sendRefusal(*a.refusal)
	}
	return rest
}

// cacheStatus says how an answer came by its entry.
func (rd *read) cacheStatus(a *answer, age time.Duration) httpcache.CacheStatus {
	s := httpcache.CacheStatus{Stored: a.stored, Collapsed: a.outcome == Follower, Stale: a.outcome == Stale, Overdue: age - a.found.Entry.Fresh}
	if !a.cached() || a.preferStale {
		s.Forward = rd.forward
	}
	if a.cached() || a.handlerStatus != a.found.Entry.Status {
		s.ForwardStatus = a.handlerStatus
	}
	if a.reason != counters.FromMemory {
		s.Detail = a.reason
	}
	return s
}

// describe returns the text for Cache-Status, or "" inside a run of the same door:
// that would store the text, and a later hit would tell of this miss.
func (rd *read) describe(status httpcache.CacheStatus) string {
	if rd.around.Serves(rd.state) {
		return ""
	}
	return status.String()
}
