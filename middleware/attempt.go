package middleware

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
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
	ref    string                 // what the Lead hook returned, for the followers' Follow hooks

	// couldJoin reports that the request would be in a flight if its Cache knew of a Coalesce.
	// A Coalesce that it then meets sets startOver, and does not call the handler.
	couldJoin bool
	startOver atomic.Bool

	run     request.Run
	copy    cachekey.Copy
	routing route.Mark
	recording

	released bool // its followers have been let go
	returned bool // try has returned, so nothing has panicked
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

// look searches memory. It reads the log's number first, so any invalidation that the search does not reflect has a higher one.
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
	if waited := time.Since(began); res.Answer == fleet.Accepted && waited > settings.Stall { // it waited for another node's run, so the route is slow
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

// runsAgain reports whether the response depends on a stand-in for the caller's address or Referer, and can still be replaced.
func (at *attempt) runsAgain() bool {
	return at.why() == httpcache.StandIn && !at.started && !at.state.Background && at.r.Context().Err() == nil
}

// runAgain runs the handler a second time, with the request as it came.
func (at *attempt) runAgain(first answer) answer {
	at.Route.Runs.Add(1) // the first run, since the State counts only one for each request
	at.again = true
	at.rewind()
	a := at.runOutsideFlight(cache.PassAlone)
	switch second := a.own; {
	// Some adapters for gin call their handlers only once. Under an adapter, a second run that writes nothing has not happened.
	case second.draft.Status == 0 && (at.adapted || at.draft.Reads.Borrowed):
		return first
	case at.firstRefusal != 0 && second.draft.Status == at.firstRefusal && !second.started: // the stand-in made no difference
		return first
	}
	return a
}

// rewind undoes what a chi router inside has noted of the request, so that it can be routed again.
func (at *attempt) rewind() {
	at.routing.Rewind()
	at.run.Values.Rewind()
}

// bypasses reports whether the request counts as a bypass. One that runs alone because of a stand-in counts as a miss.
func (rd *read) bypasses() bool {
	return rd.Request.Alone != "" && rd.Request.Alone != cachekey.BypassStandIn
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
		at.recorder.Wait()
		if !at.bypasses() {
			at.state.SetOutcome(counters.Miss, string(httpcache.Panicked))
		}
	}
	at.unanswered = !at.returned || at.kind != shareable && at.kind != notShareable
	if at.unanswered && at.Refreshing {
		at.Route.FailedRefreshes.Add(1)
	}
}
