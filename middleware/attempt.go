package middleware

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/advice"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// An attempt is one try at getting a response, for a read and its followers.
type attempt struct {
	*read
	ctx    context.Context
	member *flight.Member[answer] // nil outside any flight
	lease  fleet.Lease            // nil without a fleet
	found  cache.Found            // what memory held as the run began
	ref    string                 // what its hooks call it

	// couldJoin reports that it would be in a flight if its cache knew of a Coalesce. Such a layer then sets startOver.
	couldJoin bool
	startOver atomic.Bool

	run     request.Run
	copy    cachekey.Copy
	routing route.Mark
	recording

	released bool // its followers have been let go
	returned bool // without a panic
}

// lead takes steps 4 to 7, for this request and its followers. member is nil outside
// any flight. key is the variant to look for in step 4, or "" to run the handler regardless.
func (rd *read) lead(ctx context.Context, member *flight.Member[answer], key string) answer {
	at := &attempt{read: rd, ctx: ctx, member: member, couldJoin: member == nil && key != ""}
	defer at.end()
	a := at.try(key)
	at.returned = true
	switch {
	case at.startOver.Load():
		at.rewind()
		return rd.miss(at.found)
	case at.runsAgain():
		return at.runAgain(a)
	}
	return a
}

func (at *attempt) try(key string) answer {
	// Step 4, Recheck.
	if a, done := at.recheck(key); done {
		return a
	}

	// Steps 5 and 6, Admit and Fetch. The bucket and the ceiling are the layers inside, which fetch calls.
	at.fetch()
	if at.startOver.Load() {
		return answer{}
	}

	// Step 7, Publish.
	return at.publish()
}

// recheck looks in memory again, and then in Redis, where a leader also contends for the
// key's lease. It reports whether that has ended the attempt. The second look closes this gap:
//
//  1. A misses, and leads a flight.
//  2. B misses.
//  3. A stores its entry, and its flight ends.
//  4. B finds no flight, and leads one. Without a second look it would run the handler again.
func (at *attempt) recheck(key string) (a answer, done bool) {
	if at.member != nil {
		at.ref = request.HooksOf(at.ctx).Lead(at.ctx)
	}
	at.look()
	switch {
	case key != "" && at.Satisfies(at.found):
		return at.finishWith(at.found, counters.FromMemory, at.run.Seq), true
	case at.Fleet == nil:
	case key == "":
		at.lease = at.Fleet.WriteOnly(at.Key)
	default:
		res := at.searchFleet(key)
		switch at.lease = res.Lease; res.Answer {
		case fleet.Accepted:
			return at.finishWith(res.Found, counters.FromRedis, res.Seq), true
		case fleet.HitForPass:
			at.member.Finish(answer{})
		case fleet.Run:
		}
		at.look() // time has passed
	}
	if at.member != nil && at.ctx.Err() != nil {
		at.member.Leave()
		at.kind = inconclusive
		return at.gaveUp(), true
	}
	return answer{}, false
}

// look reads the log's number first, so that an invalidation which it misses in memory has a later one.
func (at *attempt) look() {
	at.run.Seq = at.node.log.Seq()
	at.found = at.Find()
}

func (at *attempt) searchFleet(key string) cache.FleetResult {
	search, settings, began := fleet.Search{Key: key}, at.reader.settings(), time.Now()
	if at.member != nil {
		search.Hold, search.MaxWait, search.Extra = at.limits().Stall, settings.MaxWait, at.member.Extra()
	}
	res := at.SearchFleet(at.ctx, search)
	if waited := time.Since(began); res.Answer == fleet.Accepted && waited > settings.Stall { // for another node's run
		at.Route.Ran(waited)
	}
	return res
}

// finishWith ends the attempt with a stored entry.
func (at *attempt) finishWith(found cache.Found, tier string, seq uint64) answer {
	a := fromCache(found, tier)
	a.seq, a.leader = seq, at.ref
	at.member.Finish(a)
	return a
}

// publish ends the run for everyone but its own client, who may be slow, and returns that client's answer.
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
	if at.usable && (at.kind != failed || !at.hasStale()) { // an error that is replaced is not shared either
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
	default: // it says no-cache, so its followers have gone, but it can be revalidated
		a.stored = at.Store(e, cache.PassShared, nil)
	}
	overtaken := !a.stored && at.kind == shareable && at.wouldStore(e) // by a later run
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

// build gives a the run's entry, unless outer middleware turns out to have a secret in it.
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
	// A body that is in doubt may be so on every run. Its readers should not wait for each other then.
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
	case at.inDoubt: // a doubt must not become an error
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

// runsAgain reports whether the response was an answer to a stand-in, and its client can still have another.
func (at *attempt) runsAgain() bool {
	return at.why() == httpcache.StandIn && !at.started && !at.state.Background && at.r.Context().Err() == nil
}

// runAgain has the handler answer the request as it came, after an answer that was meant for a stand-in.
func (at *attempt) runAgain(first answer) answer {
	at.Route.Runs.Add(1) // the State counts one for each request
	at.again = true
	at.rewind()
	a := at.runOutsideFlight(cache.PassAlone)
	// Some adapters for gin call their handlers only once. Silence is then no answer; elsewhere it is an empty 200.
	if a.own.draft.Status == 0 && (at.adapted || at.draft.Reads.Borrowed || at.run.Values.Take().Borrowed) {
		return first
	}
	return a
}

// rewind undoes what a chi router inside has noted of the request, so that it can be routed again.
func (at *attempt) rewind() {
	at.routing.Rewind()
	at.run.Values.Rewind()
}

// bypasses reports whether the request goes past the cache for what it is, and not for what the handler has answered.
func (rd *read) bypasses() bool {
	return rd.Request.Alone != "" && rd.Request.Alone != cachekey.BypassStandIn
}

func (at *attempt) wouldStore(e *entry.Entry) bool {
	return e.EvictAfter > 0 && at.node.log.Check(&e.Checkpoint, e.Tags) != invalidation.Invalid
}

// isBareError reports what a recoverer or a time-out writes. Its Cache-Control was meant for a success.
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

// endLease does nothing if the lease has ended.
func (at *attempt) endLease(how fleet.Ending) {
	if at.lease != nil {
		at.lease.End(how)
	}
}

// end frees the lease if it is still held, however the attempt ended. After a panic it also fails the flight.
func (at *attempt) end() {
	at.endLease(fleet.Failed)
	if !at.returned {
		at.member.Fail(staleOr503()) // which does nothing if the flight has ended
		at.wait()
		if !at.bypasses() {
			at.state.SetOutcome(counters.Miss, string(httpcache.Panicked))
		}
	}
	at.unanswered = !at.returned || at.kind != shareable && at.kind != notShareable
	if at.unanswered && at.Refreshing {
		at.Route.FailedRefreshes.Add(1)
	}
}
