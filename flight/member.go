package flight

import (
	"context"
	"time"
)

// A Member is one caller's place in a flight. Its methods are for that caller's
// goroutine, and it must end with [Member.Leave].
//
// A nil *Member stands for work outside any flight. It has no followers, and telling them anything does nothing.
type Member[V any] struct {
	flight      *flight[V]
	role        role
	toldFailure bool
	extra       bool
	streams     bool
	began       time.Time // its run

	// Detach sets these.
	cancel  context.CancelFunc
	unwatch func() bool
}

type role uint8

const (
	gone role = iota
	follower
	leader
	cancelled // a leader whose work has been told to stop
)

// An Event is what ends a [Member.Wait].
type Event uint8

const (
	// Leading means that the caller must do the work, and then call
	// [Member.Finish] or [Member.Fail]. If it just leaves, the next follower leads.
	Leading Event = iota
	// Finished means that the flight has its result.
	Finished
	// LeaderFailed means that a leader failed, and a successor will try. It comes
	// once; the caller may leave or wait again.
	LeaderFailed
	// Expired means that the caller's context ended first.
	Expired
)

// Wait blocks until something concerns the caller. The result comes with [Finished].
func (m *Member[V]) Wait(ctx context.Context) (result V, _ Event) {
	f := m.flight
	for {
		if event, ok := m.poll(ctx); ok {
			if event == Finished {
				result = f.result
			}
			return result, event
		}
		failed := f.failed
		if m.toldFailure {
			failed = nil
		}
		select {
		case <-f.done:
		case <-failed:
		case <-f.turn:
		case <-ctx.Done():
		}
	}
}

// poll decides from the flight's state alone; the channels only say when to look.
// A follower that was woken for the turn and does not take it passes it on, in
// its next poll or in Leave.
func (m *Member[V]) poll(ctx context.Context) (Event, bool) {
	f := m.flight
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	switch {
	case f.finished:
		return Finished, true
	case m.role == leader:
		return Leading, true
	case ctx.Err() != nil:
		return Expired, true
	case f.failures > 0 && !m.toldFailure:
		m.toldFailure = true
		return LeaderFailed, true
	case f.needsLeaderLocked():
		m.vacateLocked()
		m.extra = f.leaders > 0
		m.role, m.began, f.led = leader, time.Now(), time.Now()
		f.leaders++
		f.running++
		f.stall.Reset(f.untilStalledLocked())
		f.rebalanceLocked()
		return Leading, true
	}
	return 0, false
}

// Detach returns the context for a leader's work. It has the values of ctx, but
// is cancelled only once ctx has ended, and then if no follower waits or as [Limits.Stall] says.
func (m *Member[V]) Detach(ctx context.Context) context.Context {
	if ctx.Done() == nil {
		return ctx
	}
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	m.cancel = cancel
	m.unwatch = context.AfterFunc(ctx, func() {
		m.update(func(f *flight[V]) { f.orphans = append(f.orphans, m) })
	})
	return work
}

// Finish gives result to every follower and ends the flight, unless it has
// ended already. The leader's work may go on, for its own caller.
func (m *Member[V]) Finish(result V) {
	m.update(func(f *flight[V]) { f.finishLocked(result) })
}

// Extra reports whether the member leads because another run has stalled.
func (m *Member[V]) Extra() bool { return m.extra }

// MayBeStream says that the leader's work may have no end. It then leaves room for
// another run, since each reader of a stream needs one of its own.
func (m *Member[V]) MayBeStream() {
	m.update(func(f *flight[V]) {
		if m.role == leader && !m.streams {
			m.streams = true
			f.streams++
			if f.stall != nil {
				f.stall.Reset(f.untilStalledLocked())
			}
		}
	})
}

// Fail gives up the lead. After a flight's first failure one follower succeeds
// the leader; its second finishes it with result.
func (m *Member[V]) Fail(result V) {
	m.update(func(f *flight[V]) {
		if m.role != leader {
			return
		}
		m.vacateLocked()
		if f.failures++; f.failures > 1 {
			f.finishLocked(result)
		} else if f.failed != nil {
			close(f.failed)
		}
	})
}

// Yield gives up the lead to the next follower, and counts as no failure. Unlike Leave, it lets the work go on.
func (m *Member[V]) Yield() { m.update(func(*flight[V]) { m.vacateLocked() }) }

// Leave ends the membership and ends the context from Detach. It may be called again.
func (m *Member[V]) Leave() {
	if m != nil && m.cancel != nil {
		m.unwatch()
		m.cancel()
	}
	m.Yield()
}

func (m *Member[V]) update(change func(*flight[V])) {
	if m == nil {
		return
	}
	f := m.flight
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	change(f)
	f.rebalanceLocked()
}

func (m *Member[V]) cancelLocked() {
	if m.role == leader {
		m.role = cancelled
		m.flight.leaders--
	}
	m.cancel()
}

func (m *Member[V]) vacateLocked() {
	switch m.role {
	case leader:
		m.flight.leaders--
		m.flight.running--
	case cancelled:
		m.flight.running--
	case follower:
		m.flight.followers.Add(-1)
	case gone:
	}
	if m.streams {
		m.flight.streams--
	}
	m.role, m.streams = gone, false
}

// Followers returns how many members are waiting. Any goroutine may call it.
func (m *Member[V]) Followers() int {
	if m == nil {
		return 0
	}
	return m.flight.waiting()
}
