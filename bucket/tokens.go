package bucket

import "time"

// A Priority says which of a bucket's tokens a request may take.
type Priority bool

const (
	// Normal requests may take any token.
	Normal Priority = false
	// Low requests may take any token too, until they keep finding the bucket empty.
	// Then up to seven eighths of the burst are reserved for Normal requests. Low
	// ones still get every token that the refill adds beyond that reserve.
	Low Priority = true
)

const (
	// floodRefusals is how many refusals of Low requests are not yet a flood.
	// Each one beyond them reserves a token.
	floodRefusals = 8
	// floodPause is how long a flood lasts after the last refused request could have been retried.
	floodPause = 10 * time.Second
)

// Tokens is a table of token buckets. Each starts full, holds at most burst
// tokens and regains one every interval.
//
// A bucket is kept as the single instant at which it will be full again, so
// there is nothing to refill and no rounding error to accumulate.
type Tokens struct {
	table[flood]
	interval time.Duration
	burst    int
}

// A flood is a bucket's run of refused Low requests.
type flood struct {
	refusals int
	ends     time.Duration
	// heldUntil keeps the next token for a Normal request, after one was refused.
	// A bucket whose burst is one token can have no other reserve.
	heldUntil time.Duration
}

// NewTokens returns a table that keeps maxKeys buckets. Every argument must be
// positive, and burst times interval must fit a [time.Duration].
func NewTokens(interval time.Duration, burst, maxKeys int) *Tokens {
	return &Tokens{table: newTable(maxKeys, func(*account[flood], time.Duration) int { return 0 }), interval: interval, burst: burst}
}

// Take spends one of the key's tokens, if it has one.
func (t *Tokens) Take(key string) Decision { return t.TakeAt(key, Normal) }

// TakeAt is Take at the given priority.
func (t *Tokens) TakeAt(key string, p Priority) Decision {
	t.mu.Lock()
	defer t.mu.Unlock()
	a, now := t.openLocked(key)
	if wait := t.waitLocked(a, p, now); wait > 0 {
		return t.refuseLocked(a, p, now, wait)
	}
	return t.grantLocked(a, p, max(a.settled, now)+t.interval)
}

// Left returns how many tokens the key has, and spends none.
func (t *Tokens) Left(key string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	a, now := t.openLocked(key)
	return max(t.burst-int((max(a.settled-now, 0)+t.interval-1)/t.interval), 0)
}

// TakeShared is TakeAt for buckets that several processes share through a server.
//
// ask takes a token from the server's bucket, as if that held burst tokens. Its
// Wait is the time until the next token, negative if that is there already.
// The table keeps a copy of the bucket from these answers, and does not ask while
// the copy is empty. If ask fails, the table decides alone.
func (t *Tokens) TakeShared(key string, p Priority, ask func(burst int) (Decision, error)) Decision {
	t.mu.Lock()
	a, asked := t.openLocked(key)
	if wait := t.waitLocked(a, p, asked); wait > 0 {
		defer t.mu.Unlock()
		return t.refuseLocked(a, p, asked, wait)
	}
	burst := t.burstLocked(a, p, asked)
	t.mu.Unlock()

	d, err := ask(burst)
	if err != nil {
		return t.TakeAt(key, p)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	a, now := t.openLocked(key)
	// Counted from before the call, so that the table never refuses what the server would grant.
	a.settled = max(a.settled, asked+d.Wait+t.interval*time.Duration(burst-1))
	if d.OK {
		return t.grantLocked(a, p, a.settled)
	}
	return t.refuseLocked(a, p, now, d.Wait)
}

// burstLocked returns how many tokens of a full bucket are not reserved for others.
func (t *Tokens) burstLocked(a *account[flood], p Priority, now time.Duration) int {
	if p == Normal || !a.state.lasts(now) {
		return t.burst
	}
	return max(t.burst-(a.state.refusals-floodRefusals), t.burst/8, 1)
}

func (f *flood) lasts(now time.Duration) bool { return f.refusals > floodRefusals && now < f.ends }

// waitLocked returns the time until there is a token, which is not positive if there is one.
func (t *Tokens) waitLocked(a *account[flood], p Priority, now time.Duration) time.Duration {
	wait := a.settled - now - t.interval*time.Duration(t.burstLocked(a, p, now)-1)
	if p == Low && a.state.lasts(now) {
		return max(wait, a.state.heldUntil-now)
	}
	return wait
}

func (t *Tokens) grantLocked(a *account[flood], p Priority, settled time.Duration) Decision {
	a.settled = settled
	if p == Normal {
		a.state.heldUntil = 0
	}
	return Decision{OK: true}
}

func (t *Tokens) refuseLocked(a *account[flood], p Priority, now, wait time.Duration) Decision {
	a.refused = true
	f := &a.state
	if p == Normal {
		f.heldUntil = now + wait + t.interval
		return Decision{Wait: wait}
	}
	if now >= f.ends {
		f.refusals = 0
	}
	f.refusals++
	f.ends = now + floodPause
	wait = max(wait, t.waitLocked(a, p, now)) // this refusal may have reserved another token
	f.ends += wait
	return Decision{Wait: wait}
}
