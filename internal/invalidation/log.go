package invalidation

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Capacity is how many distinct tags a log is sure to remember.
const Capacity = 1 << 16

// GapPeriod is how long a response outlives a call of [Log.MarkGap], at most.
const GapPeriod = 10 * time.Second

// A State is what the log says about a response.
type State uint8

const (
	// Valid means that none of its tags was invalidated.
	Valid State = iota
	// Suspect means that it may be served, but should be refreshed now.
	Suspect
	// Invalid means that a tag was invalidated, or that the log cannot tell any more.
	Invalid
)

// A Checkpoint is a response's place in the log. It moves forward with every check
// that passes, so a response in use never becomes too old to check.
type Checkpoint struct {
	checked atomic.Uint64
	phase   time.Duration // its moment in the first half of a doubt period
}

// Start places the mark at the seq of the run that made the response.
func (m *Checkpoint) Start(seq uint64) {
	m.checked.Store(seq)
	m.phase = rand.N(GapPeriod / 2)
}

// Reached reports whether the response is known to reflect every invalidation up
// to seq. After a check that passed, only a doubt keeps it from that.
func (m *Checkpoint) Reached(seq uint64) bool { return m.checked.Load() >= seq }

// A Log remembers the latest invalidation of recent tags. The zero value is
// ready, and it is safe for concurrent use.
type Log struct {
	head atomic.Uint64 // the latest number; written under mu

	mu            sync.RWMutex // guards the fields below
	recent, older map[Tag]uint64
	rotated       uint64 // no number in older is above this
	floor         uint64 // tickets below this are invalid
	doubts        []doubt
}

type doubt struct {
	number uint64
	at     time.Time
}

// Seq returns the number of the latest invalidation.
func (l *Log) Seq() uint64 { return l.head.Load() }

// Add invalidates tags under the next number.
func (l *Log) Add(tags ...Tag) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number := l.head.Load() + 1
	for _, tag := range tags {
		l.record(tag, number)
	}
}

// Replay invalidates a tag under a number that another log gave it. Numbers must not decrease.
func (l *Log) Replay(tag Tag, number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.record(tag, number)
}

func (l *Log) record(tag Tag, number uint64) {
	l.head.Store(number)
	if tag == All {
		l.floor, l.recent, l.older = number, nil, nil
		return
	}
	if l.recent == nil || len(l.recent) >= Capacity {
		if l.older != nil {
			l.floor = max(l.floor, l.rotated)
		}
		l.older, l.recent, l.rotated = l.recent, map[Tag]uint64{}, number
	}
	l.recent[tag] = number
}

// MarkGap records that invalidations may have been lost. Each response from before
// now turns [Suspect] at a moment of its own, and [Invalid] half a [GapPeriod]
// later, so that they are replaced without all missing at once.
func (l *Log) MarkGap() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.doubts) > 0 && time.Since(l.doubts[0].at) >= GapPeriod {
		l.floor, l.doubts = max(l.floor, l.doubts[0].number), l.doubts[1:]
	}
	l.doubts = append(l.doubts, doubt{l.head.Add(1), time.Now()})
}

// Check judges the response that has the given mark and tags. It takes no lock
// unless something was invalidated since the last check.
func (l *Log) Check(m *Checkpoint, tags []Tag) State {
	if m.checked.Load() >= l.head.Load() {
		return Valid
	}
	return l.recheck(m, tags)
}

func (l *Log) recheck(m *Checkpoint, tags []Tag) State {
	l.mu.RLock()
	defer l.mu.RUnlock()
	checked := m.checked.Load()
	if checked < l.floor {
		return Invalid
	}
	for _, tag := range tags {
		if l.recent[tag] > checked || l.older[tag] > checked {
			return Invalid
		}
	}
	for _, d := range l.doubts {
		if d.number <= checked {
			continue
		}
		switch late := time.Since(d.at) - m.phase; {
		case late < 0:
			return Valid
		case late < GapPeriod/2:
			return Suspect
		}
		return Invalid
	}
	m.checked.Store(l.head.Load())
	return Valid
}
