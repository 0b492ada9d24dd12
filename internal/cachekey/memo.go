package cachekey

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

// A memo remembers what some names mean. Every request has much the same header and
// cookie names, and finding one here takes a third of the time that a map and a list of
// prefixes do. Its hash is weak, but only picks a cell: a name that is not there is worked out anew.
type memo[V any] struct {
	find  func(name string) V
	cells [1 << 9]atomic.Pointer[memoCell[V]]
}

type memoCell[V any] struct {
	name  string
	value V
}

// of returns find(name).
func (m *memo[V]) of(name string) V {
	n := len(name)
	if n < 2 || n > 64 {
		return m.find(name)
	}
	hash := (uint32(n) ^ uint32(name[0])<<6 ^ uint32(name[n/2])<<12 ^ uint32(name[n-2])<<18 ^ uint32(name[n-1])<<24) * 0x9e3779b1
	first, second := &m.cells[hash>>23], &m.cells[hash>>23^1] // two, so that no pair of usual names can displace each other
	if old := first.Load(); old != nil && old.name == name {
		return old.value
	}
	if old := second.Load(); old != nil && old.name == name {
		return old.value
	}
	found, cell := m.find(name), first
	if first.Load() != nil && (second.Load() == nil || rand.N(2) == 0) {
		cell = second
	}
	if cell.Load() == nil || rand.N(32) == 0 { // rarely, so that a flood of new names costs few allocations
		cell.Store(&memoCell[V]{strings.Clone(name), found})
	}
	return found
}
