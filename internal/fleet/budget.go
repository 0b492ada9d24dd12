package fleet

import (
	"context"
	"sync/atomic"
	"time"
)

// A Budget records how long one request has waited for a slow store, so that it
// waits for one time-out in all, however many layers it meets. The zero value is
// ready, and a nil one records nothing.
type Budget struct {
	latest atomic.Pointer[spending]
	// delivery lets a write wait once for its invalidations to reach the other nodes.
	delivery atomic.Int32
}

// The states of Budget.delivery. In the zero state, each invalidation waits by itself.
const (
	responseHeld = 1 + iota
	deliveryOwed
)

type spending struct {
	at     time.Time
	waited time.Duration
	failed bool
}

// budgetPeriod is how long a Budget remembers. It is long enough for the breaker
// to open, and lets a request that lives for hours use the store again.
const budgetPeriod = 3 * time.Second

// BudgetKey is the context key under which a request keeps its *Budget.
type BudgetKey struct{}

// BudgetOf returns the context's budget, or nil.
func BudgetOf(ctx context.Context) *Budget {
	b, _ := ctx.Value(BudgetKey{}).(*Budget)
	return b
}

// Spend records a wait for the store.
func (b *Budget) Spend(d time.Duration) { b.add(d, false) }

// Spent returns the sum of the recent waits.
func (b *Budget) Spent() time.Duration { return b.read().waited }

// MarkRedisFailed records that the store let a whole time-out go by.
func (b *Budget) MarkRedisFailed() { b.add(0, true) }

// RedisFailed reports whether the request should leave the store alone.
func (b *Budget) RedisFailed() bool { return b.read().failed }

// HoldResponse says that the request is a write, whose client hears nothing before [Budget.ReleaseResponse].
func (b *Budget) HoldResponse() {
	if b != nil {
		b.delivery.CompareAndSwap(0, responseHeld)
	}
}

// PostponeDelivery reports whether an invalidation can leave its wait for the other nodes to the write around it.
func (b *Budget) PostponeDelivery() bool {
	return b != nil && (b.delivery.CompareAndSwap(responseHeld, deliveryOwed) || b.delivery.Load() == deliveryOwed)
}

// ReleaseResponse reports whether such a wait was postponed.
func (b *Budget) ReleaseResponse() (owed bool) { return b != nil && b.delivery.Swap(0) == deliveryOwed }

func (b *Budget) read() spending {
	if b == nil {
		return spending{}
	}
	return b.latest.Load().ifRecent()
}

func (b *Budget) add(d time.Duration, failed bool) {
	for b != nil {
		old := b.latest.Load()
		s := old.ifRecent()
		if b.latest.CompareAndSwap(old, &spending{time.Now(), s.waited + d, s.failed || failed}) {
			return
		}
	}
}

func (s *spending) ifRecent() spending {
	if s == nil || time.Since(s.at) >= budgetPeriod {
		return spending{}
	}
	return *s
}
