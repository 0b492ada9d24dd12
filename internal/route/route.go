// Package route finds the pattern that a request's router gives it, whether or
// not routing has happened yet, and keeps what a node knows of each pattern.
package route

import (
	"cmp"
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

// methodRouters begins the names of the functions of other routers that can give HEAD a handler of its own.
var methodRouters = []string{
	"github.com/gorilla/mux.", "github.com/julienschmidt/httprouter.", "github.com/dimfeld/httptreemux",
	"github.com/uptrace/bunrouter.", "github.com/emicklei/go-restful", "github.com/grpc-ecosystem/grpc-gateway",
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
	return !strings.HasPrefix(pattern, http.MethodHead) && !calledFrom(methodRouters) && !mayBeUnderFramework()
}
