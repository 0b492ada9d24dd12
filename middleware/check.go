package middleware

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// Each hit adds Config.Check to its route's credit, and is checked if that passes a whole number.
// The credit is a fixed-point number, in which wholeCheck is 1.
const wholeCheck = 1 << 52

// checkIsDue counts a hit, and reports whether it is to be checked. The answer to a HEAD or a range could not be compared.
func (n *Node) checkIsDue(r *cachekey.Request, e *entry.Entry) bool {
	return n.checkShare > 0 && r.Method != http.MethodHead && !r.Ranged && e.Route.CheckCredit.Add(n.checkShare)%wholeCheck < n.checkShare
}

// A check is an attempt that holds its whole response back, so that the entry can still take its place.
type check struct {
	attempt
	timeout *time.Timer
}

// Choose implements [flight.Owner].
func (c *check) Choose(int, http.Header) flight.Mode { return flight.Hold }

// Escaped implements [flight.Owner]. The response is too large to hold, so its run must not be cut short any more.
func (c *check) Escaped(flight.Escape) { c.timeout.Stop() }

// SendHeader implements [flight.Owner]. It keeps an error from the client even if that is too large to hold.
func (c *check) SendHeader(status int, h http.Header) bool {
	return isComparable(status) && c.attempt.SendHeader(status, h)
}

// check has the handler answer a request that has found a fresh entry, and compares the two. If the
// run is refused or fails, the entry is the answer.
func (rd *read) check(found cache.Found) answer {
	c, e := &check{attempt: attempt{read: rd}}, found.Entry
	rd.Request.Alone, rd.forward = counters.Check, "bypass"
	rd.state.SetOutcome(counters.Bypass, counters.Check)
	res := c.record()
	d := &c.draft
	d.Status, d.Header, d.Body = res.Status, res.Header, res.Body
	d.Verdict = httpcache.Judge(d.Status, d.Header, rd.Policy.Defaults, d.Began, time.Now())
	why := origin.Complete(rd.Policy, d, &c.run, &rd.Request)
	failed := !isComparable(res.Status) || rd.state.Refused(res.Status) || res.Broken || isFailure(why)
	if failed && c.sent == nil {
		return fromCache(found, counters.FromMemory)
	}

	rd.node.catchUp(found)
	own := answer{outcome: counters.Bypass, reason: counters.Check, own: &c.attempt}
	now := newWitness(&rd.Query, d, res.Size, false)
	switch stored := now.digestOf(e); {
	case failed, why == httpcache.Stream, res.Passed && res.Size <= rd.Policy.MaxBody: // the body was not all recorded
	case now.digest == stored:
		if why == "" && d.Verdict.Unshareable == "" && !res.Trailers { // it gets the entry's ETag, coding and 304
			d.SameAs = e
			own.found.Entry = entry.New(rd.Policy.Build(*d, &rd.Request), 0, rd.Route)
		}
	// It is no mismatch if the entry was invalidated or replaced during the run.
	case rd.Find().Entry == e && rd.node.mismatches.compare(now, e, stored, found.Age):
		rd.node.invalidateNow([]invalidation.Tag{invalidation.Narrowest(&rd.Request)})
	}
	return own
}

// record runs the handler. The response is Broken if the run has panicked, or has taken too long.
func (c *check) record() (res flight.Response) {
	limit := c.limits().Stall
	if deadline, ok := c.r.Context().Deadline(); ok { // leave time to send the entry
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithCancel(c.r.Context())
	defer cancel()
	c.timeout = time.AfterFunc(limit, cancel)
	defer c.timeout.Stop()

	c.run.Demand, c.run.Owner = request.Demand{Check: true, HasStale: true}, &c.attempt
	c.run.Values.Harmless = c.Request.Keys.HarmlessContext
	c.recorder, c.draft.Began = *flight.NewRecorder(c.w, c, c.Policy.MaxBody, streamAfter), time.Now()
	c.recorder.Reserve = c.recorded.Cover
	defer func() {
		res = c.recorder.Seal()
		res.Broken = res.Broken || ctx.Err() != nil
		if c.sent != nil { // the client has a part, so a panic must reach the server
			return
		}
		v := recover()
		if res.Broken = res.Broken || v != nil; isWorthLogging(v) {
			c.node.config.Logger.Error("doorstep: a check panicked", "route", c.pattern, "panic", fmt.Sprint(v), "stack", string(debug.Stack()))
		}
	}()
	c.call(&c.recorder, c.r.Clone(c.run.Attach(ctx)))
	return res
}
