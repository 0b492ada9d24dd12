package fleet

import (
	"context"
	"sync/atomic"
	"time"
)

// A Budget lets one request wait out a dead store once, however many layers it meets.
type Budget struct{ spent atomic.Pointer[time.Time] }

// budgetPeriod is long enough for the breaker to open, and lets a request that
// lives for hours use the store again.
const budgetPeriod = 3 * time.Second

// BudgetKey is the context key under which a request keeps its *Budget.
type BudgetKey struct{}

// WithBudget returns a context with an unspent budget.
func WithBudget(ctx context.Context) context.Context {
	return context.WithValue(ctx, BudgetKey{}, new(Budget))
}

// BudgetOf returns the context's budget. A nil one is never spent.
func BudgetOf(ctx context.Context) *Budget {
	b, _ := ctx.Value(BudgetKey{}).(*Budget)
	return b
}

// MarkRedisFailed records that the store failed this request.
func (b *Budget) MarkRedisFailed() {
	if b != nil {
		b.spent.Store(new(time.Now()))
	}
}

// RedisFailed reports whether the request should leave the store alone.
func (b *Budget) RedisFailed() bool {
	if b == nil {
		return false
	}
	at := b.spent.Load()
	return at != nil && time.Since(*at) < budgetPeriod
}
