package cachekey

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

// A memo remembers what some names mean. Every request has much the same header and
// cookie names, and finding one here takes a third of the time that a map and a list of
// prefixes do. Its hash is weak, but only picks places: a name that finds none is worked out anew.
type memo[V rule | bool] struct {
	cells [256]atomic.Pointer[memoCell[V]]
}

type memoCell[V rule | bool] struct {
	name  string
	value V
}

const (
	memoProbes  = 4
	maxMemoName = 64
)

// get returns find(name).
func (m *memo[V]) get(name string, find func(string) V) V {
	n := len(name)
	if n < 2 || n > maxMemoName {
		return find(name)
	}
	first := uint8((uint32(n) ^ uint32(name[0])<<6 ^ uint32(name[n/2])<<12 ^ uint32(name[n-2])<<18 ^ uint32(name[n-1])<<24) * 0x9e3779b1 >> 24)
	var probe uint8
	for ; probe < memoProbes; probe++ {
		cell := m.cells[first+probe].Load()
		if cell == nil {
			break
		}
		if cell.name == name {
			return cell.value
		}
	}
	value := find(name)
	// A full place is rarely given up, so that a flood of new names costs few allocations.
	if probe == memoProbes {
		probe = rand.N[uint8](16 * memoProbes)
	}
	if probe < memoProbes {
		m.cells[first+probe].Store(&memoCell[V]{strings.Clone(name), value})
	}
	return value
}
