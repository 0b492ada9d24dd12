package middleware

import (
	"net/http"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/overlap"
	"github.com/doorstep/doorstep/internal/route"
)

// A layer is what all the middleware have in common: it finds the request's
// route, and has the request counted once however many layers it meets.
type layer struct {
	node      *Node
	next      http.Handler
	router    http.Handler // the first handler inside that is not a layer
	innermost bool         // next is that handler
	serve     func(exchange)
}

// layered is a handler that this package made.
type layered interface{ base() *layer }

func (l *layer) base() *layer { return l }

func newLayer(node *Node, next http.Handler, serve func(exchange)) *layer {
	must(require(next != nil, "the handler to wrap is nil"))
	l := &layer{node: node, next: next, router: next, innermost: true, serve: serve}
	if inner, ok := next.(layered); ok {
		l.router, l.innermost = inner.base().router, false
	}
	return l
}

// wrapper returns middleware that calls serve for each request.
func wrapper(node *Node, serve func(exchange)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler { return newLayer(node, next, serve) }
}

func (l *layer) ServeHTTP(w http.ResponseWriter, r *http.Request) { l.enter(w, r, l.serve) }

func (l *layer) enter(w http.ResponseWriter, r *http.Request, serve func(exchange)) {
	ctx := r.Context()
	around := scopeOf(ctx)
	x := exchange{layer: l, w: w, r: r, visit: around.visitOf(r), pattern: route.Of(r, l.router)}
	copied := x.visit == nil
	if copied {
		x.visit, ctx = newVisit(ctx, around.notes)
	}
	if x.visit.enter(r, l.node.routes.Route(x.pattern)) {
		defer x.visit.count()
		if l.node.fleet != nil && fleet.BudgetOf(ctx) == nil {
			ctx, copied = fleet.WithBudget(ctx), true
		}
	}
	if l.node.dry {
		x.visit.rehearse()
	}
	if copied {
		x.r = r.WithContext(ctx)
		defer copyBack(r, x.r)
	}
	serve(x)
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

// showPattern tells outer middleware what a router inside would have, had the request reached it.
func showPattern(r *http.Request, pattern string) {
	if pattern != "" && (r.Pattern == "" || r.Pattern[len(r.Pattern)-1] == '*' && r.Pattern != pattern) {
		r.Pattern = pattern
	}
}

// An exchange is one request in one layer.
type exchange struct {
	*layer
	w       http.ResponseWriter
	r       *http.Request
	visit   *visit
	pattern string // "" if no route matches
}

// pass hands the request on unchanged.
func (x exchange) pass() { x.call(x.w, x.r) }

// call hands on w and r, which stand in for the exchange's own.
func (x exchange) call(w http.ResponseWriter, r *http.Request) {
	x.visit.proceed()
	if x.innermost {
		overlap.Await(r.Context())
	}
	defer copyBack(x.r, r)
	x.next.ServeHTTP(w, r)
}
