package cache

import (
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
)

// A history remembers roughly which keys have been asked for, even after their entries
// have gone. A lost update only forgets a key, so it needs no compare-and-swap.
type history [1 << 16]struct {
	// marks holds 16 bits of two hashes: of the latest key that had a hit, and
	// of the latest that missed. A flood of new keys overwrites only the second.
	marks atomic.Uint32
	// freshUntil is when the second key's entry went stale, in Unix seconds. It is zero if none was stored.
	freshUntil atomic.Uint32
}

// markOf is never zero, which an unused cell has.
func markOf(hash uint64) uint32 { return uint32(hash>>48) | 1 }

func (h *history) noteHit(hash uint64) {
	marks := &h[uint16(hash)].marks
	marks.Store(markOf(hash)<<16 | marks.Load()&0xffff)
}

func (h *history) noteMiss(hash uint64) (known bool) {
	cell, mark := &h[uint16(hash)], markOf(hash)
	old := cell.marks.Load()
	if old&0xffff != mark {
		cell.marks.Store(old&^0xffff | mark)
		cell.freshUntil.Store(0)
	}
	return old>>16 == mark || old&0xffff == mark
}

func (h *history) noteStored(hash uint64, freshUntil time.Time) {
	h.noteMiss(hash)
	h[uint16(hash)].freshUntil.Store(uint32(freshUntil.Unix()))
}

func (h *history) whyGone(hash uint64) string {
	switch cell := &h[uint16(hash)]; {
	case cell.marks.Load()&0xffff != markOf(hash) || cell.freshUntil.Load() == 0:
		return counters.Cold
	case cell.freshUntil.Load() > uint32(time.Now().Unix()):
		return counters.Evicted
	}
	return counters.Expired
}

// NoteMiss records a request that memory could not answer, and reports whether its key was asked for before.
func (m *Memory) NoteMiss(key []byte) (known bool) { return m.history.noteMiss(m.index.hash(key)) }

// WhyMissed returns why what was found for the query is not fresh.
func (q *Query) WhyMissed(found Found) string {
	switch e := found.Entry; {
	case e != nil && (e.CutShort || found.Suspect):
		return counters.Invalidated
	case e != nil:
		return counters.Expired
	case found.lost != "":
		return found.lost
	case len(found.Vary()) > 0:
		return counters.Variant
	case found.slot != nil:
		return counters.Cold
	}
	return q.Memory.history.whyGone(q.Memory.index.hashText(q.Key))
}
