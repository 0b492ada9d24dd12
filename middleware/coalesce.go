package middleware

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// Coalesce returns middleware that gives overlapping identical reads one handler
// run, and stores nothing. It includes [Invalidate]. Directly inside a [Cache] with
// the same node and the same kind of Audience, it goes by that cache's key.
func Coalesce(node *Node, audience Audience, settings Flight) func(http.Handler) http.Handler {
	settings, err := settings.withDefaults()
	must(err)
	rules := newRules(node, audience, Policy{}, false)
	return func(next http.Handler) http.Handler {
		c := &coalesceLayer{rules: rules, flight: settings}
		c.layer = newLayer(node, next, nil)
		return c
	}
}

type coalesceLayer struct {
	*layer
	*rules
	flight Flight
}

// ServeHTTP is the way of a read that has met no cache.
func (c *coalesceLayer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var buf [512]byte
	var in classified
	defer in.end(r)
	key := in.classify(buf[:0], c.node, c.rules, w, r)
	c.enter(w, in.req.Request, func(x exchange) {
		if x.bypass(&in) {
			return
		}
		rd := newRead(x, c.rules, c.flight, key, &in)
		defer rd.recorded.Release()
		rd.respond(rd.miss(rd.lookUp(), c)) // memory holds only its hit-for-pass markers
	})
}

// join is step 3. It joins flights until one of them has an answer for this request.
func (c *coalesceLayer) join(rd *read, found cache.Found) answer {
	if c.audience != rd.audience && (*c.audience.user)(rd.r) != rd.Request.User { // the cache's key would be too wide
		rd.Request.Alone = cachekey.BypassAudience
		return rd.runOutsideFlight()
	}
	patience := rd.r.Context()
	if c.flight.MaxWait > 0 {
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(patience, c.flight.MaxWait)
		defer cancel()
	}
	var member *flight.Member[answer]
	joined := time.Now()
	for key := rd.VariantKey(found.Vary()); ; {
		if member = c.node.flights.Join(key, rd.limits(), member); member == nil {
			return refused(overloaded("flight", "Too many requests are waiting for this resource (Flight.MaxFollowers)."))
		}
		a := rd.leadOrFollow(patience, member, key)
		if e := a.found.Entry; e == nil || a.run != nil || rd.canUse(a, joined) {
			return a
		}
		key = rd.VariantKey(a.found.Entry.Vary)
		if a.unkeyed != "" {
			key += rd.Request.Unkeyed()
		}
	}
}

// leadOrFollow takes part in one flight. The lead can pass to a follower: when the
// leader fails or is refused, or when its run has stalled.
func (rd *read) leadOrFollow(patience context.Context, member *flight.Member[answer], key string) answer {
	defer member.Leave()
	// This flight may be a refresh, which nobody with a stale entry should wait for:
	//
	//  1. A and B both miss in memory.
	//  2. A gets a stale entry from Redis, puts it in memory, and begins its refresh.
	//  3. B joins the key's flight, which is now that refresh.
	if rd.Fleet != nil {
		if found := rd.Find(); found.CanServeStale() {
			return fromCache(found, counters.FromMemory)
		}
	}
	if rd.followed.IsZero() && member.Followers() > 0 {
		rd.followed = time.Now()
	}
	for {
		switch a, event := member.Wait(patience); event {
		case flight.Leading:
			return rd.lead(member.Detach(rd.r.Context()), member, key)
		case flight.Finished:
			return rd.follow(a)
		case flight.LeaderFailed: // a request that can have a stale answer does not wait for the successor
			if rd.HasStale() {
				return staleOr503()
			}
		case flight.Expired:
			member.Leave()
			if rd.r.Context().Err() != nil {
				return rd.gaveUp()
			}
			return rd.runOutsideFlight() // only Flight.MaxWait is over
		}
	}
}

// follow returns what a follower makes of the answer that its flight ended with.
func (rd *read) follow(a answer) answer {
	if a.leader != "" {
		request.HooksOf(rd.r.Context()).Follow(a.leader)
	}
	// The leader's Redis call failed. Followers skip Redis, so that no request pays the time-out twice.
	if a.redisFailed {
		fleet.BudgetOf(rd.r.Context()).MarkRedisFailed()
	}
	switch {
	case a.outcome != "":
		return a
	case a.preferStale && rd.HasStale():
		return staleOr503()
	}
	return rd.runOutsideFlight() // the response was not for followers
}

// canUse reports false if another request's entry is another variant, or is outdated.
//
// A run that began after this request arrived is new enough, whatever has happened
// since. Without that rule, a tag that is invalidated faster than the handler answers
// would starve the followers.
func (rd *read) canUse(a answer, joined time.Time) bool {
	e := a.found.Entry
	if c := rd.node.settling(e.Began, e.Tags); a.outcome == Follower && !c.At.IsZero() && joined.After(c.At) {
		return false // the run has outlasted the time for which its response was good
	}
	return e.Matches(&rd.Request) && e.FitsFollower(&rd.Request, rd.node.log, rd.arrived) && (a.unkeyed == "" || a.unkeyed == rd.Request.Unkeyed()) &&
		(a.seq >= rd.arrived || !rd.node.log.Check(&e.Checkpoint, e.Tags).Outdated())
}

// An answer is what the steps hand on, and what a leader hands its followers. One
// without an outcome tells each follower to run the handler for itself.
type answer struct {
	outcome Outcome
	reason  string

	// The response is found's entry, or else the run's as it was recorded, or else the refusal.
	found   cache.Found
	run     *origin.Run // the request's own
	refusal *Refusal
	// preferStale reports an error or a refusal, for which a stored entry should stand in, or does.
	preferStale   bool
	handlerStatus int // of the request's own run

	// started reports that the header has been written, and rest is what remains.
	started bool
	rest    entry.Rest

	stored bool
	// unkeyed, unless empty, is the part of the leader's request that followers must match beyond the key.
	unkeyed     string
	seq         uint64 // the latest invalidation that the entry is known to reflect
	redisFailed bool
	leader      string // for the followers' hooks
}

func fromCache(found cache.Found, tier string) answer {
	if found.Entry != nil && found.Age >= found.Entry.Fresh {
		return answer{outcome: Stale, reason: counters.WhileRevalidate, found: found}
	}
	return answer{outcome: Hit, reason: tier, found: found}
}

func (a *answer) cached() bool { return a.outcome == Hit || a.outcome == Stale }

func refused(refusal Refusal) answer {
	return answer{outcome: Refused, reason: refusal.Layer, refusal: &refusal, preferStale: true}
}

// staleOr503 is the answer of a follower whose leader has failed.
func staleOr503() answer {
	return refused(overloaded("flight", "The handler failed for this resource."))
}

// gaveUp is the answer to a request whose context ended while it waited. Silence
// would become an empty 200 under middleware that only sets a deadline.
func (rd *read) gaveUp() answer {
	refusal := overloaded("flight", "The request ended while it waited for the handler.")
	if errors.Is(rd.r.Context().Err(), context.DeadlineExceeded) {
		refusal.Status = http.StatusGatewayTimeout
	}
	return answer{outcome: Follower, reason: counters.GaveUp, refusal: &refusal, preferStale: true}
}
