package middleware

import (
	"cmp"
	"net/http"
	"time"

	"github.com/doorstep/doorstep/internal/advice"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/origin"
)

// publish is step 7. It stores the response and releases the followers, and returns the leader's
// own answer. The body goes to the leader's client only afterwards, since that client may be slow.
//
// The entry is stored before the flight ends. In the other order, a request that
// came between the two would find neither, and run the handler again.
func (at *attempt) publish() answer {
	a := answer{outcome: counters.Miss, own: at, handlerStatus: at.handlerStatus}
	a.preferStale = at.kind == failed || at.kind == refusedRun && at.state.Refused(at.draft.Status)
	if at.bypasses() {
		a.outcome, a.reason = counters.Bypass, at.Request.Alone
		at.advise(a.reason)
		return a
	}
	if at.usable && (at.kind != failed || !at.hasStale()) { // an error is not shared if a stale entry can replace it
		at.build(&a)
	}
	e := a.found.Entry
	switch {
	case e == nil:
		at.release()
	case at.kind == shareable:
		a.stored = at.Store(e, cache.NoPass, at.lease)
		if e.EvictAfter == 0 {
			at.endLease(fleet.Unstored)
		}
		at.Route.Ran(time.Since(e.Began))
		at.member.Finish(at.share(e))
	case at.kind == failed: // one follower succeeds this leader; if this was the successor, all get its error
		a.stored = e.EvictAfter > 0 && !isBareError(e) && at.Store(e, cache.NoPass, at.lease)
		shared := at.share(e)
		shared.preferStale = true
		at.member.Fail(shared)
	default: // the response says no-cache, so the followers have been released. It is stored to be revalidated.
		a.stored = at.Store(e, cache.PassShared, nil)
	}
	overtaken := !a.stored && at.kind == shareable && at.wouldStore(e) // a later run has stored its entry first
	a.reason = at.reason(at.draft.Status, a.stored || overtaken)
	at.state.SetOutcome(counters.Miss, a.reason)
	at.advise(a.reason)
	return a
}

// advise tells the advisor why the request ran the handler.
func (at *attempt) advise(reason string) {
	if !at.state.Background && !at.runsAgain() && !at.state.Refused(at.draft.Status) {
		at.node.advisor.Missed(at.Route, advice.Miss{Reason: reason, Request: &at.Request, Sent: at.sentHeader(), Response: &at.draft, Size: at.size})
	}
}

// build puts the run's entry into a, unless the response turns out to hold a secret of outer middleware.
//
// Session middleware sets its cookie only when the header leaves:
//
//  1. The handler puts a new CSRF token into the session, and into the page.
//  2. The leader writes its header, and the middleware adds the session's cookie.
//  3. Had the page been published before that, the followers would have this visitor's token.
//
// So the leader's header is written first. That does not wait for the client; its body does.
func (at *attempt) build(a *answer) {
	e := entry.New(at.Policy.Build(at.draft, &at.Request), at.run.Seq, at.Route)
	e.Began, a.found.Entry = at.draft.Began, e
	if at.node.checkShare > 0 && e.EvictAfter > 0 {
		e.Sketch = at.Request.Sketch()
	}
	if !at.started && !at.state.Background {
		a.stored = at.wouldStore(e) && !isBareError(e)
		a.reason = at.reason(at.draft.Status, a.stored)
		a.started, a.rest = true, at.start(a)
	}
	switch sent := at.sentHeader(); {
	case at.Request.Keys.SetsCookie(sent):
		at.forbid(httpcache.OuterCookie)
	case origin.HasLateNonce(&at.draft, sent, at.Policy.MaxBody):
		at.forbid(httpcache.OuterValue)
	default:
		return
	}
	a.found.Entry, a.stored = nil, false
}

// share returns the followers' answer.
func (at *attempt) share(e *entry.Entry) answer {
	shared := answer{outcome: counters.Follower, found: cache.Found{Entry: e}, seq: at.run.Seq, leader: at.ref}
	if at.Request.Keys.VaryDecides && !at.draft.Verdict.Declared {
		shared.unkeyed = at.Request.Unkeyed()
	}
	return shared
}

// release lets the followers go without a response. The recording calls it as soon as it
// knows that it has nothing for them, and before anything can block on the client.
func (at *attempt) release() {
	if at.released || at.Request.Alone != "" {
		return
	}
	at.released = true
	eachRuns := answer{redisFailed: fleet.BudgetOf(at.r.Context()).RedisFailed(), leader: at.ref}
	eachRuns.preferStale = at.kind != notShareable
	// A body that only seems cut short, or reports an error, may do so on every run. So its readers stop waiting for each other.
	if (at.inDoubt || at.why() == httpcache.ErrorBody) && !at.hasStale() {
		at.markPass()
	}
	switch {
	case at.kind == notShareable:
		eachRuns.pass = at.markPass()
		at.member.Finish(eachRuns)
	case at.kind == inconclusive:
		at.endLease(fleet.Failed)
		at.member.Finish(eachRuns)
	case at.kind == refusedRun: // the next follower leads, since it may have tokens of its own
		at.endLease(fleet.Failed)
		at.member.Yield()
	case at.inDoubt: // the response may be sound, so the followers must not get a 503 for it
		at.member.Fail(eachRuns)
	default:
		failure := staleOr503()
		failure.leader = at.ref
		at.member.Fail(failure)
	}
}

// markPass records, here and in the fleet, that requests for the key are not to wait for each other.
func (at *attempt) markPass() cache.Pass {
	pass := cache.PassShared
	if at.why() == httpcache.StandIn {
		pass = cache.PassAlone
	}
	at.Memory.Apply(at.Key, cache.Change{Request: &at.Request, Began: at.draft.Began, Pass: pass})
	at.endLease(fleet.Unshareable) // at once, so that other nodes do not wait for the rest of a stream
	return pass
}

func (at *attempt) wouldStore(e *entry.Entry) bool {
	return e.EvictAfter > 0 && at.node.log.Check(&e.Checkpoint, e.Tags) != invalidation.Invalid
}

// isBareError reports whether e is an empty error, as a recoverer or a time-out writes.
// Such an error is never stored, since its Cache-Control was set for a success.
func isBareError(e *entry.Entry) bool {
	return len(e.Body) == 0 && (e.Status == http.StatusInternalServerError || e.Status == http.StatusGatewayTimeout)
}

// reason returns why the run's response was not stored or, if it was, why the request missed.
func (at *attempt) reason(status int, stored bool) string {
	switch why := cmp.Or(at.why(), at.Policy.WhyUnstored(status, at.draft.Verdict)); {
	case at.Request.Alone == cachekey.BypassStandIn && status < http.StatusBadRequest:
		return cachekey.BypassStandIn
	case at.Request.Alone == cachekey.BypassStandIn:
		return string(httpcache.Status)
	case why != "":
		return string(why)
	case !stored && status >= http.StatusInternalServerError:
		return string(httpcache.Status)
	case !stored:
		return counters.Invalidated
	}
	return at.cause
}
