// Package bucket limits how often something may happen, per key: [Tokens] is a
// table of token buckets and [Windows] a table of sliding-window counters. It
// knows nothing of HTTP.
//
// Both are safe for concurrent use, check and spend in one atomic step, and
// charge nothing for a refusal.
//
// Both hold a bounded number of keys, and never refuse a key for want of room. A
// table holds its maxKeys and an eighth more (at least 8 more), so that a
// newcomer has time to show how much it asks for. When that is full, it keeps
// only the maxKeys heaviest: first those that it has refused, then those that
// have used the most. A forgotten key starts again with its whole allowance.
package bucket

import (
	"sync"
	"time"
)

// A Decision is the answer to one request for a token.
type Decision struct {
	// OK reports that the token was granted.
	OK bool
	// Remaining is the number of requests left in the window. Only [Windows] sets it.
	Remaining int
	// Wait is the time until a refused request could succeed. [Windows] sets it
	// on success too, to the time until Remaining next rises.
	Wait time.Duration
}

// An account is what one key has used of its allowance. Times are offsets from the table's start.
type account[S any] struct {
	settled time.Duration // from then on, it has its whole allowance again
	refused bool          // since it was last settled
	state   S
}

type table[S any] struct {
	start   time.Time
	maxKeys int
	// usedLocked ranks accounts for trimming. Among equals, settled decides.
	usedLocked func(a *account[S], now time.Duration) int

	mu       sync.Mutex // guards accounts, and every account
	accounts map[string]*account[S]
}

func newTable[S any](maxKeys int, usedLocked func(*account[S], time.Duration) int) table[S] {
	return table[S]{start: time.Now(), maxKeys: maxKeys, usedLocked: usedLocked, accounts: map[string]*account[S]{}}
}

// openLocked returns the key's account, and the time.
func (t *table[S]) openLocked(key string) (*account[S], time.Duration) {
	now := time.Since(t.start)
	a := t.accounts[key]
	if a == nil {
		if len(t.accounts)-t.maxKeys >= max(t.maxKeys/8, 8) {
			t.trimLocked(now)
		}
		a = new(account[S])
		t.accounts[key] = a
	}
	if a.settled <= now {
		a.refused = false
	}
	return a, now
}

// trimLocked leaves at most maxKeys accounts. It reads the whole table, but runs only
// once for every maxKeys/8 new keys, so its cost for each key is constant.
func (t *table[S]) trimLocked(now time.Duration) {
	owing := make([]weight, 0, len(t.accounts))
	for key, a := range t.accounts {
		if a.settled <= now {
			delete(t.accounts, key)
		} else {
			owing = append(owing, weight{key, a.refused, t.usedLocked(a, now), a.settled})
		}
	}
	for _, w := range lightest(owing, len(owing)-t.maxKeys) {
		delete(t.accounts, w.key)
	}
}

type weight struct {
	key     string
	refused bool
	used    int
	settled time.Duration
}

func (w *weight) less(other *weight) bool {
	switch {
	case w.refused != other.refused:
		return other.refused
	case w.used != other.used:
		return w.used < other.used
	}
	return w.settled < other.settled
}

// lightest returns the n lightest of weights, which it reorders. It is
// quickselect, since requests wait for the table meanwhile and sorting is slower.
func lightest(weights []weight, n int) []weight {
	for low, high := 0, len(weights)-1; low < n && n <= high; {
		pivot, i, j := weights[n], low, high
		for i <= j {
			for weights[i].less(&pivot) {
				i++
			}
			for pivot.less(&weights[j]) {
				j--
			}
			if i <= j {
				weights[i], weights[j] = weights[j], weights[i]
				i, j = i+1, j-1
			}
		}
		if n <= j {
			high = j
		} else {
			low = i
		}
	}
	return weights[:max(n, 0)]
}
