package cache

import (
	"hash/maphash"
	"math"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/doorstep/doorstep/internal/entry"
)

const (
	clockStep = time.Second
	// slotOverhead covers a slot and otter's own bookkeeping for it.
	slotOverhead = 256
	// hotAfter is how many reads make a slot hot. Of its later reads, otter hears of one a reminderGap.
	hotAfter    = 16
	reminderGap = 50 * time.Millisecond
)

// A slot is all that is known about one key. It is replaced, never changed,
// apart from the index's own atomic fields.
type slot struct {
	key       string
	entries   []*entry.Entry // those with Vary first, since they fit a request best
	soloUntil time.Time
	one       [1]*entry.Entry // backs entries in the usual case, which spares a hit one fetch from memory

	reads    atomic.Uint32
	gone     atomic.Bool
	reminded atomic.Int64 // the age of the entry that was read then
}

// An index keeps slots within a size, and chooses which to evict.
//
// A hash only picks the slot, which holds its whole key. A hit can then build
// its key on the stack, and a collision is just a miss.
type index struct {
	seed  maphash.Seed
	slots *otter.Cache[uint64, *slot]
	clock *otter.CoarseClock // only for reclaiming memory; readers check ages themselves
	// hot is a short cut past otter, whose record of each read is a sixth of a hit's time.
	// The collector scans it in every cycle: eight times the size costs a small server 2%.
	hot       [1 << 12]atomic.Pointer[slot]
	evictions atomic.Uint64
}

func newIndex(maxBytes int64) *index {
	x := &index{seed: maphash.MakeSeed(), clock: otter.NewCoarseClock(clockStep)}
	x.slots = otter.Must(&otter.Options[uint64, *slot]{
		MaximumWeight: uint64(maxBytes),
		Clock:         x.clock,
		Weigher:       func(_ uint64, s *slot) uint32 { return s.size() },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[uint64, *slot]) time.Duration {
			return e.Value.timeLeft() + 2*clockStep // or a lagging clock would drop it early
		}),
		OnAtomicDeletion: func(e otter.DeletionEvent[uint64, *slot]) {
			e.Value.gone.Store(true)
			x.shortCut(e.Key).CompareAndSwap(e.Value, nil)
			if e.Cause == otter.CauseOverflow {
				x.evictions.Add(1)
			}
		},
	})
	return x
}

func (x *index) shortCut(hash uint64) *atomic.Pointer[slot] { return &x.hot[hash%uint64(len(x.hot))] }

// get returns the key's slot, if any, and whether otter has not heard of this read.
func (x *index) get(key []byte) (_ *slot, hot bool) {
	hash := maphash.Bytes(x.seed, key)
	short := x.shortCut(hash)
	if s := short.Load(); s != nil && s.key == string(key) && !s.gone.Load() {
		return s, true
	}
	s, ok := x.slots.GetIfPresent(hash)
	if !ok || s.key != string(key) {
		return nil, false
	}
	if s.reads.Add(1)%hotAfter == 0 {
		short.Store(s)
		if s.gone.Load() { // its deletion may have looked here before the store
			short.CompareAndSwap(s, nil)
		}
	}
	return s, false
}

// remind keeps otter from evicting a hot slot. The entry's age serves as the
// clock, since a hit has read that already.
func (x *index) remind(s *slot, age time.Duration) {
	if (age - time.Duration(s.reminded.Load())).Abs() >= reminderGap {
		s.reminded.Store(int64(age))
		x.slots.GetIfPresent(maphash.String(x.seed, s.key))
	}
}

// update replaces the key's slot, atomically. nil stands for none.
func (x *index) update(key string, change func(old *slot) *slot) {
	x.slots.Compute(maphash.String(x.seed, key), func(old *slot, found bool) (*slot, otter.ComputeOp) {
		if !found || old.key != key {
			old = nil
		}
		switch s := change(old); s {
		case old:
			return nil, otter.CancelOp
		case nil:
			return nil, otter.InvalidateOp
		default:
			return s, otter.WriteOp
		}
	})
}

func (x *index) usage() (bytes, evictions uint64) {
	x.slots.CleanUp()
	return x.slots.WeightedSize(), x.evictions.Load()
}

func (x *index) close() {
	x.slots.StopAllGoroutines()
	x.clock.Stop()
}

func (s *slot) size() uint32 {
	n := slotOverhead + len(s.key)
	for _, e := range s.entries {
		n += e.Size()
	}
	return uint32(min(int64(n), math.MaxUint32))
}

func (s *slot) timeLeft() time.Duration {
	var left time.Duration
	if !s.soloUntil.IsZero() {
		left = max(left, time.Until(s.soloUntil))
	}
	for _, e := range s.entries {
		left = max(left, e.EvictAfter-time.Since(e.GeneratedAt))
	}
	return left
}
