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
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
)

// Coalesce returns middleware that gives overlapping identical reads one handler
// run, and stores nothing. It includes [Invalidate]. Inside a [Cache] with the same
// node and the same kind of Audience, it goes by that cache's key, whatever is between them.
func Coalesce(node *Node, audience Audience, settings Flight) func(http.Handler) http.Handler {
	settings, err := settings.withDefaults()
	must(err)
	rules, own := newRules(node, audience, Policy{}, false), &coalescing{settings, node, audience}
	return func(next http.Handler) http.Handler {
		c := newReader(node, rules, next)
		c.coalesces = own
		c.coalescing.Store(own)
		return c
	}
}

// coalescing holds the settings of one [Coalesce].
type coalescing struct {
	Flight
	node     *Node
	audience Audience
}

// fits reports whether c is a cache that can join flights on this Coalesce's behalf. co may be nil.
func (co *coalescing) fits(c *reader) bool {
	return co != nil && c.policy.Stores && co.node == c.node && co.audience.kind == c.audience.kind
}

// yieldsToCache serves a request that comes to this Coalesce through other middleware from a Cache,
// and reports whether it did. It also tells that Cache to join flights in this layer's place.
func (c *reader) yieldsToCache(w http.ResponseWriter, r *http.Request, in *classified) bool {
	at, ok := in.outerRun.Owner.(*attempt)
	if !ok || !in.outerRun.Serves(in.outer) || !in.outer.Covers(r, c.table(), "") || !c.coalesces.fits(at.reader) {
		return false
	}
	at.reader.coalescing.CompareAndSwap(nil, c.coalesces)
	switch {
	case !at.couldJoin: // the Cache has done this layer's work
		c.enter(w, r, exchange.pass)
	case intercept.UnderFramework(w): // some adapters cannot call their handlers twice, so this layer does its own work
		return false
	default: // the Cache did not know of this layer. The handler has not run, so the request can still join a flight.
		at.startOver.Store(true)
		in.outer.Enter(r, c.table(), "") // so that this call counts as no handler run
	}
	return true
}

// join is step 3. It joins flights until one of them has an answer for this request.
func (rd *read) join(co *coalescing, found cache.Found) answer {
	if co.audience != rd.reader.audience && (*co.audience.user)(rd.r) != rd.Request.User { // the Cache's key would mix the Coalesce's users
		rd.Request.Alone = cachekey.BypassAudience
		return rd.runOutsideFlight(cache.NoPass)
	}
	waiting := rd.r.Context()
	if co.MaxWait > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(waiting, co.MaxWait)
		defer cancel()
	}
	var member *flight.Member[answer]
	for key := rd.VariantKey(found.Vary()); ; {
		if member = rd.node.flights.Join(key, rd.limits(), member); member == nil {
			return refused(overloaded("flight", "Too many requests are waiting for this resource (Flight.MaxFollowers)."))
		}
		a := rd.leadOrFollow(waiting, member, key)
		e := a.found.Entry
		switch {
		case e == nil || a.own != nil || rd.canUse(a):
			return a
		case rd.Request.Refused(e.Status):
			return rd.runOutsideFlight(cache.PassAlone)
		}
		key = rd.VariantKey(e.Vary)
		if a.unkeyed != "" {
			key += rd.Request.Unkeyed()
		}
	}
}

// settings returns the layer's Flight, which is the default one for a Cache alone.
func (c *reader) settings() *Flight {
	if co := c.coalescing.Load(); co != nil {
		return &co.Flight
	}
	return &defaultFlight
}

func (rd *read) limits() flight.Limits {
	settings := rd.reader.settings()
	return flight.Limits{Stall: rd.Route.Stall(settings.Stall), MaxFollowers: settings.MaxFollowers}
}

// leadOrFollow takes part in one flight. The lead can pass to a follower: when the
// leader fails or is refused, or when its run has stalled.
func (rd *read) leadOrFollow(waiting context.Context, member *flight.Member[answer], key string) answer {
	defer member.Leave()
	if member.Followers() > 0 {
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
		if rd.followed.IsZero() {
			rd.followed = time.Now()
		}
	}
	for {
		switch a, event := member.Wait(waiting); event {
		case flight.Leading:
			return rd.lead(member.Detach(rd.r.Context()), member, key)
		case flight.Finished:
			return rd.follow(a)
		case flight.LeaderFailed: // a request that can have a stale answer does not wait for the successor
			if rd.hasStale() {
				return staleOr503()
			}
		case flight.Expired:
			member.Leave()
			if rd.r.Context().Err() != nil {
				return rd.gaveUp()
			}
			return rd.runOutsideFlight(cache.NoPass) // only Flight.MaxWait is over
		}
	}
}

// follow returns a follower's answer, given the result of its flight.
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
	case a.preferStale && rd.hasStale():
		return staleOr503()
	}
	return rd.runOutsideFlight(a.pass) // the response was not for followers
}

// canUse reports whether the entry that a flight ended with is this request's variant, and is not outdated.
//
// A run that began after this request arrived is new enough, whatever has happened
// since. Without that rule, a tag that is invalidated faster than the handler answers
// would starve the followers.
func (rd *read) canUse(a answer) bool {
	e, log := a.found.Entry, rd.node.log
	if c := rd.node.settling(e.Began, e.Tags); a.outcome == counters.Follower && !c.At.IsZero() && rd.followed.After(c.At) {
		return false // the run began just after an invalidation, and this request came after Config.SettleTime was over
	}
	return e.Matches(&rd.Request) && e.FitsFollower(&rd.Request, log, rd.arrived) &&
		(a.unkeyed == "" || a.unkeyed == rd.Request.Unkeyed()) &&
		(a.seq >= rd.arrived || !log.Check(&e.Checkpoint, e.Tags).Outdated())
}

// gaveUp is the answer to a request whose context ended while it waited. If we wrote
// nothing, middleware that only sets a deadline would send an empty 200.
func (rd *read) gaveUp() answer {
	refusal := overloaded("flight", "The request ended while it waited for the handler.")
	if errors.Is(rd.r.Context().Err(), context.DeadlineExceeded) {
		refusal.Status = http.StatusGatewayTimeout
	}
	return answer{outcome: counters.Follower, reason: counters.GaveUp, refusal: &refusal, preferStale: true}
}
