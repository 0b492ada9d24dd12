package cache

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// check returns what the log says of one of the key's entries. It first replaces
// an entry that has expired by a copy whose lifetime says so, which the rest of
// the read path takes for any stale entry.
func (m *Memory) check(key string, e *entry.Entry) (*entry.Entry, invalidation.State) {
	for {
		state := m.log.Check(&e.Checkpoint, e.Tags)
		if state != invalidation.Expired {
			return e, state
		}
		old := e
		e = old.Expire(m.log)
		m.index.update(key, func(s *slot) *slot { return s.replace(old, e) })
	}
}

// Sweep checks the entries in use, in the background. That moves their checkpoints
// forward, so no number of writes to other URLs makes them too old to check. It
// waits for the sweep before, so that writes cannot outrun it.
func (m *Memory) Sweep() {
	m.sweeping <- struct{}{}
	go func() {
		defer func() { <-m.sweeping }()
		for s := range m.index.inUse() {
			for _, e := range s.entries {
				m.check(s.key, e)
			}
		}
	}()
}

// InUse yields the fresh entries in use, the most read first, each with its keys in
// the fleet. They reflect every invalidation from before the call.
func (m *Memory) InUse() iter.Seq2[[]string, *entry.Response] {
	type ranked struct {
		*slot
		reads uint16
	}
	seq := m.log.Seq()
	return func(yield func([]string, *entry.Response) bool) {
		var slots []ranked
		for s, reads := range m.index.inUse() {
			slots = append(slots, ranked{s, reads})
		}
		slices.SortFunc(slots, func(a, b ranked) int { return cmp.Compare(b.reads, a.reads) })
		for _, s := range slots {
			for _, e := range s.entries {
				good := m.log.Check(&e.Checkpoint, e.Tags) == invalidation.Valid && e.Checkpoint.Reached(seq) && time.Since(e.GeneratedAt) < e.Fresh
				if _, _, _, private := cachekey.Describe(s.key); private && e.MayPredateWrite(m.log) {
					continue // stored again now, it would seem newer than its user's own write
				}
				if good && !yield(slices.Compact([]string{s.key, cachekey.VariantKey(s.key, e.Vary, e.Variant)}), &e.Response) {
					return
				}
			}
		}
	}
}
