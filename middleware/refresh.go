package middleware

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/ctxvalue"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// refresh starts a run to replace a stale answer's entry, if one is due, and returns the answer
// to give. The run is steps 4 to 7. This request waits for it unless it is safe in the background.
func (rd *read) refresh(stale answer) answer {
	refresher, e := rd.node.refresher, stale.found.Entry
	if !refresher.Begin(stale.found) {
		return rd.awaitOverdue(stale, false)
	}
	key := rd.VariantKey(stale.found.Vary())
	member := rd.node.flights.Lead(key, rd.limits())
	if member == nil { // a run is in progress already
		refresher.End(e)
		return stale
	}
	if rd.mayOutlive(e) {
		rd.refreshInBackground(e, member, key)
		return rd.awaitOverdue(stale, true)
	}
	defer refresher.End(e)
	defer member.Leave()
	rd.Refreshing, rd.forward = true, "stale"
	return rd.lead(member.Detach(rd.r.Context()), member, key)
}

// mayOutlive reports whether the handler is known to be safe to call after this request has ended:
// no adapter made it, and e's run read nothing from the context that ends with a request.
func (rd *read) mayOutlive(e *entry.Entry) bool {
	return !rd.adapted && !e.NeedsRequest.Load() && ctxvalue.MayOutlive(rd.r.Context(), e.Vary)
}

// refreshInBackground runs the refresh on a new goroutine. It copies the request first, since the server may reuse that.
func (rd *read) refreshInBackground(e *entry.Entry, member *flight.Member[answer], key string) {
	task, refresher := *rd, rd.node.refresher
	ctx, done := request.HooksOf(rd.r.Context()).Refresh(route.Outlive(rd.r.Context()), rd.Route.Name())
	task.state = request.NewBackground(ctx, rd.r, rd.table(), rd.pattern)
	ctx, cancel := refresher.Bound(task.state.Context(), rd.reader.refreshTimeout)
	task.w, task.r, task.outerRun = intercept.NoClient(), rd.Request.Clone(ctx), nil
	task.r.Body, task.Request.Request, task.Refreshing = http.NoBody, task.r, true
	go func() {
		defer refresher.End(e)
		defer cancel()
		defer member.Leave()
		defer task.endRefresh(done)
		task.lead(ctx, member, key)
	}()
}

// awaitOverdue waits briefly for the refresh of an entry that is overdue while Redis is away. Any other entry is the answer at once.
func (rd *read) awaitOverdue(stale answer, began bool) answer {
	if !rd.node.refresher.Await(rd.r.Context(), stale.found, began) {
		return stale
	}
	if found := rd.Find(); found.CanServeStale() {
		return fromCache(found, counters.FromMemory)
	}
	return rd.runOutsideFlight(cache.NoPass)
}

// endRefresh counts a background refresh, and logs its panic as the server would. It must be deferred.
func (rd *read) endRefresh(done func(failed bool)) {
	done(rd.unanswered)
	rd.recorded.Release()
	if rd.state.Notes().HandlerRan {
		rd.Route.Runs.Add(1)
		rd.Route.Refreshes.Add(1)
	}
	if v := recover(); isWorthLogging(v) {
		rd.node.config.Logger.Error("doorstep: a background refresh panicked",
			"route", rd.pattern, "panic", fmt.Sprint(v), "stack", string(debug.Stack()))
	}
}

// isWorthLogging reports whether net/http would log what recover has returned.
func isWorthLogging(v any) bool {
	err, _ := v.(error)
	return v != nil && !errors.Is(err, http.ErrAbortHandler)
}
