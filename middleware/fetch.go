package middleware

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// streamAfter is how long a response may keep being flushed before it counts as a stream.
const streamAfter = 30 * time.Second

// A kind is what a run's response is good for.
type kind uint8

const (
	// shareable may be stored and given to followers.
	shareable kind = iota
	// notShareable is for its own client only.
	notShareable
	// failed is a 5xx, a cancelled run or a broken response.
	failed
	// refusedRun is a refusal by a layer inside, or the handler's own 429.
	refusedRun
	// inconclusive says nothing about the resource. The handler wrote nothing, or
	// reported a failure with a 200, or there was no room to record what it wrote.
	inconclusive
)

// A recording is the result of an attempt's handler run.
type recording struct {
	kind  kind
	draft entry.Draft
	// usable reports that draft may become an entry. Beside a shareable response, that is one that
	// says no-cache and can be revalidated, or an error that followers get if a second run fails too.
	usable bool
	// handlerStatus is zero if the handler gave none. It differs from draft's after a revalidation.
	handlerStatus int
	revalidating  bool
	inDoubt       bool        // its body looks cut short, but may be whole
	started       bool        // part of the response has gone to the client
	sent          http.Header // the header that went with that part
	size          int         // how many bytes the handler wrote, recorded or not

	recorder flight.Recorder
	whyKind  atomic.Pointer[httpcache.Reason] // atomic, since SendHeader may read it on another goroutine
}

// why returns the reason for the response's kind, unless its status is reason enough.
func (rec *recording) why() httpcache.Reason {
	if why := rec.whyKind.Load(); why != nil {
		return *why
	}
	return ""
}

func (rec *recording) set(k kind, why httpcache.Reason) {
	rec.kind, rec.usable = k, false
	rec.whyKind.Store(&why)
}

// revalidated reports whether the handler confirmed the expired entry with a 304.
func (rec *recording) revalidated() bool {
	return rec.handlerStatus == http.StatusNotModified && rec.draft.Status != http.StatusNotModified
}

// fetch is steps 5 and 6. It calls the layers inside and the handler, and records their response. They get the
// shared copy of the request, unless it is Alone. A panic goes on, with its stack, to the server's recoverer.
func (at *attempt) fetch() {
	r, next := at.r, http.HandlerFunc(at.call)
	if at.bypasses() { // set the outcome now, since a panic would skip step 8
		at.state.SetOutcome(counters.Bypass, at.Request.Alone)
	} else {
		at.state.SetOutcome(counters.Miss, at.cause)
	}
	if at.Request.Alone == "" {
		r, next = at.sharedRequest(), at.node.observed(next)
	}
	rec := &at.recorder
	*rec = *flight.NewRecorder(at.w, at, at.Policy.MaxBody, max(at.reader.settings().Stall, streamAfter))
	rec.Reserve, rec.StillFlushing, rec.Head = at.recorded.Cover, at.member.MayBeStream, r.Method == http.MethodHead
	at.draft.Began = time.Now()
	next(rec, r)
	at.judge(rec.Seal())
}

// sharedRequest returns the handler's copy of the request. If the expired entry can be revalidated, the copy is conditional.
func (at *attempt) sharedRequest() *http.Request {
	run, old := &at.run, at.found.Entry
	run.Demand = request.Demand{HasStale: at.found.CanServeOnError(), InUse: at.inUse || old != nil, Waiting: at.member, Since: at.followed}
	run.Owner, run.Came, run.Values.Harmless = at, &at.Request, at.Request.Keys.HarmlessContext
	run.Shared = at.Request.Shared(run.Attach(at.ctx), &at.copy)
	at.routing.Set(at.ctx)

	// An entry that may have missed an invalidation is not revalidated: its validator may be too coarse to show the write.
	if old != nil && old.CanRevalidate() && at.r.Method != http.MethodPost && old.Checkpoint.Reached(run.Seq) && at.found.Overdue == 0 {
		for condition, validator := range map[string]string{"If-None-Match": "Etag", "If-Modified-Since": "Last-Modified"} {
			if values := old.Get(validator); len(values) > 0 {
				run.Shared.Header.Set(condition, values[0])
				at.revalidating = true
			}
		}
	}
	return run.Shared
}

// Choose judges the response by its status and header. It implements [flight.Owner].
func (at *attempt) Choose(status int, h http.Header) flight.Mode {
	d := &at.draft
	d.Status, d.Header = status, h
	if at.startOver.Load() { // the handler has not run; middleware between Cache and Coalesce wrote this
		return flight.Hold
	}
	if at.state.Refused(status) {
		at.kind = refusedRun
		return at.errorMode()
	}
	at.handlerStatus = status
	if status == http.StatusNotModified && at.revalidating && !at.confirm(at.found.Entry) {
		return flight.Hold
	}
	d.Verdict = httpcache.Judge(d.Status, d.Header, at.Policy.Defaults, d.Began, time.Now())
	alone := at.Request.Alone != ""
	switch {
	case status >= http.StatusInternalServerError || at.ctx.Err() != nil:
		at.kind = failed
		return at.errorMode()
	case alone:
		if at.kind = notShareable; status == at.firstRefusal {
			return flight.Hold
		}
		return flight.Pass
	case status == http.StatusTooManyRequests: // a 429 leaves no hit-for-pass marker
		at.kind = refusedRun
		if !at.Request.Refused(status) {
			return flight.Record
		}
		at.set(refusedRun, httpcache.StandIn)
		return flight.Hold
	case at.Request.Refused(status) || at.Request.VariesByStandIn(h):
		at.forbid(httpcache.StandIn)
		return flight.Hold
	case d.Verdict.Unshareable != "":
		at.forbid(d.Verdict.Unshareable)
	}
	switch {
	case at.revalidated():
		return flight.Hold
	case at.Policy.Wants(d.Verdict, h):
		return flight.Record
	case at.Request.Keys.UsesStandIns() && !httpcache.IsStream(status, h) && !at.state.Background: // the body may yet repeat a stand-in
		return flight.Record
	}
	return flight.Pass
}

// confirm fills the draft from old, which the handler has confirmed with a 304.
func (at *attempt) confirm(old *entry.Entry) (ok bool) {
	d := &at.draft
	content, err := old.Content()
	if err != nil {
		d.Status, at.kind, d.Verdict.Unshareable = http.StatusBadGateway, failed, httpcache.Broken
		return false
	}
	notModified := d.Header
	d.Status, d.Header, d.Body = old.Status, old.Header(), content
	httpcache.Update(d.Header, notModified)
	// The handler may have sent its 304 before it tagged or read the context, so old's tags and inputs carry over.
	at.run.Tag(old.Tags)
	d.Inputs = cachekey.OtherInputs(old.Vary)
	return true
}

// errorMode holds an error back from the client if a stored response may replace it.
func (at *attempt) errorMode() flight.Mode {
	if at.revalidated() || at.hasStale() {
		return flight.Hold
	}
	return flight.Record
}

// Escaped gives up on a response that cannot be recorded. It implements [flight.Owner].
func (at *attempt) Escaped(why flight.Escape) {
	at.draft.Status = max(at.draft.Status, http.StatusSwitchingProtocols)
	at.forbid([...]httpcache.Reason{
		flight.TooLarge: httpcache.TooLarge, flight.NoRoom: httpcache.NoRoom, flight.Endless: httpcache.Stream, flight.Hijacked: httpcache.Stream,
	}[why])
	at.release()
}

// judge settles the response's kind once the handler has returned. Choose saw only the status and the header.
func (at *attempt) judge(res flight.Response) {
	at.started, at.size = res.Started, res.Size
	if !at.revalidated() {
		at.draft.Body = res.Body
	}
	recorded := !res.Passed && at.Request.Alone == "" && at.kind != refusedRun && at.why() != httpcache.StandIn
	var why httpcache.Reason
	switch {
	case at.startOver.Load():
		return
	case res.Trailers:
		why = httpcache.Trailers
	case res.Status == 0:
		why = httpcache.Empty
	case recorded:
		why = origin.Complete(at.Policy, &at.draft, &at.run, &at.Request)
	case at.runsAgain():
		// The run may have taken a message out of the session, which a second run would not find.
		repeats := origin.Complete(at.Policy, &at.draft, &at.run, &at.Request) == httpcache.StandIn
		if at.draft.Reads.Session && !repeats && at.Request.Refused(res.Status) {
			at.firstRefusal = res.Status
		}
	}
	switch {
	case at.kind == refusedRun:
	case at.state.Background && at.draft.Reads.Borrowed: // it read a pooled value, which another request may have owned by then
		at.set(inconclusive, httpcache.Context)
		if old := at.found.Entry; old != nil {
			old.NeedsRequest.Store(true)
		}
	case at.ctx.Err() != nil:
		at.set(failed, httpcache.Cancelled)
	case why == httpcache.StandIn:
		if at.set(notShareable, why); at.released {
			at.markPass()
		}
	case res.Broken || why == httpcache.Broken:
		at.set(failed, httpcache.Broken)
		at.inDoubt = !res.Broken
	case why != "":
		at.forbid(why)
	case recorded && at.kind == failed:
		at.usable = at.draft.Verdict.Unshareable == ""
	case recorded:
		at.usable = at.Policy.Wants(at.draft.Verdict, at.draft.Header)
	}
}

// forbid keeps the response from being shared. If it was shareable so far, the followers are released.
func (at *attempt) forbid(why httpcache.Reason) {
	at.usable = false
	if at.kind != shareable {
		return
	}
	if why == httpcache.Empty || why == httpcache.NoRoom || why == httpcache.ErrorBody {
		at.set(inconclusive, why)
	} else {
		at.set(notShareable, why)
	}
	at.release()
}
