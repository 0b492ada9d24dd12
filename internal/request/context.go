// Package request holds what the layers know about one request: its route and
// outcome ([State]), and the shared run that it is inside of ([Run]). Both are
// found through one context value, the only one that doorstep adds.
package request

import (
	"context"
	"net/http"
	"reflect"

	"github.com/doorstep/doorstep/internal/fleet"
)

// A scope is a context that knows its request's State, Run and Hooks. States and
// Runs embed their scope, so that adding one to a context allocates nothing more.
type scope struct {
	context.Context
	state *State
	run   *Run // the innermost, if there is one
	hooks *Hooks
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	switch key.(type) {
	case scopeKey:
		return s
	case fleet.BudgetKey:
		if s.state != nil {
			return s.state.budget
		}
	}
	return s.Context.Value(key)
}

// scopeWithin returns a new scope inside ctx, which knows what ctx knows.
func scopeWithin(ctx context.Context) scope {
	if outer, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return scope{ctx, outer.state, outer.run, outer.hooks}
	}
	return scope{Context: ctx, hooks: noHooks}
}

// Find returns the innermost State and Run that ctx knows of. Either may be nil.
func Find(ctx context.Context) (*State, *Run) {
	s := scopeWithin(ctx)
	return s.state, s.run
}

// ginKey is gin.ContextKey, under which a *gin.Context returns itself.
const ginKey = "_gin-gonic/gin/contextkey"

// RunOf returns the run that a handler's context is inside of, or nil. Handlers under gin
// often pass their *gin.Context, which hides the values of its request's own context.
func RunOf(ctx context.Context) *Run {
	if state, run := Find(ctx); state != nil {
		return run
	}
	if c := reflect.Indirect(reflect.ValueOf(ctx.Value(ginKey))); c.Kind() == reflect.Struct {
		if r, ok := reflect.TypeAssert[*http.Request](c.FieldByName("Request")); ok && r != nil {
			_, run := Find(r.Context())
			return run
		}
	}
	return nil
}
