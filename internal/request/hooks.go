package request

import "context"

// Hooks is the type of that name in package middleware, which describes it.
type Hooks struct {
	HandlerStart func()
	Lead         func(ctx context.Context) (leader string)
	Follow       func(leader string)
	Refresh      func(ctx context.Context, route string) (_ context.Context, done func(failed bool))
}

var noHooks = &Hooks{
	HandlerStart: func() {},
	Lead:         func(context.Context) string { return "" },
	Follow:       func(string) {},
	Refresh:      func(ctx context.Context, _ string) (context.Context, func(bool)) { return ctx, func(bool) {} },
}

// HooksOf returns the hooks of ctx, none of which is nil.
func HooksOf(ctx context.Context) *Hooks { return scopeWithin(ctx).hooks }

// WithHooks returns a context whose requests call hooks, and those of ctx for which hooks has nil.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	s := scopeWithin(ctx)
	all := *s.hooks
	if hooks.HandlerStart != nil {
		all.HandlerStart = hooks.HandlerStart
	}
	if hooks.Lead != nil || hooks.Follow != nil { // the two must understand each other
		all.Lead, all.Follow = noHooks.Lead, noHooks.Follow
	}
	if hooks.Lead != nil {
		all.Lead = hooks.Lead
	}
	if hooks.Follow != nil {
		all.Follow = hooks.Follow
	}
	if hooks.Refresh != nil {
		all.Refresh = hooks.Refresh
	}
	s.hooks = &all
	return &s
}
