// Package overlap lets package doortest make requests overlap in a handler that
// would otherwise answer at once.
package overlap

import "context"

type key struct{}

// Ask returns a context under which hold is called before the handler.
func Ask(ctx context.Context, hold func()) context.Context {
	return context.WithValue(ctx, key{}, hold)
}

// Await is called before a handler runs.
func Await(ctx context.Context) {
	if hold, ok := ctx.Value(key{}).(func()); ok {
		hold()
	}
}
