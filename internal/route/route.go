// Package route finds the pattern that a request's router gives it, whether or
// not routing has happened yet, and keeps what a node knows of each pattern.
package route

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"strings"

	"github.com/go-chi/chi/v5"
)

// Of returns the pattern for r on its way to next, or "" if it matches none.
func Of(r *http.Request, next http.Handler) string {
	rctx := chi.RouteContext(r.Context())
	switch router := next.(type) {
	case *http.ServeMux:
		if r.Method == http.MethodConnect {
			return "" // ServeMux can answer these with the client's own path for a pattern
		}
		_, pattern := router.Handler(r)
		return pattern
	case chi.Routes:
		if rctx == nil || rctx.Routes == nil {
			return find(router, r, r.Method, "")
		}
		pattern := find(router, r, r.Method, rctx.RoutePath)
		if pattern == "" {
			return ""
		}
		return strings.TrimSuffix(rctx.RoutePattern(), "/*") + pattern
	}
	switch {
	case rctx == nil || rctx.Routes == nil:
		return r.Pattern
	case len(rctx.RoutePatterns) == 0: // under the root's Use
		return find(rctx.Routes, r, cmp.Or(rctx.RouteMethod, r.Method), rctx.RoutePath)
	case rctx.RoutePath != "" && strings.HasSuffix(r.Pattern, "*"): // perhaps under a subrouter's Use
		if pattern := find(rctx.Routes, r, rctx.RouteMethod, ""); pattern != "" {
			return pattern
		}
		// The root may have routed a tidied path, as under StripSlashes.
		return find(rctx.Routes, r, rctx.RouteMethod, path.Clean(r.URL.Path))
	}
	return r.Pattern
}

func find(router chi.Routes, r *http.Request, method, routePath string) string {
	// Find writes to its context, so it must not get the request's.
	pattern := router.Find(chi.NewRouteContext(), method, cmp.Or(routePath, r.URL.RawPath, r.URL.Path, "/"))
	if len(pattern) > 1 {
		pattern = strings.TrimSuffix(pattern, "/") // as chi spells it after routing
	}
	return pattern
}

// HeadIsGet reports whether a HEAD on its way to next may be made a GET, because the
// router would have given both to the same handler. pattern is the HEAD's.
func HeadIsGet(r *http.Request, next http.Handler, pattern string) bool {
	if _, ok := next.(chi.Routes); ok {
		return false
	}
	if rctx := chi.RouteContext(r.Context()); rctx != nil && rctx.Routes != nil {
		return rctx.RouteMethod == http.MethodGet // as chi's GetHead sets it
	}
	if _, ok := next.(*http.ServeMux); !ok && pattern != r.Pattern {
		return false // only Config.Route knows this router
	}
	return !strings.HasPrefix(pattern, http.MethodHead)
}

// IsRouter reports whether h is a router whose routes we can find.
func IsRouter(h http.Handler) bool {
	_, isMux := h.(*http.ServeMux)
	_, isChi := h.(chi.Routes)
	return isMux || isChi
}

// Show sets the request's pattern for outer middleware, when a stored answer keeps it from reaching the router.
func Show(r *http.Request, pattern string) {
	if pattern == "" || r.Pattern != "" && (r.Pattern[len(r.Pattern)-1] != '*' || r.Pattern == pattern) {
		return
	}
	r.Pattern = pattern
	if rctx := chi.RouteContext(r.Context()); rctx != nil {
		rctx.RoutePatterns = append(rctx.RoutePatterns[:0], pattern)
	}
}

// Outlive returns a context with the values of ctx that is safe to use after
// the request has ended. chi recycles its routing state then, so that is copied.
func Outlive(ctx context.Context) context.Context {
	ctx = context.WithoutCancel(ctx)
	if rctx := chi.RouteContext(ctx); rctx != nil {
		ctx = context.WithValue(ctx, chi.RouteCtxKey, rctx.Clone())
	}
	return ctx
}

// A Mark is how far a request had been routed at some time. chi changes that as it goes on.
type Mark struct {
	live  *chi.Context
	saved chi.Context
}

// Set notes how far the request that has ctx has been routed.
func (m *Mark) Set(ctx context.Context) {
	if m.live = chi.RouteContext(ctx); m.live != nil {
		m.saved = *m.live
	}
}

// Rewind lets the request be routed again from there.
func (m *Mark) Rewind() {
	if m.live != nil {
		*m.live = m.saved
	}
}
