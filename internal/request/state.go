package request

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/route"
)

// Notes are what the layers tell each other about a request. They are zero until it reaches its first layer.
type Notes struct {
	Method, Pattern string
	Outcome         counters.Outcome
	Reason          string
	// Predicted is how a dry run expects it to have ended.
	Predicted               counters.Outcome
	HandlerRan, NotModified bool

	// ReadOnly reports a read, whatever its method.
	ReadOnly bool
	// Reach is what its chains have said about its write.
	Reach invalidation.Reach
	// Skipper names the outermost Skipper that has found the request's key, so that nested ones
	// do not take each other for another writer. Reported says that the Skippers have been told of the write.
	Skipper  string
	Reported bool
}

// A State follows one request through all the layers of one door. The outermost
// layer begins and ends it, and the others amend it.
type State struct {
	// Background reports that no client waits for the response.
	Background bool

	scope     scope
	budget    *fleet.Budget // ownBudget, or the parent's in a sub-request
	ownBudget fleet.Budget
	// carrier is the copy of the request that carries the State. observed is the
	// request that it is a copy of, if middleware further out has asked for the State.
	carrier  http.Request
	observed *http.Request

	// mu guards the fields below: under a time-out handler, inner layers run on another goroutine.
	mu           sync.Mutex
	begun        bool   // and not yet ended
	target, path string // the RequestURI and the path that it began with
	table        *route.Table
	route        *route.Route // in table; nil until it is needed
	timing       counters.Timing
	notes        Notes
}

// New returns the State for a request that has met no layer yet, and the copy of r that carries it.
func New(r *http.Request) (*State, *http.Request) {
	s := newState(r.Context())
	s.carrier = *r.WithContext(s.Context())
	return s, &s.carrier
}

func newState(ctx context.Context) *State {
	s := &State{scope: scopeWithin(ctx)}
	s.budget = &s.ownBudget
	if parent := s.scope.state; parent != nil {
		s.budget, s.Background = parent.budget, parent.Background
	}
	s.scope.state = s
	return s
}

// NewBackground returns the State for work that r has caused and that no client
// waits for. It has begun, and belongs to no run around r. table may be nil.
func NewBackground(ctx context.Context, r *http.Request, table *route.Table, pattern string) *State {
	s := newState(ctx)
	s.Background, s.budget, s.scope.run = true, &s.ownBudget, nil
	s.Enter(r, table, pattern)
	return s
}

// Observe returns a new State for r, and the copy of r that carries it.
func Observe(r *http.Request) (*State, *http.Request) {
	s, carrier := New(r)
	s.observed = r
	return s, carrier
}

// ShowPattern gives the request that was observed the pattern that a router has set on our copy. s may be nil.
func (s *State) ShowPattern(r *http.Request) {
	if s != nil && s.observed != nil && r == &s.carrier && s.observed.Pattern != r.Pattern {
		s.observed.Pattern = r.Pattern
	}
}

// Context returns the context through which inner layers find s.
func (s *State) Context() context.Context { return &s.scope }

// Covers reports whether r, at a layer with the given routes and pattern, is the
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
	// A shorter path is the same request under StripPrefix, unless it has another route and the outer one was no prefix.
	outer := s.notes.Pattern
	return strings.HasSuffix(s.path, r.URL.Path) && (pattern == "" || pattern == outer || isPrefixPattern(outer))
}

func isPrefixPattern(p string) bool {
	return p == "" || strings.HasSuffix(p, "/") || strings.HasSuffix(p, "*") || strings.HasSuffix(p, "...}")
}

// Enter records that the request has reached a layer, which has no table if it has no door.
// It returns the pattern known so far, and whether that layer is the outermost and must call End.
func (s *State) Enter(r *http.Request, table *route.Table, pattern string) (known string, outermost bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A State that has ended begins again for a retry, but not for a request that outlived its time-out.
	outermost = !s.begun && (s.notes.Outcome == "" || r.Context().Err() == nil)
	if outermost {
		s.begun, s.target, s.path, s.table = true, r.RequestURI, r.URL.Path, nil
		s.notes = Notes{Method: r.Method, Outcome: counters.Bypass, Reason: counters.Uncached}
	}
	s.table, s.route = cmp.Or(table, s.table), nil
	s.notes.Pattern, s.notes.HandlerRan = cmp.Or(pattern, s.notes.Pattern), false
	s.timing.Cancel()
	return s.notes.Pattern, outermost
}

// Notes returns a copy of the notes.
func (s *State) Notes() Notes {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.notes
	n.ReadOnly = n.ReadOnly && s.begun // or a retry could be taken for a read
	return n
}

// Note changes the notes, under their lock.
func (s *State) Note(change func(*Notes)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.notes)
}

// SetOutcome notes how the request ended. Miss and Bypass mean only that a layer passed
// it on, so they do not overwrite what a layer further in has noted, such as Refused.
func (s *State) SetOutcome(outcome counters.Outcome, reason string) {
	s.Note(func(n *Notes) {
		wentOn := outcome == counters.Miss || outcome == counters.Bypass
		if !wentOn || n.Outcome == counters.Bypass || n.Outcome == outcome {
			n.Outcome, n.Reason = outcome, reason
		}
	})
}

// Refused reports whether a response with this status is a layer's refusal, and not the handler's.
func (s *State) Refused(status int) bool {
	return status >= http.StatusBadRequest && s.Notes().Outcome == counters.Refused
}

// Route returns the request's route, or nil if its layers have no door.
func (s *State) Route() *route.Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.routeLocked()
}

func (s *State) routeLocked() *route.Route {
	if s.route == nil && s.table != nil {
		s.route = s.table.Route(s.notes.Pattern)
	}
	return s.route
}

// StartHandler records that the innermost layer is calling the handler. EndHandler must follow.
func (s *State) StartHandler() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notes.HandlerRan = true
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

// Hit records a fresh hit in memory. With a nil State it counts the request at once.
func (s *State) Hit(r *http.Request, table *route.Table, route *route.Route, notModified bool) {
	if s == nil {
		route.Count(counters.MemoryHit, false, notModified)
		return
	}
	if _, outermost := s.Enter(r, table, route.Pattern); outermost {
		defer s.End()
	}
	s.Note(func(n *Notes) {
		s.route, n.Outcome, n.Reason, n.NotModified = route, counters.Hit, counters.FromMemory, notModified
	})
}

// End counts the request.
func (s *State) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun = false
	if route, n := s.routeLocked(), &s.notes; route != nil {
		write := !n.ReadOnly && !httpcache.IsSafe(n.Method)
		route.Count(counters.Label{Outcome: n.Outcome, Reason: n.Reason, Predicted: n.Predicted, Write: write}, n.HandlerRan, n.NotModified)
	}
}
