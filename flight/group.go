// Package flight lets concurrent requests for one key share one handler run.
//
// A [Group] puts each caller in the key's flight. One leads, and runs the work
// on its own goroutine; the rest follow. Unlike a plain single-flight, the lead
// can pass from one member to the next, followers can leave or be released
// early, and the work is cancelled only when nobody wants it. A [Recorder]
// captures the leader's response so that it can be shared.
package flight

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxRuns is how many runs one flight may have at once.
const maxRuns = 2

// Limits bound one flight. Stall and MaxFollowers must be positive.
type Limits struct {
	// Stall is how long a run may take before a follower starts a second one. There
	// are never more than two. If both go on for twice as long, the newer of those
	// whose own callers have gone is cancelled to make room.
	Stall time.Duration
	// MaxFollowers is how many members may wait at once.
	MaxFollowers int
}

// A Group holds the flights in progress, whose result is a V. The zero value is
// ready, and it is safe for concurrent use.
type Group[V any] struct {
	mu      sync.Mutex // guards flights, every flight and every Member's role
	flights map[string]*flight[V]
}

type flight[V any] struct {
	group  *Group[V]
	key    string
	limits Limits

	followers         atomic.Int64 // changed under the lock
	running           int          // the leaders, and those who were cancelled and have not returned
	streams           int          // runs that may be streams
	leaders, failures int
	led               time.Time    // when the latest leader began
	orphans           []*Member[V] // leaders whose own callers have gone

	first Member[V] // the first leader, here so that it needs no allocation

	finished bool
	result   V
	// sequels are the flights that members joined because they could not use the result.
	// They are kept after they end, or a member that is slow to wake would run the work once more.
	sequels map[string]*flight[V]

	// The first follower makes these, since most flights never have one.
	done   chan struct{} // closed by finish
	failed chan struct{} // closed by the first failure
	turn   chan struct{} // wakes one follower to lead
	stall  *time.Timer
}

// Join puts the caller in the key's flight, as its leader if there was none.
// It returns nil if the flight has all the followers that it may have.
//
// A caller that could not use the result of a flight passes its old Member as
// after. All who do so with one key meet in one flight.
func (g *Group[V]) Join(key string, limits Limits, after *Member[V]) *Member[V] {
	g.mu.Lock()
	defer g.mu.Unlock()
	f := g.flights[key]
	if after != nil {
		if sequel := after.flight.sequels[key]; sequel != nil && sequel.finished {
			return &Member[V]{flight: sequel}
		}
	}
	var member *Member[V]
	switch {
	case f == nil:
		member = g.openLocked(key, limits)
	case f.waiting() >= f.limits.MaxFollowers:
		return nil
	default:
		member = f.followLocked()
	}
	if after != nil {
		if after.flight.sequels == nil {
			after.flight.sequels = map[string]*flight[V]{}
		}
		after.flight.sequels[key] = member.flight
	}
	return member
}

// Lead starts a flight for key and returns its leader, or nil if one is in progress.
func (g *Group[V]) Lead(key string, limits Limits) *Member[V] {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.flights[key] != nil {
		return nil
	}
	return g.openLocked(key, limits)
}

// Len returns the number of flights in progress.
func (g *Group[V]) Len() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.flights)
}

func (g *Group[V]) openLocked(key string, limits Limits) *Member[V] {
	if g.flights == nil {
		g.flights = map[string]*flight[V]{}
	}
	f := &flight[V]{group: g, key: key, limits: limits, leaders: 1, running: 1, led: time.Now()}
	g.flights[key] = f
	f.first = Member[V]{flight: f, role: leader, began: f.led}
	return &f.first
}

func (f *flight[V]) followLocked() *Member[V] {
	if f.done == nil {
		f.done, f.failed, f.turn = make(chan struct{}), make(chan struct{}), make(chan struct{}, 1)
		f.stall = time.AfterFunc(f.untilStalledLocked(), func() {
			f.group.mu.Lock()
			defer f.group.mu.Unlock()
			f.rebalanceLocked()
		})
	}
	f.followers.Add(1)
	f.rebalanceLocked()
	return &Member[V]{flight: f, role: follower}
}

func (f *flight[V]) waiting() int { return int(f.followers.Load()) }

func (f *flight[V]) offerTurn() {
	select {
	case f.turn <- struct{}{}:
	default:
	}
}

func (f *flight[V]) untilStalledLocked() time.Duration {
	if f.leaders-f.streams >= maxRuns {
		return 2*f.limits.Stall - time.Since(f.led)
	}
	return f.limits.Stall - time.Since(f.led)
}

func (f *flight[V]) needsLeaderLocked() bool {
	return f.running-f.streams < maxRuns && (f.leaders == 0 || f.untilStalledLocked() <= 0)
}

func (f *flight[V]) finishLocked(result V) {
	if f.finished {
		return
	}
	f.finished, f.result = true, result
	if f.done != nil {
		close(f.done)
	}
}

// rebalanceLocked restores the flight's invariants after any change of its members.
func (f *flight[V]) rebalanceLocked() {
	f.orphans = slices.DeleteFunc(f.orphans, func(m *Member[V]) bool {
		unwanted := m.role != leader || f.finished || f.waiting() == 0
		if unwanted {
			m.cancelLocked()
		}
		return unwanted
	})
	if f.leaders-f.streams >= maxRuns && len(f.orphans) > 0 && f.untilStalledLocked() <= 0 {
		// Of two orphans the older stays: if the handler is only slow, that one is nearest to its end.
		slices.MaxFunc(f.orphans, func(a, b *Member[V]) int { return a.began.Compare(b.began) }).cancelLocked()
	}
	switch {
	// A cancelled run keeps its flight open until it returns. Otherwise runs that ignore their context would pile up.
	case f.finished || f.running+f.waiting() == 0:
		if f.group.flights[f.key] == f {
			delete(f.group.flights, f.key)
		}
		if f.stall != nil {
			f.stall.Stop()
		}
	case f.leaders+f.waiting() == 0 && f.failures > 0: // those who come next have seen no failure
		f.failures, f.failed = 0, make(chan struct{})
	case f.waiting() > 0 && f.needsLeaderLocked():
		f.offerTurn()
	}
}
