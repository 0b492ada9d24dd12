package bucket

import (
	"slices"
	"time"
)

// maxGroups bounds the times that are kept for one key.
const maxGroups = 64

// Windows is a table of sliding-window counters. A request counts against its
// key for one window's length, so a key that keeps to its rate is never refused,
// and no stretch of that length admits more than the limit.
//
// That is exact for limits of up to 64 requests. Above that, consecutive requests
// form at most 64 groups, each of which stops counting when its first does. A
// stretch may then admit less than one group, or 1.6%, too many.
type Windows struct {
	table[window]
	requests, groupSize int
	length              time.Duration
}

type window struct {
	ends    []time.Duration // when each group stops counting; all but the last are full
	used    int
	blocked time.Duration // until then, the shared window is known to be full
}

// NewWindows returns a table that keeps maxKeys counters. Every argument must be positive.
func NewWindows(requests int, length time.Duration, maxKeys int) *Windows {
	w := &Windows{requests: requests, groupSize: (requests-1)/maxGroups + 1, length: length}
	w.table = newTable(maxKeys, w.usedLocked)
	return w
}

// Take counts one request against the key's window, if it has room.
func (w *Windows) Take(key string) Decision {
	w.mu.Lock()
	defer w.mu.Unlock()
	a, now := w.openLocked(key)
	if wait := w.checkLocked(a, now); wait > 0 {
		return Decision{Wait: wait}
	}
	w.countLocked(a, now)
	return Decision{OK: true, Remaining: w.requests - a.state.used, Wait: a.state.ends[0] - now}
}

// TakeShared is Take for windows that several processes share through a server.
//
// ask is Take on the server, with groups of the given size. The table follows its
// answers, and so does not ask while it knows that there is no room. If ask
// fails, the table decides alone, and goes on from what this process has admitted.
func (w *Windows) TakeShared(key string, ask func(groupSize int) (Decision, error)) Decision {
	w.mu.Lock()
	a, asked := w.openLocked(key)
	wait := w.checkLocked(a, asked)
	w.mu.Unlock()
	if wait > 0 {
		return Decision{Wait: wait}
	}

	d, err := ask(w.groupSize)
	if err != nil {
		return w.Take(key)
	}

	// Times count from before the call, so that the table never refuses what the server would grant.
	w.mu.Lock()
	defer w.mu.Unlock()
	a, now := w.openLocked(key)
	if d.OK && w.usedLocked(a, now) < w.requests {
		w.countLocked(a, asked)
	}
	if d.Remaining == 0 {
		a.state.blocked = max(a.state.blocked, asked+d.Wait)
		a.settled, a.refused = max(a.settled, a.state.blocked), a.refused || !d.OK
	}
	return d
}

// checkLocked returns the time until there is room, and notes a refusal if that is positive.
func (w *Windows) checkLocked(a *account[window], now time.Duration) time.Duration {
	until := a.state.blocked
	if w.usedLocked(a, now) == w.requests {
		until = max(until, a.state.ends[0])
	}
	if until > now {
		a.refused = true
	}
	return until - now
}

// usedLocked drops the groups that have ended, and returns how many requests still count.
func (w *Windows) usedLocked(a *account[window], now time.Duration) int {
	s := &a.state
	ended := 0
	for ended < len(s.ends) && s.ends[ended] <= now {
		s.used -= min(s.used, w.groupSize)
		ended++
	}
	s.ends = slices.Delete(s.ends, 0, ended)
	return s.used
}

func (w *Windows) countLocked(a *account[window], at time.Duration) {
	s := &a.state
	if s.used%w.groupSize == 0 {
		s.ends = append(s.ends, at+w.length)
		a.settled = max(a.settled, at+w.length)
	}
	s.used++
}
