package middleware

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/request"
)

// Invalidate returns middleware under which an unsafe request, such as a PUT, invalidates:
//
//   - its path and that of its response's Location, under any query;
//   - the untagged responses above its path, except at "/";
//   - every untagged response, for later requests of the same signed-in caller;
//   - the groups in its response's Cache-Group-Invalidation.
//
// [Cache] and [Coalesce] include it.
func Invalidate(node *Node) func(http.Handler) http.Handler {
	must(require(node != nil, "Invalidate needs a Node; get one from NewNode"))
	return wrapper(node, func(x exchange) {
		if httpcache.IsSafe(x.r.Method) {
			x.pass()
		} else {
			x.write(writeHold, nil)
		}
	})
}

// NameWriter returns middleware that goes inside [Invalidate], and tells it which user of
// a [PerUser] audience is writing. Without it, a writer is known by its credentials
// alone. For any other audience it does nothing.
func NameWriter(node *Node, audience Audience) func(http.Handler) http.Handler {
	if audience.user == nil {
		return func(next http.Handler) http.Handler { return next }
	}
	return onWrite(node, func(x exchange) { x.noteWriter(*audience.user) })
}

// InvalidateOwn returns middleware that goes inside [Invalidate], [Cache] or
// [Coalesce], and limits what a write does to its paths to the [PerUser] responses
// of its own user. A write that has no user still reaches everyone's.
func InvalidateOwn(node *Node, audience Audience) func(http.Handler) http.Handler {
	must(require(audience.user != nil && *audience.user != nil,
		"InvalidateOwn needs to know the user; call For(doorstep.PerUser(f)) with a non-nil f"))
	return onWrite(node, func(x exchange) {
		user := x.noteWriter(*audience.user)
		x.state.Note(func(n *request.Notes) { n.Reach.Owner = user })
	})
}

// NoInvalidate returns middleware that goes inside [Invalidate], [Cache] or [Coalesce].
// A write through it invalidates only the groups that its response names.
func NoInvalidate(node *Node) func(http.Handler) http.Handler {
	return onWrite(node, func(x exchange) {
		x.state.Note(func(n *request.Notes) { n.Reach.Nothing = true })
	})
}

// onWrite returns middleware that calls note for each unsafe request, and passes every request on.
func onWrite(node *Node, note func(exchange)) func(http.Handler) http.Handler {
	return wrapper(node, func(x exchange) {
		if !httpcache.IsSafe(x.r.Method) {
			note(x)
		}
		x.pass()
	})
}

// noteWriter records and returns the user who is writing, or "". userOf may be nil.
func (x exchange) noteWriter(userOf func(*http.Request) string) string {
	if userOf == nil {
		return ""
	}
	user := userOf(x.r)
	x.state.Note(func(n *request.Notes) {
		if user != "" && !slices.Contains(n.Reach.Users, user) {
			n.Reach.Users = append(n.Reach.Users, user)
		}
	})
	return user
}

const (
	// writeHold is how much of a write's response is held back until the handler returns, so
	// that most writes need one invalidation and not two. net/http would buffer about as much.
	writeHold = 4 << 10
	// deadlineGrace is how long past its deadline a handler may answer before its write counts as timed out.
	deadlineGrace = time.Second
)

// A write is an unsafe request in progress. It has room for its usual tags and
// events, so that it takes one allocation.
type write struct {
	intercept.Writer
	x          exchange
	ctx        context.Context         // the request's, as it came
	beforeSend func(*intercept.Writer) // may be nil
	change     invalidation.Write
	target     string

	status   int         // the response's, or 504 if the deadline passed and the handler gave none
	done     bool        // the handler had returned by the time of the invalidation
	answered atomic.Bool // the timer of watchDeadline reads it

	tags   [6]invalidation.Tag
	events [6]invalidation.Event
}

// write runs an unsafe request, and invalidates what it may have changed: before
// its response leaves, and again at the end if the handler went on after that.
func (x exchange) write(hold int, beforeSend func(*intercept.Writer)) {
	w := &write{x: x, ctx: x.r.Context(), beforeSend: beforeSend}
	w.Client, w.Hold, w.BeforeSend = x.w, hold, w.answer
	// The request is read now, since a handler may rewrite its URL or remove its credentials.
	w.change, w.target = x.node.urls.Write(w.tags[:0], x.r, x.node.callers), x.writtenURL()
	if deadline, ok := w.ctx.Deadline(); ok {
		defer w.watchDeadline(deadline).Stop()
	}
	if x.node.fleet != nil {
		fleet.BudgetOf(w.ctx).HoldResponse()
	}
	defer w.end()
	x.call(&w.Writer, x.r)
	if w.Status == 0 && errors.Is(w.ctx.Err(), context.DeadlineExceeded) {
		w.status = http.StatusGatewayTimeout
	}
	w.Finish()
}

// watchDeadline invalidates if the handler is still silent after its deadline. A time-out
// handler further out has answered the client by then, and the write may have been committed.
func (w *write) watchDeadline(deadline time.Time) *time.Timer {
	change := w.change
	return time.AfterFunc(time.Until(deadline)+deadlineGrace, func() {
		if !w.answered.Load() {
			w.invalidate(nil, change, http.StatusGatewayTimeout)
		}
	})
}

// answer is called just before the response's header leaves.
func (w *write) answer(*intercept.Writer) {
	if w.beforeSend != nil {
		w.beforeSend(&w.Writer)
	}
	w.answered.Store(true)
	w.readResponse()
	w.status, w.done = cmp.Or(w.status, w.Status), w.Finished
	w.invalidate(w.events[:0], w.change, w.status)
}

// end also runs during a panic, for which a recoverer further out will give the status.
func (w *write) end() {
	if !w.answered.Load() {
		w.readResponse()
	}
	if !w.done {
		w.invalidate(w.events[:0], w.change, cmp.Or(w.Status, http.StatusInternalServerError))
	}
}

func (w *write) readResponse() {
	node := w.x.node
	w.change = node.urls.Announce(w.change, w.x.r, w.Header(), node.callers)
}

func (w *write) invalidate(room []invalidation.Event, change invalidation.Write, status int) {
	x, notes := &w.x, w.x.state.Notes()
	ran := !x.state.Refused(status) && !notes.ReadOnly
	var events []invalidation.Event
	if ran {
		events = change.AppendEvents(room, status, notes.Reach)
	}
	// An error is ignored: the store logs an outage once, and the write stands either way.
	if owed := x.node.fleet != nil && fleet.BudgetOf(w.ctx).ReleaseResponse(); owed && len(events) == 0 {
		_ = x.node.fleet.Invalidate(w.ctx, nil) // only to wait for what the handler has invalidated
	}
	_ = x.node.invalidate(w.ctx, events)
	if ran && status/100 != 4 {
		x.reportWrite(w.target)
	}
}
