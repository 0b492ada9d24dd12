// Package origin runs the handler once, records its response and judges it. It
// knows no cache or fleet, and reaches the followers only through a [Caller].
package origin

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/request"
)

// A Kind is what a run's response is good for.
type Kind uint8

const (
	// Shareable may be stored and given to followers.
	Shareable Kind = iota
	// NotShareable is for its own client only.
	NotShareable
	// Failed is a 5xx, a cancelled run or a broken response.
	Failed
	// Refused is a refusal by a layer inside, or the handler's own 429.
	Refused
	// Inconclusive says nothing about the resource: the handler wrote nothing, or
	// there was no room to record what it wrote.
	Inconclusive
)

// A Caller is told of what cannot wait for the end of a run.
type Caller interface {
	// HasStale reports whether an error would be replaced, so that it must not start to leave.
	HasStale() bool
	// ReleaseFollowers is called as soon as the response is known to be of no use to followers,
	// and before anything can block on the client. The Run has its Kind by then.
	ReleaseFollowers()
	// MayBeStream is called while a response keeps being flushed.
	MayBeStream()
	// SendHeader writes the header of a response that leaves as it was recorded, and
	// reports whether the body should follow. It may be called on another goroutine.
	SendHeader(status int, header http.Header) bool
}

// A Run is one recorded call of the handler. Set the first group of fields, call
// [Run.Fetch], and read the second.
type Run struct {
	request.Run
	Caller
	Policy  *entry.Policy
	State   *request.State
	Request *cachekey.Request
	// Expired, unless nil, is an entry whose validators the handler may confirm.
	Expired *entry.Entry
	// Hold counts the recorded body. The caller releases it, once the response has left.
	Hold *entry.Hold

	Kind Kind
	// Draft is the response.
	entry.Draft
	// Usable reports that Draft may become an entry. One that is not Shareable may still
	// be: to be revalidated, or as the error that followers get when nothing better comes.
	Usable bool
	// HandlerStatus is zero if the handler gave none. It differs from Status after a revalidation.
	HandlerStatus int
	// Started reports that part of the response has gone to the client.
	Started bool
	// Size is how many bytes the handler wrote, recorded or not.
	Size int

	ctx          context.Context
	recorder     *flight.Recorder
	revalidating bool
	reason       atomic.Pointer[httpcache.Reason] // SendHeader may read it on another goroutine
}

// Fetch has next answer the request: under ctx and as a shared run sees it, or else as r came if it is Alone.
// A panic goes on, with its stack, to the caller's recoverer. A response that is still being
// flushed after streamAfter counts as a stream.
func (run *Run) Fetch(ctx context.Context, next http.HandlerFunc, w http.ResponseWriter, r *http.Request, streamAfter time.Duration) {
	run.ctx, run.Began = ctx, time.Now()
	if run.Request.Alone == "" {
		r = run.sharedRequest()
	}
	run.recorder = flight.NewRecorder(w, run, run.Policy.MaxBody, streamAfter)
	run.recorder.Reserve, run.recorder.StillFlushing, run.recorder.Head = run.Hold.Cover, run.MayBeStream, r.Method == http.MethodHead
	next(run.recorder, r)

	res := run.recorder.Seal()
	run.Started, run.Size = res.Started, res.Size
	if !run.Revalidated() {
		run.Body = res.Body
	}
	recorded := !res.Passed && run.Request.Alone == ""
	var why httpcache.Reason
	switch {
	case res.Trailers:
		why = httpcache.Trailers
	case res.Status == 0:
		why = httpcache.Empty
	case recorded && run.Kind != Refused:
		why = Complete(run.Policy, &run.Draft, &run.Run, run.Request)
	}
	switch {
	case run.Kind == Refused:
	case ctx.Err() != nil:
		run.fail(httpcache.Cancelled)
	case res.Broken || why == httpcache.Broken:
		run.fail(httpcache.Broken)
	case why != "":
		run.Forbid(why)
	case !recorded:
	case run.Kind == Failed:
		run.Usable = run.Verdict.Unshareable == ""
	default:
		run.Usable = run.Policy.Wants(run.Verdict, run.Header)
	}
}

func (run *Run) fail(why httpcache.Reason) {
	run.Kind = Failed
	run.reason.Store(&why)
}

// Revalidated reports whether the handler confirmed the expired entry with a 304.
func (run *Run) Revalidated() bool {
	return run.HandlerStatus == http.StatusNotModified && run.Status != http.StatusNotModified
}

// Send gives the client the response as it was recorded, or what it has not had of it yet.
func (run *Run) Send(w http.ResponseWriter) {
	if !run.Revalidated() {
		run.recorder.Send()
	} else if run.SendHeader(run.Status, run.Header) { // the client did not ask for that 304
		_, _ = w.Write(run.Body) // nothing can be done for a client that has gone
	}
}

// Wait returns once the run has stopped using the client's writer.
func (run *Run) Wait() {
	if run.recorder != nil {
		run.recorder.Wait()
	}
}

// sharedRequest asks the handler to confirm the expired entry, if it can.
func (run *Run) sharedRequest() *http.Request {
	r := run.Request.Shared(run.Attach(run.ctx))
	// A validator can be too coarse to notice the write behind a lost invalidation.
	if e := run.Expired; e != nil && e.CanRevalidate() && r.Method != http.MethodPost && e.Checkpoint.Reached(run.Seq) {
		for condition, validator := range map[string]string{"If-None-Match": "Etag", "If-Modified-Since": "Last-Modified"} {
			if values := e.Get(validator); len(values) > 0 {
				r.Header.Set(condition, values[0])
				run.revalidating = true
			}
		}
	}
	return r
}

// Forbid makes a response that would have been Shareable not so.
func (run *Run) Forbid(why httpcache.Reason) {
	run.Usable = false
	if run.Kind == Shareable {
		run.Kind = NotShareable
		if why == httpcache.Empty || why == httpcache.NoRoom {
			run.Kind = Inconclusive
		}
		run.reason.Store(&why)
		run.ReleaseFollowers()
	}
}

// Reason returns why the response is NotShareable or Inconclusive, or Failed despite its status, or "".
func (run *Run) Reason() httpcache.Reason {
	if why := run.reason.Load(); why != nil {
		return *why
	}
	return ""
}

// CopyQuota adds to h the headers that are true for the run's own client, though no entry keeps them.
func (run *Run) CopyQuota(h http.Header) {
	for name, values := range run.Header {
		if httpcache.IsQuota(name) {
			httpcache.Merge(h, name, slices.Clone(values))
		}
	}
}

// Choose implements [flight.Owner].
func (run *Run) Choose(status int, h http.Header) flight.Mode {
	run.Status, run.Header = status, h
	if run.State.Refused(status) {
		run.Kind = Refused
		return run.errorMode()
	}
	run.HandlerStatus = status
	if status == http.StatusNotModified && run.revalidating {
		old := run.Expired
		content, err := old.Content()
		if err != nil {
			run.Status, run.Kind, run.Verdict.Unshareable = http.StatusBadGateway, Failed, httpcache.Broken
			return flight.Hold
		}
		run.Status, run.Header, run.Body = old.Status, old.Header(), content
		httpcache.Update(run.Header, h)
		run.Tag(old.Tags) // the handler may have answered before it tagged
	}
	run.Verdict = httpcache.Judge(run.Status, run.Header, run.Policy.Defaults, run.Began, time.Now())
	switch {
	case status == http.StatusTooManyRequests:
		run.Kind = Refused
		return flight.Record
	case status >= http.StatusInternalServerError || run.ctx.Err() != nil:
		run.Kind = Failed
		return run.errorMode()
	case run.Request.Alone != "":
		run.Kind = NotShareable
		return flight.Pass
	case run.Verdict.Unshareable != "":
		run.Forbid(run.Verdict.Unshareable)
	}
	switch {
	case run.Revalidated():
		return flight.Hold
	case run.Policy.Wants(run.Verdict, h):
		return flight.Record
	}
	return flight.Pass
}

func (run *Run) errorMode() flight.Mode {
	if run.Revalidated() || run.HasStale() {
		return flight.Hold
	}
	return flight.Record
}

// Escaped implements [flight.Owner].
func (run *Run) Escaped(why flight.Escape) {
	if run.Kind == Failed || run.Kind == Refused {
		run.ReleaseFollowers()
	}
	run.Status = max(run.Status, http.StatusSwitchingProtocols)
	run.Forbid([...]httpcache.Reason{
		flight.TooLarge: httpcache.TooLarge, flight.NoRoom: httpcache.NoRoom, flight.Endless: httpcache.Stream, flight.Hijacked: httpcache.Stream,
	}[why])
}
