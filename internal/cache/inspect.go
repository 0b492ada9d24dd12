package cache

import (
	"iter"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// A Held is one entry as an operator sees it.
type Held struct {
	Found
	Key string
	// Invalid reports that it is only waiting to be dropped.
	Invalid bool
	// Reads estimates the recent requests for its key. It halves each minute.
	Reads int
}

// All yields every entry that matches, in no order. Looking counts as no read.
func (m *Memory) All(matches func(key string, tags []invalidation.Tag) bool) iter.Seq[Held] {
	return func(yield func(Held) bool) {
		for s := range m.index.slots.Values() {
			reads, _ := m.index.popularity.of(s.hash)
			for _, e := range s.entries {
				if !matches(s.key, e.Tags) {
					continue
				}
				e, state := m.check(s.key, e)
				found := Found{Entry: e, Age: time.Since(e.GeneratedAt), Suspect: state == invalidation.Suspect}
				if !yield(Held{found, s.key, state == invalidation.Invalid, int(reads)}) {
					return
				}
				reads = 0 // they are the key's, and not each variant's
			}
		}
	}
}
