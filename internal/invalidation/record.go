package invalidation

import (
	"iter"
	"time"
)

// burst is how close together the invalidations of a tag must be to count from the first of them.
const burst = time.Second

// A latest is the last invalidation of one tag at one strength. Times are offsets
// from the log's start, which keeps the log small and free of pointers.
type latest struct {
	number uint64
	heard  time.Duration // its Span.Latest
}

// A record adds what stale windows count from. Those of [Hard] invalidations do not keep that.
type record struct {
	latest
	since time.Duration // Span.Earliest of the latest burst

	// A response that nobody read between two expiries is stale from the first.
	olderNumber uint64        // of the latest before that burst
	olderSince  time.Duration // Span.Earliest of the first that is remembered
}

func (r record) with(number uint64, since, heard time.Duration) record {
	switch {
	case r.number == 0:
		r.since, r.olderSince = since, since
	case heard >= r.since+burst:
		r.olderNumber, r.since = r.number, since
	}
	r.number, r.heard = number, heard
	return r
}

// firstAfter returns the time of the first invalidation with a number above seq, or an earlier one.
func (r record) firstAfter(seq uint64) time.Duration {
	if r.olderNumber > seq {
		return r.olderSince
	}
	return r.since
}

// A generation is the records of up to [Capacity] tags.
type generation struct {
	hard map[Tag]latest
	weak [Strengths]map[Tag]record
}

func (g *generation) size() int { return len(g.hard) + len(g.weak[ErrorsOnly]) + len(g.weak[Soft]) }

func (g *generation) get(tag Tag, strength Strength) record {
	if strength == Hard {
		return record{latest: g.hard[tag]}
	}
	return g.weak[strength][tag]
}

func (g *generation) put(e Event, r record) {
	if g.hard == nil {
		g.hard, g.weak[ErrorsOnly], g.weak[Soft] = map[Tag]latest{}, map[Tag]record{}, map[Tag]record{}
	}
	if e.Strength == Hard {
		g.hard[e.Tag] = r.latest
	} else {
		g.weak[e.Strength][e.Tag] = r
	}
}

// recordsLocked yields what the log remembers of a response's tags.
func (l *Log) recordsLocked(tags []Tag) iter.Seq2[Strength, record] {
	return func(yield func(Strength, record) bool) {
		for strength := range Strengths {
			if r := l.all[strength]; r.number != 0 && !yield(strength, r) {
				return
			}
			if strength != Hard && len(l.recent.weak[strength])+len(l.older.weak[strength]) == 0 {
				continue
			}
			for _, tag := range tags {
				if r := l.recordLocked(tag, strength); r.number != 0 && !yield(strength, r) {
					return
				}
			}
		}
	}
}

func (l *Log) recordLocked(tag Tag, strength Strength) record {
	if r := l.recent.get(tag, strength); r.number != 0 {
		return r
	}
	return l.older.get(tag, strength)
}

func (l *Log) rememberLocked(e Event, number uint64, when Span) {
	if l.start.IsZero() {
		l.start = time.Now()
	}
	l.head.Store(number)
	since, heard := when.Earliest.Sub(l.start), when.Latest.Sub(l.start)
	if e.Tag == All {
		l.all[e.Strength] = l.all[e.Strength].with(number, since, heard)
		return
	}
	r := l.recent.get(e.Tag, e.Strength)
	if r.number == 0 {
		if e.Strength != Hard { // which keeps nothing of the one before
			r = l.older.get(e.Tag, e.Strength)
		}
		l.unswept++
		if l.recent.size() >= Capacity {
			l.floor = max(l.floor, l.rotated)
			l.older, l.recent, l.rotated = l.recent, generation{}, number
		}
	}
	l.recent.put(e, r.with(number, since, heard))
}
