package flight

import (
	"context"
	"time"
)

// A Member is one caller's place in a flight. Its methods are for that caller's
// goroutine, and it must end with [Member.Leave].
type Member[V any] struct {
	flight      *flight[V]
	role        role
	toldFailure bool

	// Detach sets these.
	cancel  context.CancelFunc
	unwatch func() bool
}

type role uint8

const (
	gone role = iota
	follower
	leader
)

// An Event is what ends a [Member.Wait].
type Event uint8

const (
	// Leading means that the caller must do the work, and then call
	// [Member.Finish] or [Member.Fail]. If it just leaves, the next follower leads.
	Leading Event = iota
	// Finished means that the flight has its result.
	Finished
	// Setback means that a leader failed, and a successor will try. It comes
	// once; the caller may leave or wait again.
	Setback
	// Expired means that the caller's context ended first.
	Expired
)

// Wait blocks until something concerns the caller. The result comes with [Finished].
func (s *Member[V]) Wait(ctx context.Context) (result V, _ Event) {
	f := s.flight
	for {
		if event, ok := s.poll(ctx); ok {
			if event == Finished {
				result = f.result
			}
			return result, event
		}
		failed := f.failed
		if s.toldFailure {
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
func (s *Member[V]) poll(ctx context.Context) (Event, bool) {
	f := s.flight
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	switch {
	case f.finished:
		return Finished, true
	case s.role == leader:
		return Leading, true
	case ctx.Err() != nil:
		return Expired, true
	case f.failures > 0 && !s.toldFailure:
		s.toldFailure = true
		return Setback, true
	case f.needsLeader():
		s.vacate()
		s.role, f.led = leader, time.Now()
		f.leaders++
		f.stall.Reset(f.limits.Stall)
		f.settle()
		return Leading, true
	}
	return 0, false
}

// Detach returns the context for a leader's work. It has the values of ctx, but
// is cancelled only once ctx has ended and no follower is waiting.
func (s *Member[V]) Detach(ctx context.Context) context.Context {
	if ctx.Done() == nil {
		return ctx
	}
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s.cancel = cancel
	s.unwatch = context.AfterFunc(ctx, func() {
		s.update(func(f *flight[V]) { f.orphans = append(f.orphans, s) })
	})
	return work
}

// Finish gives result to every follower and ends the flight, unless it has
// ended already. The leader's work may go on, for its own caller.
func (s *Member[V]) Finish(result V) {
	s.update(func(f *flight[V]) { f.finish(result) })
}

// Fail gives up the lead. After a flight's first failure one follower succeeds
// the leader; its second finishes it with result.
func (s *Member[V]) Fail(result V) {
	s.update(func(f *flight[V]) {
		if s.role != leader {
			return
		}
		s.vacate()
		if f.failures++; f.failures > 1 {
			f.finish(result)
		} else if f.failed != nil {
			close(f.failed)
		}
	})
}

// Leave gives up the seat and ends the context from Detach. It may be called again.
func (s *Member[V]) Leave() {
	if s.cancel != nil {
		s.unwatch()
		s.cancel()
	}
	s.update(func(*flight[V]) { s.vacate() })
}

func (s *Member[V]) update(change func(*flight[V])) {
	f := s.flight
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	change(f)
	f.settle()
}

func (s *Member[V]) vacate() {
	switch s.role {
	case leader:
		s.flight.leaders--
	case follower:
		s.flight.followers--
	case gone:
	}
	s.role = gone
}
