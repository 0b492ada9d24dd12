package cache

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

// halfLife is how often the counts of reads are halved.
const halfLife = time.Minute

// A popularity counts the recent reads of each key. It is a table of fixed size
// beside the entries, so a count outlives its entry's replacement. Keys that
// share a cell seem more popular than they are, and reads that race count once.
type popularity struct {
	clock *otter.CoarseClock
	// A cell holds the number of the halfLife of its latest use, and below that 16 bits of count.
	cells [1 << 16]atomic.Uint32
}

func (p *popularity) period() uint16 { return uint16(p.clock.NowNano() / int64(halfLife)) }

func (p *popularity) cell(hash uint64) *atomic.Uint32 { return &p.cells[hash%uint64(len(p.cells))] }

func decay(cell uint32, period uint16) (reads, periodsIdle uint16) {
	periodsIdle = period - uint16(cell>>16)
	return uint16(cell) >> periodsIdle, periodsIdle
}

// add stops writing at the highest count, so that the readers of a hot key do not contend.
func (p *popularity) add(hash uint64) {
	cell, period := p.cell(hash), p.period()
	if reads, _ := decay(cell.Load(), period); reads < math.MaxUint16 {
		cell.Store(uint32(period)<<16 | uint32(reads+1))
	}
}

// of returns a key's count, and whether it was read in this halfLife or the last.
func (p *popularity) of(hash uint64) (reads uint16, inUse bool) {
	cell := p.cell(hash).Load()
	reads, idle := decay(cell, p.period())
	return reads, cell != 0 && idle <= 1
}

// threshold returns the lowest count that at most n keys exceed.
func (p *popularity) threshold(n int) uint16 {
	var counts []uint16
	period := p.period()
	for i := range p.cells {
		if reads, _ := decay(p.cells[i].Load(), period); reads > 0 {
			counts = append(counts, reads)
		}
	}
	if len(counts) <= n {
		return 0
	}
	slices.Sort(counts)
	return min(counts[len(counts)-n-1], math.MaxUint16-1)
}
