package middleware

import (
	"context"
	"maps"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	tier "github.com/doorstep/doorstep/internal/cache"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// A run is one recorded call of the handler. It decides what becomes of the
// response for the cache, the followers, the fleet and the leader's own client.
type run struct {
	*miss
	seat   *seat // nil if nobody can follow
	lease  fleet.Lease
	seq    uint64     // taken before prior was read
	prior  tier.Found // the expired entry, if there is one
	bypass string     // set if the run only guards a HEAD or Range against errors

	ctx          context.Context
	notes        notes
	asked        time.Time
	revalidating bool

	// Choose sets these.
	ending  ending
	status  int         // the handler's
	merged  http.Header // the prior entry's header, if a 304 confirmed it
	verdict httpcache.Verdict
	// withheld is why the followers were released. SendHeader reads it on another goroutine.
	withheld atomic.Pointer[httpcache.Reason]
}

// streamAfter is how long a response may keep being flushed before it counts as a stream.
const streamAfter = 30 * time.Second

type ending uint8

const (
	answered  ending = iota
	failed           // a 5xx, a panic, a cancellation or a broken response
	refused          // by a layer of ours
	throttled        // by the handler's own 429
)

func (r *run) do(ctx context.Context) {
	r.ctx, r.asked = ctx, time.Now()
	if r.bypass != "" {
		r.x.visit.settle(Bypass, r.bypass)
	} else {
		r.x.visit.settle(Miss, "")
	}
	rec := flight.NewRecorder(r.x.w, r, r.x.node.config.MaxBody, max(r.cache.flight.Stall, streamAfter))
	returned := false
	defer func() {
		// No recover: the panic goes on, with its stack, to the leader's recoverer.
		if !returned {
			r.abandon(nil)
			rec.Wait()
		}
	}()
	r.x.call(rec, r.request())
	if r.status == 0 && ctx.Err() == nil {
		rec.WriteHeader(http.StatusOK)
	}
	returned = true

	res := rec.Seal()
	inside := r.notes.reason()
	if r.ending == answered && (res.Broken || res.Status == 0 || ctx.Err() != nil || inside == httpcache.Broken) {
		r.ending = failed
	}
	e, cacheStatus := r.publish(res)
	r.deliver(rec, res, e, cacheStatus)
}

// request returns what the handler gets. The client's conditions are kept from
// it, or a 304 meant for one client would be all that the followers have.
func (r *run) request() *http.Request {
	if r.bypass != "" {
		return r.x.r
	}
	req := r.shared.WithContext(r.notes.attach(r.ctx, r.depth, r.seq))
	req.URL = new(*req.URL) // the key and the tags must not follow a rewrite inside
	req.Header = maps.Clone(req.Header)
	// These are one client's too. With "Connection: Upgrade", chi's Recoverer would not even write its 500.
	delete(req.Header, "Connection")
	delete(req.Header, "Upgrade")
	if r.traits&hasCondition != 0 {
		delete(req.Header, "If-None-Match")
		delete(req.Header, "If-Modified-Since")
	}
	// A validator can be too coarse to notice the write behind a lost invalidation.
	if e := r.prior.Entry; e != nil && e.Checkpoint.Reached(r.seq) {
		for condition, validator := range map[string]string{"If-None-Match": "Etag", "If-Modified-Since": "Last-Modified"} {
			if values := e.Get(validator); len(values) > 0 {
				if req.Header == nil {
					req.Header = http.Header{}
				}
				req.Header.Set(condition, values[0])
				r.revalidating = true
			}
		}
	}
	return req
}

// Choose implements [flight.Owner].
func (r *run) Choose(status int, h http.Header) flight.Mode {
	r.status = status
	switch {
	case r.x.visit.refused(status):
		r.ending = refused
	case status == http.StatusTooManyRequests:
		r.ending = throttled
		return flight.Record
	case status >= http.StatusInternalServerError || r.ctx.Err() != nil:
		r.ending, r.verdict = failed, r.cache.judge(status, h, r.asked)
		if panicking() {
			r.verdict.Unshareable = httpcache.Status
		}
	case r.bypass != "":
		return flight.Pass
	case status == http.StatusNotModified && r.revalidating:
		r.merged = r.prior.Entry.Header()
		httpcache.Update(r.merged, h)
		r.judge(r.prior.Entry.Status, r.merged)
		return flight.Hold
	case r.judge(status, h):
		return flight.Record
	default:
		return flight.Pass
	}
	if r.prior.Entry != nil && r.find().CanServeOnError() {
		return flight.Hold
	}
	return flight.Record
}

// judge releases the followers at once if the response is not for them, and
// reports whether it is worth recording.
func (r *run) judge(status int, h http.Header) bool {
	if r.verdict = r.cache.judge(status, h, r.asked); r.verdict.Unshareable != "" {
		r.release(r.verdict.Unshareable)
	}
	return r.cache.wants(r.verdict, h)
}

// panicking reports whether the caller is a recoverer's deferred function. Its
// 500 carries whatever Cache-Control the handler had set for its success.
func panicking() bool {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for {
		frame, more := frames.Next()
		if frame.Function == "runtime.gopanic" || !more {
			return more
		}
	}
}

// Escaped implements [flight.Owner].
func (r *run) Escaped(why flight.Escape) {
	switch {
	case r.ending != answered:
		r.abandon(nil)
	case why == flight.TooLarge:
		r.release(httpcache.TooLarge)
	default:
		r.status = max(r.status, http.StatusSwitchingProtocols)
		r.release(httpcache.Stream)
	}
}

// release lets the followers, and for a while later requests, run for themselves.
func (r *run) release(why httpcache.Reason) {
	if r.bypass != "" || !r.withheld.CompareAndSwap(nil, &why) {
		return
	}
	r.x.node.memory.Apply(r.key, tier.Change{Request: r.shared.Header, Began: r.asked, Solo: true})
	r.lease.End(fleet.Unshareable)
	r.finish(result{})
}

// abandon makes way for a successor. e is a 5xx that followers may share.
func (r *run) abandon(e *entry.Entry) {
	r.lease.End(fleet.Failed)
	if r.seat != nil {
		r.seat.Fail(result{entry: e, seq: r.seq, failed: true})
	}
}

func (r *run) finish(res result) {
	if r.seat != nil {
		res.waited = fleet.BudgetOf(r.ctx).RedisFailed()
		r.seat.Finish(res)
	}
}
