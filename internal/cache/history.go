package cache

import (
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
)

// A history remembers roughly which keys have been asked for, even after their entries have
// gone. A cell holds 16 bits of the hash of the latest key that was stored, 32 bits for
// when that stopped being fresh, in Unix seconds, and 16 bits of the latest key that missed.
// A flood of refused requests overwrites only the last. A lost update only forgets a key.
type history [1 << 16]atomic.Uint64

const missBits = 0xffff

func (h *history) cell(hash uint64) (_ *atomic.Uint64, mark uint64) {
	return &h[uint16(hash)], hash>>48 | 1 // never zero, which an unused cell has
}

func (h *history) noteStored(hash uint64, freshUntil time.Time) {
	cell, mark := h.cell(hash)
	cell.Store(mark<<48 | uint64(uint32(freshUntil.Unix()))<<16 | cell.Load()&missBits)
}

func (h *history) whyGone(hash uint64) string {
	cell, mark := h.cell(hash)
	switch stored := cell.Load(); {
	case stored>>48 != mark:
		return counters.Cold
	case uint32(stored>>16) > uint32(time.Now().Unix()):
		return counters.Evicted
	}
	return counters.Expired
}

// NoteMiss records a request that memory could not answer, and reports whether its key was asked for before.
func (m *Memory) NoteMiss(key []byte) (known bool) {
	cell, mark := m.history.cell(m.index.hash(key))
	old := cell.Load()
	cell.Store(old&^missBits | mark)
	return old>>48 == mark || old&missBits == mark
}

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
