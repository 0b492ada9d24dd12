// Package middleware holds doorstep's layers, each a plain
// func(http.Handler) http.Handler that works alone.
//
// Most programs need only the root package, whose Chain puts the layers in the
// right order:
//
//	[Cache] → [Coalesce] → [Limit] → [Adapt] or [Ceiling] → handler
//
// [Skipper], [Locker] and [Enforce] go outside those.
//
// A layer takes the [Node] that holds what layers share: memory, statistics, the
// logger and the link to a fleet. [Limit], [Adapt], [Ceiling] and [Enforce] also accept nil.
// A bad setting panics in the layer's constructor, and the message names the field.
//
// The package documents every setting, since the root package's are aliases of these.
package middleware

import (
	"net/http"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// A layer is what all the middleware have in common: it finds the request's
// route, and has the request counted once however many layers it meets.
type layer struct {
	node   *Node // nil in a layer that was given none
	next   http.Handler
	inner  *layer         // next, if it is a layer of the same node
	router http.Handler   // the first handler inside that is not a layer
	serve  func(exchange) // nil in a layer that has a ServeHTTP of its own
	// coalesces is set only in the layer of a Coalesce.
	coalesces *coalescing
}

// layered is a handler that this package made.
type layered interface{ base() *layer }

func (l *layer) base() *layer { return l }

// newLayer is cheap and keeps no state, since some routers' adapters wrap a handler for each request.
func newLayer(node *Node, next http.Handler, serve func(exchange)) *layer {
	must(require(next != nil, "the handler to wrap is nil"))
	l := &layer{node: node, next: next, router: next, serve: serve}
	if inner, ok := next.(layered); ok {
		l.router = inner.base().router
		if inner.base().node == node {
			l.inner = inner.base()
		}
	} else if inner, ok := next.(*etagLayer); ok {
		l.router = newLayer(nil, inner.next, nil).router
	}
	return l
}

// wrapper returns middleware that calls serve for each request.
func wrapper(node *Node, serve func(exchange)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler { return newLayer(node, next, serve) }
}

func (l *layer) ServeHTTP(w http.ResponseWriter, r *http.Request) { l.enter(w, r, l.serve) }

// enter calls serve within the request's State, which it begins if no layer outside has.
func (l *layer) enter(w http.ResponseWriter, r *http.Request, serve func(exchange)) {
	x := exchange{layer: l, w: w, r: entry.RestoreIfMatch(r), pattern: l.route(r)}
	defer func() {
		copyBack(r, x.r)
		x.state.ShowPattern(r)
	}()
	x.state, _ = request.Find(r.Context())
	if !x.state.Covers(r, l.table(), x.pattern) {
		x.state, x.r = request.New(x.r)
	}
	var outermost bool
	x.pattern, outermost = x.state.Enter(r, l.table(), x.pattern)
	if outermost {
		defer x.state.End()
	}
	serve(x)
}

func (l *layer) route(r *http.Request) (pattern string) {
	if n := l.node; n != nil {
		if !n.serving.Load() {
			n.serving.Store(true)
		}
		if n.config.Route != nil {
			pattern = n.config.Route(r)
		}
	}
	if pattern == "" {
		pattern = route.Of(r, l.router)
	}
	return pattern
}

func (l *layer) table() *route.Table {
	if l.node == nil {
		return nil
	}
	return &l.node.routes
}

// copyBack gives a request what was set on our copy of it: the pattern, for outer
// middleware, and an upload, whose temporary files the server removes.
func copyBack(outer, inner *http.Request) {
	if outer.Pattern != inner.Pattern {
		outer.Pattern = inner.Pattern
	}
	if outer.MultipartForm == nil && inner.MultipartForm != nil {
		outer.MultipartForm = inner.MultipartForm
	}
}

// An exchange is one request in one layer.
type exchange struct {
	*layer
	w       http.ResponseWriter
	r       *http.Request
	state   *request.State
	pattern string // "" if no route matches
	again   bool   // the layers inside have admitted this request once already
}

// caller returns the request that a user's Tenant or Key function is to see. Inside a shared run, x.r has stand-ins.
func (x exchange) caller() *http.Request {
	_, run := request.Find(x.r.Context())
	return run.Caller(x.r)
}

// pass hands the request on unchanged.
func (x exchange) pass() { x.call(x.w, x.r) }

// call hands w and r to the next layer or the handler, in place of the exchange's own.
func (x exchange) call(w http.ResponseWriter, r *http.Request) {
	defer copyBack(x.r, r)
	switch {
	case x.inner == nil:
		if !x.state.Background {
			request.HooksOf(r.Context()).HandlerStart()
		}
		x.state.StartHandler()
		defer x.state.EndHandler()
		if escaped := intercept.Serve(x.next, w, r); escaped {
			request.RunOf(r.Context()).ForbidSharing(httpcache.Stream)
		}
	case x.inner.serve != nil: // skip its ServeHTTP, which would find the same route and State
		x.inner.serve(exchange{x.inner, w, r, x.state, x.pattern, x.again})
	default:
		x.next.ServeHTTP(w, r)
	}
}
