package cache

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// Memory is the in-process tier. It is safe for concurrent use, and reads take
// no exclusive lock.
type Memory struct {
	log         *invalidation.Log
	index       *index
	history     history
	maxVariants int
	outage      *outage       // nil without a fleet
	sweeping    chan struct{} // holds a value during a sweep
	distrusted  sync.Map      // the time of the latest Distrust, by tag
}

// NewMemory returns a tier of at most maxBytes, whose entries are valid as log says. It must be closed.
func NewMemory(log *invalidation.Log, maxBytes int64, maxVariants int) *Memory {
	return &Memory{log: log, index: newIndex(maxBytes), maxVariants: maxVariants, sweeping: make(chan struct{}, 1)}
}

// Found is what memory holds for one request.
type Found struct {
	// Entry is nil unless one matches and has not been invalidated.
	Entry *entry.Entry
	Age   time.Duration
	// Suspect reports that the entry may have missed an invalidation, so it counts as stale.
	Suspect bool
	// Overdue is positive for a fresh entry that has gone unconfirmed for too long while
	// Redis is away. It is Suspect then, and this is how long it has been.
	Overdue time.Duration

	slot *slot
	lost string // why an entry that matches cannot be used
}

// Fresh reports whether the entry can be served and left alone.
func (f Found) Fresh() bool { return f.Entry != nil && !f.Suspect && f.Age < f.Entry.Fresh }

// CanServeStale reports whether the entry is fresh, or may be served while it is refreshed.
func (f Found) CanServeStale() bool {
	return f.Entry != nil && f.Age < f.Entry.Fresh+f.Entry.WhileRevalidate
}

// CanServeOnError reports whether the entry can be served in place of an error.
func (f Found) CanServeOnError() bool { return f.Entry != nil && f.Age < f.Entry.Usable() }

// A Pass is a hit-for-pass marker. It says that a key's latest response could not be shared.
type Pass uint8

const (
	// NoPass lets requests wait for each other.
	NoPass Pass = iota
	// PassShared gives each request a shared run of its own, which may yet be stored.
	PassShared
	// PassAlone has the handler answer each request as it came, since a stand-in would not do.
	PassAlone
)

// Pass returns the key's marker.
func (f Found) Pass() Pass {
	if f.slot == nil || f.slot.pass == NoPass || time.Until(f.slot.passUntil) <= 0 {
		return NoPass
	}
	return f.slot.pass
}

// Vary returns the headers on which the key's responses are known to vary.
func (f Found) Vary() []string {
	if f.slot == nil || len(f.slot.entries) == 0 {
		return nil
	}
	return f.slot.entries[0].Vary
}

// Find returns the best entry under key for a request.
func (m *Memory) Find(key []byte, request *cachekey.Request) Found {
	s := m.index.get(key)
	if s == nil {
		return Found{}
	}
	best := Found{slot: s}
	for _, e := range s.entries {
		if !e.Matches(request) {
			continue
		}
		e, state := m.check(s.key, e)
		age := time.Since(e.GeneratedAt)
		if state == invalidation.Invalid || age >= e.EvictAfter {
			best.lost = counters.Expired
			if e.CutShort || age < e.Fresh {
				best.lost = counters.Invalidated
			}
			continue
		}
		if e = e.For(request, m.log); e == nil {
			best.lost = counters.Invalidated
			continue
		}
		found := Found{Entry: e, Age: age, slot: s}
		if age < e.Fresh {
			found.Overdue = m.outage.overdue(e)
		}
		found.Suspect = state == invalidation.Suspect || found.Overdue > 0
		if found.Fresh() {
			e.Use()
			return found
		}
		if best.Entry == nil {
			best = found
		}
	}
	return best
}

// CountRead records that a request has come for what it found. That decides which
// keys and routes are in use, and which keys are the most read.
func (m *Memory) CountRead(found Found) {
	if found.Fresh() && !found.Entry.Route.InUse.Load() { // load first, so that hits do not contend
		found.Entry.Route.InUse.Store(true)
	}
	if found.slot != nil {
		m.index.popularity.add(found.slot.hash)
	}
	m.outage.countRead()
}

// A Change is what one response means for its key.
type Change struct {
	// Request is the request that was answered. The entries that
	// it selects are outdated. With nil, only Entry's own variant is.
	Request *cachekey.Request
	// Began is when its run began. The entry of a run that began later stays, and nothing changes.
	Began time.Time
	// Entry is to be stored, unless it is nil.
	Entry *entry.Entry
	// Pass starts a hit-for-pass period for the key. NoPass ends one.
	Pass Pass
}

// Apply makes the change, and reports whether its entry was stored. It is not
// if it has been invalidated, or if a later run has overtaken it.
func (m *Memory) Apply(key string, c Change) (stored bool) {
	if c.Entry != nil && m.log.Check(&c.Entry.Checkpoint, c.Entry.Tags) == invalidation.Invalid {
		return false // the entries that are there stay, since they may be newer
	}
	m.index.update(key, func(old *slot) *slot {
		if old != nil && m.overtaken(old.entries, c) {
			return old
		}
		s := &slot{key: key, pass: c.Pass}
		s.entries = s.one[:0]
		if old != nil {
			s.entries = append(s.entries, m.survivors(old.entries, c)...)
		}
		if c.Pass != NoPass {
			s.passUntil = time.Now().Add(httpcache.HitForPassPeriod)
		}
		switch stored = c.Entry != nil; {
		case stored && len(c.Entry.Vary) > 0:
			s.entries = slices.Insert(s.entries, 0, c.Entry)
		case stored:
			s.entries = append(s.entries, c.Entry)
		case len(s.entries) == 0 && c.Pass == NoPass:
			return nil
		}
		return s
	})
	if e := c.Entry; stored {
		m.history.noteStored(m.index.hashText(key), e.GeneratedAt.Add(e.Fresh))
	}
	return stored
}

func (m *Memory) overtaken(entries []*entry.Entry, c Change) bool {
	return !c.Began.IsZero() && slices.ContainsFunc(entries, func(e *entry.Entry) bool {
		return e.Began.After(c.Began) && e.Matches(c.Request) && m.log.Check(&e.Checkpoint, e.Tags) == invalidation.Valid
	})
}

func (m *Memory) survivors(entries []*entry.Entry, c Change) []*entry.Entry {
	kept := slices.DeleteFunc(slices.Clone(entries), func(e *entry.Entry) bool {
		return c.Request != nil && e.Matches(c.Request) ||
			c.Entry != nil && e.Variant == c.Entry.Variant && slices.Equal(e.Vary, c.Entry.Vary) ||
			m.log.Check(&e.Checkpoint, e.Tags) == invalidation.Invalid
	})
	if c.Entry != nil && len(kept) >= m.maxVariants {
		// The least used makes room, and of those the oldest, so a popular variant displaces a rare one.
		rarest := slices.MinFunc(kept, func(a, b *entry.Entry) int {
			return cmp.Or(cmp.Compare(worth(a), worth(b)), a.GeneratedAt.Compare(b.GeneratedAt))
		})
		kept = slices.DeleteFunc(kept, func(e *entry.Entry) bool { return e == rarest })
	}
	return kept
}

func worth(e *entry.Entry) int {
	if time.Since(e.GeneratedAt) >= e.Usable() {
		return -1
	}
	return e.Uses()
}

// Usage returns the bytes held, and how many keys were evicted to make room.
func (m *Memory) Usage() (bytes, evictions uint64) { return m.index.usage() }

// Close stops the goroutines that drop expired entries. The tier keeps working.
func (m *Memory) Close() {
	m.sweeping <- struct{}{} // wait for a sweep in progress
	<-m.sweeping
	m.index.close()
}
