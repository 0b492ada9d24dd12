package invalidation

import "time"

// A Strength says what an outdated response is still good for. Lower is stronger.
type Strength uint8

const (
	// Hard means that it is never served again.
	Hard Strength = iota
	// ErrorsOnly means that it may stand in for an error, and for nothing else.
	ErrorsOnly
	// Soft means that it has gone stale, and its stale windows apply.
	Soft

	// Strengths is how many there are, to range over.
	Strengths
)

// An Event is the invalidation of one tag.
type Event struct {
	Tag      Tag
	Strength Strength
}

// Events returns an event of the given strength for each tag.
func Events(strength Strength, tags ...Tag) []Event {
	events := make([]Event, len(tags))
	for i, tag := range tags {
		events[i] = Event{Tag: tag, Strength: strength}
	}
	return events
}

// A Span bounds the time of an event, of which a node may have heard late. Stale windows
// count from Earliest and SettleTime from Latest, so a delay never makes old data last longer.
type Span struct{ Earliest, Latest time.Time }

// Now returns the span of an event that has just happened.
func Now() Span {
	now := time.Now()
	return Span{now, now}
}

// A Cutoff says when a response stops being fresh, and what it is good for
// afterwards. The zero value means that nothing cuts it off.
type Cutoff struct {
	At       time.Time
	Strength Strength
}

// and returns the earlier time and the greater strength of two cutoffs.
func (c Cutoff) and(other Cutoff) Cutoff {
	if c.At.IsZero() {
		return other
	}
	if other.At.IsZero() {
		return c
	}
	if other.At.Before(c.At) {
		c.At = other.At
	}
	c.Strength = min(c.Strength, other.Strength)
	return c
}
