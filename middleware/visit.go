package middleware

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/counters"
)

// An Outcome is how a request ended at the door. Each request has exactly one.
type Outcome string

const (
	// Hit is a fresh stored response. The reason is its tier: "memory" or "redis".
	Hit Outcome = "hit"
	// Stale is an expired one. The reason is "stale-while-revalidate" or "stale-if-error".
	Stale Outcome = "stale"
	// Miss ran the handler, for itself and any followers.
	Miss Outcome = "miss"
	// Follower waited for another request's handler run.
	Follower Outcome = "follower"
	// Bypass ran the handler without the cache. The reason says why.
	Bypass Outcome = "bypass"
	// Skipped was a write that would have changed nothing.
	Skipped Outcome = "skipped"
	// Refused was turned away. The reason is the [Refusal]'s layer.
	Refused Outcome = "refused"
)

const (
	tierMemory      = "memory"
	tierRedis       = "redis"
	whileRefreshing = "stale-while-revalidate"
	insteadOfError  = "stale-if-error"
)

// A scope is what the layers around a handler keep in its context.
type scope struct {
	visit *visit
	notes *notes // of the innermost shared run, if there is one
}

type scopeKey struct{}

func scopeOf(ctx context.Context) scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return *s
	}
	return scope{}
}

// A visit is the story of one request through all the layers. Inner layers
// amend it, and the outermost counts it.
type visit struct {
	scope scope

	// mu guards the fields below: a time-out handler, or a handler that calls
	// its own router, shares one visit between goroutines.
	mu          sync.Mutex
	claimed     bool   // a layer will count it
	target      string // the RequestURI and the path that it is claimed for
	path        string
	route       *counters.Route
	outcome     Outcome
	reason      string
	ran         bool // the innermost layer called the handler
	notModified bool
	would       Outcome // in a dry run: Hit, Follower, Refused or Miss
}

// newVisit begins a visit inside the given shared run, or with nil inside none.
func newVisit(ctx context.Context, around *notes) (*visit, context.Context) {
	v := new(visit)
	v.scope = scope{visit: v, notes: around}
	return v, context.WithValue(ctx, scopeKey{}, &v.scope)
}

// visitOf returns r's visit, or nil if it needs a new one. A handler that asks its
// router for another URL passes its context on, but that is another request.
func (s scope) visitOf(r *http.Request) *visit {
	v := s.visit
	if v == nil {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.claimed && (v.target != r.RequestURI || !strings.HasSuffix(v.path, r.URL.Path)) { // a suffix, for StripPrefix
		return nil
	}
	return v
}

// enter reports whether the calling layer is the outermost.
func (v *visit) enter(r *http.Request, route *counters.Route) (outermost bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// A visit that was counted begins again for a retry, but not for a request that outlived its time-out.
	if outermost = !v.claimed && (v.route == nil || r.Context().Err() == nil); outermost {
		v.claimed, v.target, v.path = true, r.RequestURI, r.URL.Path
		v.outcome, v.reason, v.would, v.notModified = Bypass, bypassUncached, "", false
	}
	if outermost || route.Pattern != "" {
		v.route = route
	}
	v.ran = false
	return outermost
}

func (v *visit) proceed() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ran = true
}

func (v *visit) settle(outcome Outcome, reason string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.outcome, v.reason = outcome, reason
}

// rehearse marks the request as one in a dry run, which so far would run the handler.
func (v *visit) rehearse() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.would = cmp.Or(v.would, Miss)
	if v.reason == bypassUncached { // and not what a live chain outside has found
		v.reason = bypassDryRun
	}
}

func (v *visit) foresee(outcome Outcome) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.would = outcome
}

func (v *visit) foreseen() Outcome {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.would
}

func (v *visit) sentNotModified() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.notModified = true
}

// refused reports whether a response with this status is our own refusal. A
// handler may call its router, be refused there, and still succeed.
func (v *visit) refused(status int) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.outcome == Refused && status >= http.StatusBadRequest
}

func (v *visit) count() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.claimed = false
	if v.outcome == Hit && v.reason == tierMemory && v.would == "" {
		v.route.Hits.Add(1)
	} else {
		v.route.Add(counters.Label{Outcome: string(v.outcome), Reason: v.reason, Foreseen: string(v.would)})
	}
	if v.ran {
		v.route.Runs.Add(1)
	}
	if v.notModified {
		v.route.NotModified.Add(1)
	}
}

// countRefresh counts a background run, which is no client's request.
func (v *visit) countRefresh() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ran {
		v.route.Runs.Add(1)
		v.route.Refreshes.Add(1)
	}
}
