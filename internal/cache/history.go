package cache

import (
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
)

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

// expiries remembers roughly until when the latest keys to be stored were fresh. A
// cell holds 32 bits of a key's hash, and that time in Unix seconds.
type expiries [1 << 15]atomic.Uint64

func (x *expiries) note(hash uint64, freshUntil time.Time) {
	x[hash%uint64(len(x))].Store(hash>>32<<32 | uint64(uint32(freshUntil.Unix())))
}

func (x *expiries) whyGone(hash uint64) string {
	switch cell := x[hash%uint64(len(x))].Load(); {
	case cell>>32 != hash>>32:
		return counters.Cold
	case uint32(cell) > uint32(time.Now().Unix()):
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
	return q.Memory.expiries.whyGone(q.Memory.index.hashText(q.Key))
}
