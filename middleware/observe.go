package middleware

import "net/http"

// A Result is what the door did with one request. It is zero if the request met no layer.
type Result struct {
	Outcome Outcome
	// Reason refines the outcome, as its constant describes. Like Route, it has
	// few values, and can be a label.
	Reason string
	// Route is the pattern that the request matched, if any.
	Route string
	// HandlerRan reports that the handler ran for this request, and not in the background.
	HandlerRan bool
}

// Observe lets middleware outside the layers learn what they did. Serve the
// request that it returns, and then call result.
func Observe(r *http.Request) (observed *http.Request, result func() Result) {
	around := scopeOf(r.Context())
	if v := around.visitOf(r); v != nil {
		return r, v.result
	}
	v, ctx := newVisit(r.Context(), around.notes)
	observed = r.WithContext(ctx)
	return observed, func() Result {
		copyBack(r, observed)
		return v.result()
	}
}

func (v *visit) result() Result {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.route == nil {
		return Result{}
	}
	return Result{Outcome: v.outcome, Reason: v.reason, Route: v.route.Pattern, HandlerRan: v.ran}
}
