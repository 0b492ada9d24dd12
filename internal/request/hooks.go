package request

import "context"

// Hooks are called at points on a request's way, for a tracer. They observe, and
// decide nothing. Any may be nil, and they may be called on any goroutine.
type Hooks struct {
	// HandlerStart is called just before the handler is, unless that is for a background refresh.
	HandlerStart func()
	// Lead is called when a request or a refresh begins to get a response that others may
	// wait for. What it returns, such as a span's ID, is given to their Follow.
	Lead func(ctx context.Context) (leader string)
	// Follow is called when the request has waited for a leader.
	Follow func(leader string)
	// Refresh is called when the request begins a background refresh, which outlives it.
	// The refresh runs under the context that it returns, and then calls done.
	Refresh func(ctx context.Context, route string) (_ context.Context, done func(failed bool))
}

// WithHooks returns a context whose requests call hooks, and those of ctx for which hooks has nil.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	s := scopeWithin(ctx)
	if outer := s.hooks; outer != nil {
		if hooks.HandlerStart == nil {
			hooks.HandlerStart = outer.HandlerStart
		}
		if hooks.Lead == nil && hooks.Follow == nil { // the two must understand each other
			hooks.Lead, hooks.Follow = outer.Lead, outer.Follow
		}
		if hooks.Refresh == nil {
			hooks.Refresh = outer.Refresh
		}
	}
	s.hooks = &hooks
	return &s
}

// HandlerStart calls the hook of that name.
func HandlerStart(ctx context.Context) {
	if s := scopeWithin(ctx); s.hooks != nil && s.hooks.HandlerStart != nil && !s.state.background {
		s.hooks.HandlerStart()
	}
}

// Lead calls the hook of that name.
func Lead(ctx context.Context) (leader string) {
	if h := scopeWithin(ctx).hooks; h != nil && h.Lead != nil {
		return h.Lead(ctx)
	}
	return ""
}

// Follow calls the hook of that name, if the leader has given a reference.
func Follow(ctx context.Context, leader string) {
	if h := scopeWithin(ctx).hooks; leader != "" && h != nil && h.Follow != nil {
		h.Follow(leader)
	}
}

// Refresh calls the hook of that name.
func Refresh(ctx context.Context, route string) (_ context.Context, done func(failed bool)) {
	if h := scopeWithin(ctx).hooks; h != nil && h.Refresh != nil {
		return h.Refresh(ctx, route)
	}
	return ctx, func(bool) {}
}
