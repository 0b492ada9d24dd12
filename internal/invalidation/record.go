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

// A record also holds the time of the invalidation, when the stale windows start.
// A [Hard] invalidation leaves no stale window, so only its latest is kept.
type record struct {
	latest
	since time.Duration // Span.Earliest of the latest burst

	// A response that has missed two expiries is stale from the first, so these describe the earlier ones.
	olderNumber uint64        // of the last one before that burst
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

// hasWrite reports whether a caller has a record. Most readers have none, and this is quicker than get.
func (g *generation) hasWrite(caller Tag) bool {
	return g.hard[caller].number != 0 || len(g.weak[ErrorsOnly]) > 0 && g.weak[ErrorsOnly][caller].number != 0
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

// A table holds two generations. When the recent one is full, it forgets the older.
type table struct {
	recent, older generation
	rotated       uint64 // no number in older is above this
	floor         uint64 // invalidations up to this number may have been forgotten
}

func (t *table) get(tag Tag, strength Strength) record {
	if r := t.recent.get(tag, strength); r.number != 0 {
		return r
	}
	return t.older.get(tag, strength)
}

// put records an event, and reports whether its tag is new to the recent generation.
func (t *table) put(e Event, number uint64, since, heard time.Duration) (added bool) {
	r := t.recent.get(e.Tag, e.Strength)
	if added = r.number == 0; added {
		r = t.older.get(e.Tag, e.Strength)
		if t.recent.size() >= Capacity {
			t.floor = max(t.floor, t.rotated)
			t.older, t.recent, t.rotated = t.recent, generation{}, number
		}
	}
	t.recent.put(e, r.with(number, since, heard))
	return added
}

// recordsLocked yields what the log remembers of a response's tags.
func (l *Log) recordsLocked(tags []Tag) iter.Seq2[Strength, record] {
	return func(yield func(Strength, record) bool) {
		for strength := range Strengths {
			if r := l.all[strength]; r.number != 0 && !yield(strength, r) {
				return
			}
			if strength != Hard && len(l.tags.recent.weak[strength])+len(l.tags.older.weak[strength]) == 0 {
				continue
			}
			for _, tag := range tags {
				if r := l.tags.get(tag, strength); r.number != 0 && !yield(strength, r) {
					return
				}
			}
		}
	}
}

func (l *Log) rememberLocked(e Event, number uint64, when Span) {
	if l.start.IsZero() {
		l.start = time.Now()
	}
	since, heard := when.Earliest.Sub(l.start), when.Latest.Sub(l.start)
	switch {
	case e.Tag == All:
		l.all[e.Strength] = l.all[e.Strength].with(number, since, heard)
	case e.Tag.isCaller():
		l.callers.put(e, number, since, heard)
		l.lastWrite.Store(number)
	case l.tags.put(e, number, since, heard):
		l.unswept++
	}
	l.head.Store(number)
}
