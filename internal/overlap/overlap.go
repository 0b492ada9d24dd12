// Package overlap lets package doortest make requests overlap in a handler that
// would otherwise answer at once.
package overlap

import (
	"context"
	"time"
)

type key struct{}

// Ask returns a context under which the handler is held back.
func Ask(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Await is called before a handler runs. A synctest bubble's clock moves only
// when every goroutine is waiting, so the shortest sleep lets all other requests arrive.
func Await(ctx context.Context) {
	if ctx.Value(key{}) != nil {
		time.Sleep(time.Nanosecond)
	}
}
