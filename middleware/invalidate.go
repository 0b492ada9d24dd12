package middleware

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/request"
)

// Invalidate outdates every response that has one of the tags. Once it returns,
// no later request on this node gets such a response. An error means that the
// fleet has not heard yet; it will when Redis is back.
func (n *Node) Invalidate(ctx context.Context, tags ...string) error {
	return n.invalidate(ctx, invalidation.Events(invalidation.Hard, invalidation.AppendNamed(nil, tags)...))
}

// Expire is [Node.Invalidate], except that the responses only go stale: their
// stale windows apply, counted from now.
func (n *Node) Expire(ctx context.Context, tags ...string) error {
	return n.invalidate(ctx, invalidation.Events(invalidation.Soft, invalidation.AppendNamed(nil, tags)...))
}

// InvalidateURL is [Node.Invalidate] for the responses to one path and query,
// such as "/products?page=2", and to that path alone. It covers all hosts,
// users and variants.
func (n *Node) InvalidateURL(ctx context.Context, target string) error {
	return n.invalidateURL(ctx, invalidation.Hard, target)
}

// ExpireURL is [Node.Expire] for the responses that [Node.InvalidateURL] covers.
func (n *Node) ExpireURL(ctx context.Context, target string) error {
	return n.invalidateURL(ctx, invalidation.Soft, target)
}

func (n *Node) invalidateURL(ctx context.Context, strength invalidation.Strength, target string) error {
	u, ok := parseTarget(target)
	if !ok {
		return errors.New(`doorstep: that is no URL or path; give one such as "/products/42"`)
	}
	return n.invalidate(ctx, invalidation.Events(strength, n.urls.AppendWritten(nil, u)...))
}

// InvalidatePrefix is [Node.Invalidate] for the responses to a path and to all
// below it, with any query. It matches whole segments.
func (n *Node) InvalidatePrefix(ctx context.Context, prefix string) error {
	return n.invalidatePrefix(ctx, invalidation.Hard, prefix)
}

// ExpirePrefix is [Node.Expire] for the responses that [Node.InvalidatePrefix] covers.
func (n *Node) ExpirePrefix(ctx context.Context, prefix string) error {
	return n.invalidatePrefix(ctx, invalidation.Soft, prefix)
}

func (n *Node) invalidatePrefix(ctx context.Context, strength invalidation.Strength, prefix string) error {
	u, ok := parseTarget(prefix)
	if !ok || u.RawQuery != "" || strings.HasSuffix(prefix, "*") {
		return errors.New(`doorstep: a prefix is a path with no query or wildcard, such as "/products/"`)
	}
	return n.invalidate(ctx, invalidation.Events(strength, invalidation.Prefix(u.Path)))
}

func parseTarget(target string) (_ *url.URL, ok bool) {
	u, err := url.Parse(target)
	return u, err == nil && (u.Host != "" || strings.HasPrefix(u.Path, "/"))
}

// InvalidateAll is [Node.Invalidate] for every response.
func (n *Node) InvalidateAll(ctx context.Context) error {
	return n.invalidate(ctx, invalidation.Events(invalidation.Hard, invalidation.All))
}

// Flush returns nil once the fleet has heard of all that this node has invalidated
// or released so far. It keeps trying until ctx ends.
func (n *Node) Flush(ctx context.Context) error {
	if n.fleet == nil {
		return nil
	}
	return n.fleet.Flush(ctx)
}

func (n *Node) settling(began time.Time, tags []invalidation.Tag) invalidation.Cutoff {
	return n.log.Settling(began, tags, n.config.SettleTime)
}

func (n *Node) invalidate(ctx context.Context, events []invalidation.Event) error {
	if len(events) == 0 {
		return nil
	}
	var method, route string
	if state, _ := request.Find(ctx); state != nil {
		if counted := state.Route(); counted != nil {
			method, route = knownMethod(state.Notes().Method), counted.Pattern
		}
	}
	n.advisor.Invalidated(events, method, route)
	if n.fleet != nil {
		return n.fleet.Invalidate(ctx, events)
	}
	n.log.Apply(invalidation.Now(), events)
	return nil
}

// Invalidate returns middleware under which an unsafe request, such as a PUT,
// invalidates its own URL, the Location of its response, and the groups in its
// response's Cache-Group-Invalidation. [Cache] and [Coalesce] include it.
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

// InvalidateOwn returns middleware that goes inside [Invalidate], [Cache] or
// [Coalesce], and limits what a write does to its URLs to the [PerUser] responses
// of its own user. A write that has no user still reaches everyone's.
func InvalidateOwn(node *Node, audience Audience) func(http.Handler) http.Handler {
	must(require(audience.user != nil && *audience.user != nil,
		"InvalidateOwn needs to know the user; call For(doorstep.PerUser(f)) with a non-nil f"))
	return wrapper(node, func(x exchange) {
		if !httpcache.IsSafe(x.r.Method) {
			user := (*audience.user)(x.r)
			x.state.Note(func(n *request.Notes) { n.Writer = user })
		}
		x.pass()
	})
}

const (
	// writeHold lets a usual answer to a write wait for its handler's return, so
	// that one invalidation does. net/http would buffer about as much itself.
	writeHold = 4 << 10
	// verdictGrace is how long past its deadline a handler has to say what became of its write.
	verdictGrace = time.Second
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

	status   int         // the response's, or what a time-out further out has made of none
	done     bool        // the handler had returned by the time of the invalidation
	answered atomic.Bool // the timer of watchDeadline reads it

	tags   [2]invalidation.Tag
	events [2]invalidation.Event
}

// write runs an unsafe request, and invalidates what it may have changed: before
// its response leaves, and again at the end if the handler went on after that.
func (x exchange) write(hold int, beforeSend func(*intercept.Writer)) {
	w := &write{x: x, ctx: x.r.Context(), beforeSend: beforeSend}
	w.Client, w.Hold, w.BeforeSend = x.w, hold, w.answer
	w.change, w.target = x.node.urls.Write(w.tags[:0], x.r), x.writtenURL() // now, since a handler may rewrite the URL
	if deadline, ok := w.ctx.Deadline(); ok {
		defer w.watchDeadline(deadline).Stop()
	}
	defer w.end()
	x.call(&w.Writer, x.r)
	if w.Status == 0 && errors.Is(w.ctx.Err(), context.DeadlineExceeded) {
		w.status = http.StatusGatewayTimeout
	}
	w.Finish()
}

// watchDeadline is for a time-out handler further out, which answers at the deadline and leaves this one running.
func (w *write) watchDeadline(deadline time.Time) *time.Timer {
	change := w.change
	return time.AfterFunc(time.Until(deadline)+verdictGrace, func() {
		if !w.answered.Load() {
			w.invalidate(nil, change, http.StatusGatewayTimeout)
		}
	})
}

func (w *write) answer(*intercept.Writer) {
	if w.beforeSend != nil {
		w.beforeSend(&w.Writer)
	}
	w.answered.Store(true)
	w.change, w.status, w.done = w.change.Announce(w.x.r, w.Header()), cmp.Or(w.status, w.Status), w.Finished
	w.invalidate(w.events[:0], w.change, w.status)
}

// end also runs during a panic, for which a recoverer further out will give the status.
func (w *write) end() {
	if !w.answered.Load() {
		w.change = w.change.Announce(w.x.r, w.Header())
	}
	if !w.done {
		w.invalidate(w.events[:0], w.change, cmp.Or(w.Status, http.StatusInternalServerError))
	}
}

func (w *write) invalidate(room []invalidation.Event, change invalidation.Write, status int) {
	x, notes := &w.x, w.x.state.Notes()
	if x.state.Refused(status) || notes.ReadOnly {
		return
	}
	// The store logs an outage once, and the write stands either way.
	_ = x.node.invalidate(w.ctx, change.AppendEvents(room, status, notes.Writer))
	if status/100 != 4 {
		x.reportWrite(w.target)
	}
}
