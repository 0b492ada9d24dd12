// Package bucket limits how often something may happen, per key: [Tokens] is a
// table of token buckets and [Windows] a table of fixed-window counters. It
// knows nothing of HTTP.
//
// Both are safe for concurrent use, check and spend in one atomic step, and
// charge nothing for a refusal. Both hold a bounded number of keys. A key is
// forgotten only once it has regained its whole allowance, so forgetting hands
// out nothing; while every key is still in debt, new keys are refused.
package bucket

import (
	"math"
	"sync"
	"time"
)

// A Decision is the answer to one request for a token.
type Decision struct {
	// OK reports that the token was granted.
	OK bool
	// Crowded reports a refusal because the table has no room for the key.
	Crowded bool
	// Remaining is the number of requests left in the window. Only [Windows] sets it.
	Remaining int
	// Wait is the time until a refused request could succeed. [Windows] sets it
	// on success too, to the time left in the window.
	Wait time.Duration
}

// sweepGap keeps a flood of new keys from scanning a full table on every call.
const sweepGap = 100 * time.Millisecond

// An account is what one key owes. Times are offsets from the table's start.
type account struct {
	settled time.Duration // from then on, it equals a new account
	used    int
}

type table struct {
	start time.Time
	limit int

	mu        sync.Mutex // guards the fields below, and every account
	accounts  map[string]*account
	nextSweep time.Duration
}

func newTable(limit int) table {
	return table{start: time.Now(), limit: limit, accounts: map[string]*account{}}
}

// open returns the key's account, or nil if there is no room for it.
func (t *table) open(key string, now time.Duration) *account {
	if a := t.accounts[key]; a != nil {
		return a
	}
	if len(t.accounts) >= t.limit && now >= t.nextSweep {
		t.sweep(now)
	}
	if len(t.accounts) >= t.limit {
		return nil
	}
	a := new(account)
	t.accounts[key] = a
	return a
}

func (t *table) sweep(now time.Duration) {
	soonest := time.Duration(math.MaxInt64)
	for key, a := range t.accounts {
		if a.settled <= now {
			delete(t.accounts, key)
		} else {
			soonest = min(soonest, a.settled)
		}
	}
	switch freed := t.limit - len(t.accounts); {
	case freed == 0:
		t.nextSweep = max(soonest, now+sweepGap)
	case freed <= t.limit/8: // too few to pay for another scan
		t.nextSweep = now + sweepGap
	}
}

func (t *table) crowded(now time.Duration) Decision {
	return Decision{Crowded: true, Wait: t.nextSweep - now}
}
