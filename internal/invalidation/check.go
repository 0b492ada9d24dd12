package invalidation

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// A State is what the log says about a response.
type State uint8

const (
	// Valid means that none of its tags was invalidated.
	Valid State = iota
	// Suspect means that it may be served, but should be refreshed now.
	Suspect
	// Invalid means that a tag had a [Hard] invalidation, or that the log cannot tell any more.
	Invalid
	// Expired means that a tag had a weaker one. Only the copy that [Log.Expiry] describes may be used.
	Expired
)

// Outdated reports whether the response may not be served as it is.
func (s State) Outdated() bool { return s == Invalid || s == Expired }

// A Checkpoint is a response's place in the log. It moves forward with every check
// that passes, so a response in use never becomes too old to check.
type Checkpoint struct {
	started   uint64 // the seq of its run
	checked   atomic.Uint64
	expiries  uint64        // the response's lifetime reflects those up to this number
	phase     time.Duration // how long after a gap it turns Suspect
	forgotten atomic.Bool   // Log.Forgotten has counted it
}

// Start places the checkpoint at the seq of the run that made the response.
func (m *Checkpoint) Start(seq uint64) {
	m.started = seq
	m.checked.Store(seq)
	m.phase = rand.N(GapPeriod / 2)
}

// Resume makes m the checkpoint of a copy of old's response, whose lifetime reflects the expiries up to seq.
func (m *Checkpoint) Resume(old *Checkpoint, seq uint64) {
	m.checked.Store(old.checked.Load())
	m.started, m.expiries, m.phase = old.started, seq, old.phase
}

// Started returns the seq that the checkpoint was started at.
func (m *Checkpoint) Started() uint64 { return m.started }

// Forgotten reports whether a check failed only because the log had forgotten too much.
func (m *Checkpoint) Forgotten() bool { return m.forgotten.Load() }

// Reached reports whether the response is known to reflect every invalidation up
// to seq. After a check that passed, that is false only if the log has a gap.
func (m *Checkpoint) Reached(seq uint64) bool { return m.checked.Load() >= seq }

// Check judges the response that has the given checkpoint and tags. It takes no
// lock unless something was invalidated since the last check.
func (l *Log) Check(m *Checkpoint, tags []Tag) State {
	if m.checked.Load() >= l.head.Load() {
		return Valid
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	checked, expired := m.checked.Load(), false
	for strength, r := range l.recordsLocked(tags) {
		if strength == Hard && r.number > checked {
			return Invalid
		}
		expired = expired || r.number > max(checked, m.expiries)
	}
	if checked < l.tags.floor {
		if !m.forgotten.Swap(true) {
			l.CountForgotten()
		}
		return Invalid
	}
	state, gapless := l.checkGapsLocked(checked, m.phase)
	switch {
	case expired && state != Invalid:
		return Expired
	case gapless:
		m.checked.Store(l.head.Load())
	}
	return state
}

// checkGapsLocked also reports whether no gap lies after checked.
func (l *Log) checkGapsLocked(checked uint64, phase time.Duration) (_ State, gapless bool) {
	for _, g := range l.gaps {
		if g.number <= checked {
			continue
		}
		switch late := time.Since(g.at) - phase; {
		case late < 0:
			return Valid, false
		case late < GapPeriod/2:
			return Suspect, false
		}
		return Invalid, false
	}
	return Valid, true
}

// Expiry returns the cutoff of an [Expired] response whose run began at the given
// time, and the number for [Checkpoint.Resume]. An [ErrorsOnly] invalidation takes effect after grace.
func (l *Log) Expiry(m *Checkpoint, began time.Time, tags []Tag, grace time.Duration) (c Cutoff, seq uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	seen := max(m.checked.Load(), m.expiries)
	for strength, r := range l.recordsLocked(tags) {
		if r.number > seen {
			// The event came after the run began, and no later than this node heard of it. The
			// second bound matters for an entry from Redis, whose began is really its run's end.
			at := min(max(r.firstAfter(seen), began.Sub(l.start)), r.heard)
			if strength == ErrorsOnly {
				at += grace
			}
			c = c.and(Cutoff{l.start.Add(at), strength})
		}
	}
	return c, l.head.Load()
}
