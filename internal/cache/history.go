package cache

import "sync/atomic"

// A history remembers roughly which keys have been asked for, even after their entries
// have gone. Each cell holds 16 bits of two hashes: of the latest key that had a hit,
// and of the latest that missed. A flood of new keys overwrites only the second.
type history struct{ cells [1 << 16]atomic.Uint32 }

func (h *history) cell(hash uint64) (_ *atomic.Uint32, mark uint32) {
	return &h.cells[uint16(hash)], uint32(hash>>48) | 1 // never zero, which an unused cell has
}

// A lost update only forgets a key, so these need no compare-and-swap.

func (h *history) noteHit(hash uint64) {
	cell, mark := h.cell(hash)
	cell.Store(mark<<16 | cell.Load()&0xffff)
}

func (h *history) noteMiss(hash uint64) (known bool) {
	cell, mark := h.cell(hash)
	old := cell.Load()
	cell.Store(old&^0xffff | mark)
	return old>>16 == mark || old&0xffff == mark
}

// NoteMiss records a request that memory could not answer, and reports whether its key was asked for before.
func (m *Memory) NoteMiss(key []byte) (known bool) { return m.history.noteMiss(m.index.hash(key)) }
