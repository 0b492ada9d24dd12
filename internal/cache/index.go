package cache

import (
	"hash/maphash"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/doorstep/doorstep/internal/entry"
)

const (
	clockStep = time.Second
	// slotOverhead covers a slot and otter's own bookkeeping for it.
	slotOverhead = 208
	// A key is hot from hotReads recent reads on. otter then hears of only one read in hotSample.
	hotReads, hotSample = 1024, 16
)

// A slot is all that is known about one key. It is replaced as a whole; only the field gone ever changes.
type slot struct {
	key       string
	hash      uint64
	entries   []*entry.Entry // those with Vary first, since they fit a request best
	pass      Pass
	passUntil time.Time
	one       [1]*entry.Entry // backs entries in the usual case, which spares a hit one fetch from memory
	gone      atomic.Bool     // it has been replaced or evicted
}

// An index keeps slots within a size, and chooses which to evict.
//
// A hash only picks the slot, which holds its whole key. A hit can then build
// its key on the stack, and a collision is just a miss.
type index struct {
	seed       maphash.Seed
	slots      slotTable
	clock      *otter.CoarseClock // only for reclaiming memory; readers check ages themselves
	evictions  atomic.Uint64
	popularity *popularity
	// hot is a short cut past otter, whose record of each read is an eighth of a hit's time.
	hot [1 << 10]atomic.Pointer[slot]
}

// A slotTable is an otter cache. Were that type in a field, every package that imports
// this one, however indirectly, would compile all of otter's methods again.
type slotTable interface {
	GetIfPresent(hash uint64) (*slot, bool)
	Values() iter.Seq[*slot]
	CleanUp()
	WeightedSize() uint64
	StopAllGoroutines() bool
}

func newIndex(maxBytes int64) *index {
	x := &index{seed: maphash.MakeSeed(), clock: otter.NewCoarseClock(clockStep)}
	x.popularity = &popularity{clock: x.clock}
	x.slots = otter.Must(&otter.Options[uint64, *slot]{
		MaximumWeight: uint64(maxBytes),
		Clock:         x.clock,
		Executor:      func(upkeep func()) { upkeep() }, // waking a goroutine costs more than the upkeep itself
		Weigher:       func(_ uint64, s *slot) uint32 { return s.size() },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[uint64, *slot]) time.Duration {
			return e.Value.timeLeft() + 2*clockStep // or a lagging clock would drop it early
		}),
		OnAtomicDeletion: func(e otter.DeletionEvent[uint64, *slot]) {
			e.Value.gone.Store(true)
			x.hot[e.Key%uint64(len(x.hot))].CompareAndSwap(e.Value, nil)
			if e.Cause == otter.CauseOverflow {
				x.evictions.Add(1)
			}
		},
	})
	return x
}

func (x *index) hash(key []byte) uint64 { return maphash.Bytes(x.seed, key) }

func (x *index) hashText(key string) uint64 { return maphash.String(x.seed, key) }

// get returns the key's slot, or nil.
func (x *index) get(key []byte) *slot {
	hash := x.hash(key)
	hot := &x.hot[hash%uint64(len(x.hot))]
	if s := hot.Load(); s != nil && s.key == string(key) && !s.gone.Load() && rand.N(hotSample) != 0 {
		return s
	}
	s, ok := x.slots.GetIfPresent(hash)
	if !ok || s.key != string(key) {
		return nil
	}
	if reads, _ := x.popularity.of(hash); reads >= hotReads && hot.Swap(s) != s && s.gone.Load() {
		hot.CompareAndSwap(s, nil) // it was deleted before the Swap, so OnAtomicDeletion did not clear it
	}
	return s
}

// update replaces the key's slot, atomically. nil stands for none.
func (x *index) update(key string, change func(old *slot) *slot) {
	hash := x.hashText(key)
	slots := x.slots.(*otter.Cache[uint64, *slot]) // a direct call keeps the closures off the heap
	slots.Compute(hash, func(old *slot, found bool) (*slot, otter.ComputeOp) {
		if !found || old.key != key {
			old = nil
		}
		switch s := change(old); s {
		case old:
			return nil, otter.CancelOp
		case nil:
			return nil, otter.InvalidateOp
		default:
			s.hash = hash
			if old == nil { // count the miss that made it, which found no slot to count in
				x.popularity.add(hash)
			}
			return s, otter.WriteOp
		}
	})
}

// inUse yields the slots that were read lately, and how often.
func (x *index) inUse() iter.Seq2[*slot, uint16] {
	return func(yield func(*slot, uint16) bool) {
		for s := range x.slots.Values() {
			if reads, inUse := x.popularity.of(s.hash); inUse && !yield(s, reads) {
				return
			}
		}
	}
}

func (x *index) usage() (bytes, evictions uint64) {
	x.slots.CleanUp()
	return x.slots.WeightedSize(), x.evictions.Load()
}

func (x *index) close() {
	x.slots.StopAllGoroutines()
	x.clock.Stop()
}

// replace returns a slot with e in the place of old, or s itself if it has no such entry. s may be nil.
func (s *slot) replace(old, e *entry.Entry) *slot {
	if s == nil || !slices.Contains(s.entries, old) {
		return s
	}
	next := &slot{key: s.key, pass: s.pass, passUntil: s.passUntil}
	next.entries = append(next.one[:0], s.entries...)
	next.entries[slices.Index(s.entries, old)] = e
	return next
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
	if !s.passUntil.IsZero() {
		left = max(left, time.Until(s.passUntil))
	}
	for _, e := range s.entries {
		left = max(left, e.EvictAfter-time.Since(e.GeneratedAt))
	}
	return left
}
