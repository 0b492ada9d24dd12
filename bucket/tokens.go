package bucket

import "time"

// Tokens is a table of token buckets. Each starts full, holds at most burst
// tokens and regains one every interval.
//
// A bucket is kept as the single instant at which it will be full again, so
// there is nothing to refill and no rounding error to accumulate.
type Tokens struct {
	table
	interval time.Duration
	depth    time.Duration // the time in which an empty bucket fills
}

// NewTokens returns a table of at most maxKeys buckets. Every argument must be
// positive, and burst times interval must fit a [time.Duration].
func NewTokens(interval time.Duration, burst, maxKeys int) *Tokens {
	return &Tokens{table: newTable(maxKeys), interval: interval, depth: interval * time.Duration(burst)}
}

// Take spends one of the key's tokens, if it has one.
func (t *Tokens) Take(key string) Decision {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Since(t.start)
	a := t.open(key, now)
	if a == nil {
		return t.crowded(now)
	}
	full := max(a.settled, now) + t.interval
	if wait := full - now - t.depth; wait > 0 {
		return Decision{Wait: wait}
	}
	a.settled = full
	return Decision{OK: true}
}
