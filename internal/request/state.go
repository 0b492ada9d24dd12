package request

import (
	"context"
	"net/http"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/route"
)

// A Result is what the layers did with a request. It is zero if the request met none.
type Result struct {
	Outcome    counters.Outcome
	Reason     string
	Route      string
	HandlerRan bool
}

// A State follows one request through all the layers of one door. The outermost
// layer begins and ends it, and the others amend it.
type State struct {
	scope      scope
	budget     *fleet.Budget // its own, or that of the request that it serves
	ownBudget  fleet.Budget
	background bool // no client waits for it
	// observed is the copy of original that carries the State, if middleware further out has asked for one.
	original, observed *http.Request

	// mu guards the fields below: under a time-out handler, inner layers run on another goroutine.
	mu           sync.Mutex
	begun        bool   // and not yet ended
	target, path string // the RequestURI and the path that it began with
	method       string
	table        *route.Table
	route        *route.Route // in table; nil until it is needed
	timing       counters.Timing
	skipper      skipperState
	result       Result
	notModified  bool
	readOnly     bool
	predicted    counters.Outcome
	writer       string
}

// New returns the State for a request that has met no layer yet.
func New(ctx context.Context) *State {
	s := &State{scope: scopeWithin(ctx)}
	s.budget = &s.ownBudget
	if parent := s.scope.state; parent != nil {
		s.budget, s.background = parent.budget, parent.background
	}
	s.scope.state = s
	return s
}

// NewBackground returns the State for work that r has caused and that no client
// waits for. It has begun, and belongs to no run around r. table may be nil.
func NewBackground(ctx context.Context, r *http.Request, table *route.Table, pattern string) *State {
	s := &State{scope: scope{Context: ctx, hooks: scopeWithin(ctx).hooks}, background: true}
	s.scope.state, s.budget = s, &s.ownBudget
	s.Enter(r, table, pattern)
	return s
}

// Observe returns a new State for r, and the copy of r that carries it.
func Observe(r *http.Request) (*State, *http.Request) {
	s := New(r.Context())
	s.original, s.observed = r, r.WithContext(s.Context())
	return s, s.observed
}

// ShowPattern gives the request that was observed the pattern that a router has set on our copy. s may be nil.
func (s *State) ShowPattern(r *http.Request) {
	if s != nil && r == s.observed && s.original.Pattern != r.Pattern {
		s.original.Pattern = r.Pattern
	}
}

// Context returns the context through which inner layers find s.
func (s *State) Context() context.Context { return &s.scope }

// Find returns the innermost State and Run that ctx knows of. Either may be nil.
func Find(ctx context.Context) (*State, *Run) {
	s := scopeWithin(ctx)
	return s.state, s.run
}

// Covers reports whether r, at a layer with the given counters and route, is the
// request that s follows. It is not if the layer is another door's, or if a handler
// has passed its context on to ask its router for another URL. s may be nil.
func (s *State) Covers(r *http.Request, table *route.Table, pattern string) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.begun:
		return true
	case table != nil && s.table != nil && table != s.table, s.target != r.RequestURI:
		return false
	case s.path == r.URL.Path:
		return true
	}
	// StripPrefix shortens the path, but a route for one whole path leads to no other route.
	outer := s.result.Route
	return strings.HasSuffix(s.path, r.URL.Path) && (pattern == "" || pattern == outer || isPrefixPattern(outer))
}

func isPrefixPattern(p string) bool {
	return p == "" || strings.HasSuffix(p, "/") || strings.HasSuffix(p, "*") || strings.HasSuffix(p, "...}")
}

// Enter records that the request has reached a layer, which has no table if it
// has no door. It reports whether that layer is the outermost, and must call End.
func (s *State) Enter(r *http.Request, table *route.Table, pattern string) (outermost bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A State that has ended begins again for a retry, but not for a request that outlived its time-out.
	outermost = !s.begun && (s.result.Outcome == "" || r.Context().Err() == nil)
	if outermost {
		s.begun, s.method, s.target, s.path = true, r.Method, r.RequestURI, r.URL.Path
		s.table, s.notModified, s.readOnly, s.predicted, s.writer, s.skipper = nil, false, false, "", "", skipperState{}
		s.result = Result{Outcome: counters.Bypass, Reason: counters.Uncached}
	}
	if table != nil {
		s.table = table
	}
	if pattern != "" {
		s.result.Route = pattern
	}
	s.result.HandlerRan, s.route = false, nil
	s.timing.Cancel()
	return outermost
}

// Route returns the counters of the request's route, or nil if its layers have no door.
func (s *State) Route() *route.Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.routeLocked()
}

// Method returns the request's method, as the client spelt it.
func (s *State) Method() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.method
}

func (s *State) routeLocked() *route.Route {
	if s.route == nil && s.table != nil {
		s.route = s.table.Route(s.result.Route)
	}
	return s.route
}

// StartHandler records that the innermost layer is calling the handler. EndHandler must follow.
func (s *State) StartHandler() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result.HandlerRan = true
	s.timing.Cancel()
	if route := s.routeLocked(); route != nil {
		s.timing = route.Timer.Start()
	}
}

// EndHandler records that the handler has returned.
func (s *State) EndHandler() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timing.End()
}

// SetOutcome records how the request ended. Miss and Bypass say only that it went
// on, so they give way to what a layer further in has made of it.
func (s *State) SetOutcome(outcome counters.Outcome, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !outcome.WentOn() || s.result.Outcome == counters.Bypass || s.result.Outcome == outcome {
		s.result.Outcome, s.result.Reason = outcome, reason
	}
}

// Hit records a fresh hit in memory. With a nil State it counts the request at once.
func (s *State) Hit(r *http.Request, table *route.Table, route *route.Route, notModified bool) {
	if s == nil {
		route.Count(counters.MemoryHit, false, notModified)
		return
	}
	if s.Enter(r, table, route.Pattern) {
		defer s.End()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.route = route
	s.result.Outcome, s.result.Reason, s.notModified = counters.Hit, counters.FromMemory, notModified
}

// SetNotModified records that a layer answered 304.
func (s *State) SetNotModified() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notModified = true
}

// Predict records how a dry run expects the request to have ended. As in
// SetOutcome, Miss gives way to any other.
func (s *State) Predict(outcome counters.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if outcome != counters.Miss || s.predicted == "" {
		s.predicted = outcome
	}
}

// MarkReadOnly records that the request is a read, whatever its method.
func (s *State) MarkReadOnly() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readOnly = true
}

// ReadOnly reports whether MarkReadOnly was called.
func (s *State) ReadOnly() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readOnly && s.begun
}

// SetWriter records that the request changes only what one user is shown.
func (s *State) SetWriter(user string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writer = user
}

// Writer returns that user, or "".
func (s *State) Writer() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writer
}

// Background reports whether no client waits for the response.
func (s *State) Background() bool { return s.background }

// Refused reports whether a response with this status is a layer's refusal, and not the handler's.
func (s *State) Refused(status int) bool {
	return status >= http.StatusBadRequest && s.Result().Outcome == counters.Refused
}

// Result returns what has been recorded so far.
func (s *State) Result() Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result
}

// End counts the request.
func (s *State) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun = false
	if route := s.routeLocked(); route != nil {
		label := counters.Label{Outcome: s.result.Outcome, Reason: s.result.Reason, Predicted: s.predicted}
		route.Count(label, s.result.HandlerRan, s.notModified)
	}
}
