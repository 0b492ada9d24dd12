package bucket

import "time"

// Windows is a table of counters. A key's window opens at its first request and
// admits a fixed number.
type Windows struct {
	table
	requests int
	length   time.Duration
}

// NewWindows returns a table of at most maxKeys counters. Every argument must be positive.
func NewWindows(requests int, length time.Duration, maxKeys int) *Windows {
	return &Windows{table: newTable(maxKeys), requests: requests, length: length}
}

// Take counts one request against the key's window, if it has room.
func (w *Windows) Take(key string) Decision {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Since(w.start)
	a := w.open(key, now)
	if a == nil {
		return w.crowded(now)
	}
	if a.settled <= now {
		*a = account{settled: now + w.length}
	}
	if a.used == w.requests {
		return Decision{Wait: a.settled - now}
	}
	a.used++
	return Decision{OK: true, Remaining: w.requests - a.used, Wait: a.settled - now}
}
