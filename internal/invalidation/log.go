package invalidation

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Capacity is how many distinct tags a log is sure to remember.
	Capacity = 1 << 16
	// sweepEvery is how many new tags come between two calls of Log.Sweep. Twice
	// that and two batches fit in Capacity, since a sweep may end as the next begins.
	sweepEvery = 3 * Capacity / 8
	batchSize  = 2048
)

// GapPeriod is how long a response outlives a call of [Log.MarkGap], at most.
const GapPeriod = 10 * time.Second

// A Log remembers the latest invalidations of recent tags. The zero value is
// ready, and it is safe for concurrent use.
type Log struct {
	// Sweep, if set before use, is called well before the log forgets any tags. It must check
	// the responses in use, which moves their checkpoints past what will be forgotten.
	Sweep func()
	// SettleTime is how long after an invalidation the origin may still give old data.
	SettleTime time.Duration

	head      atomic.Uint64 // the latest number; written under mu
	lastWrite atomic.Uint64 // the latest number of a caller's tag
	forgotten atomic.Uint64

	mu            sync.RWMutex // guards the fields below
	start         time.Time
	all           [Strengths]record // of the tag All
	tags, callers table             // apart, so that a flood of tags does not make the log forget who wrote
	unswept       int
	gaps          []gap
}

// A gap is a place in the log at which invalidations may be missing.
type gap struct {
	number uint64
	at     time.Time
}

// Seq returns the number of the latest invalidation.
func (l *Log) Seq() uint64 { return l.head.Load() }

// Apply records events under new numbers.
func (l *Log) Apply(when Span, events []Event) {
	for batch := range slices.Chunk(events, batchSize) {
		l.mu.Lock()
		number := l.head.Load() + 1
		for _, e := range batch {
			l.rememberLocked(e, number, when)
		}
		due := l.unswept >= sweepEvery
		if due {
			l.unswept = 0
		}
		l.mu.Unlock()
		if due && l.Sweep != nil {
			l.Sweep()
		}
	}
}

// Replay records an event under a number that another log gave it. Numbers must not decrease.
func (l *Log) Replay(when Span, e Event, number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rememberLocked(e, number, when)
}

// Skip is [Log.Replay] for a number that stands for no event.
func (l *Log) Skip(number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.head.Store(number)
}

// Forget records that the log has missed invalidations for good, up to the given
// number or its next one, whichever is greater. Every response from before is [Invalid].
func (l *Log) Forget(upTo uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	floor := max(upTo, l.head.Load()+1)
	l.tags.floor, l.callers.floor = floor, floor
	l.head.Store(floor)
}

// Forgotten returns how many responses were [Invalid] only because the log had forgotten too much.
func (l *Log) Forgotten() uint64 { return l.forgotten.Load() }

// CountForgotten adds one to [Log.Forgotten].
func (l *Log) CountForgotten() { l.forgotten.Add(1) }

// MarkGap records that invalidations may have been lost. Each response from before
// now turns [Suspect] at a moment of its own, and [Invalid] half a [GapPeriod]
// later, so that they are replaced without all missing at once.
func (l *Log) MarkGap() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.gaps) > 1 && time.Since(l.gaps[1].at) >= GapPeriod {
		l.gaps = l.gaps[1:] // the next gap invalidates every response that this one does
	}
	l.gaps = append(l.gaps, gap{l.head.Add(1), time.Now()})
}

// Settling returns the cutoff for a response whose run began at the given time,
// if that was less than SettleTime after an invalidation of one of its tags. The run
// may have read a replica that lagged, or come before a late commit, so the
// invalidation applies once more when that time ends.
func (l *Log) Settling(began time.Time, tags []Tag) (c Cutoff) {
	if l.SettleTime <= 0 {
		return c
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	for strength, r := range l.recordsLocked(tags) {
		if end := l.start.Add(r.heard).Add(l.SettleTime); began.Before(end) {
			c = c.and(Cutoff{end, strength})
		}
	}
	return c
}
