package flight

import (
	"sync"
	"time"
)

// Paces remembers how long each kind of work last took, so that work which is always
// slow is not taken for stalled. The zero value is ready. The kinds must be few.
type Paces[K comparable] struct{ slow sync.Map }

// Stall returns how long work of the given kind may take before it counts as stalled.
func (p *Paces[K]) Stall(kind K, least time.Duration) time.Duration {
	if took, ok := p.slow.Load(kind); ok {
		return max(least, 2*took.(time.Duration))
	}
	return least
}

// Record notes that work of the given kind has succeeded, after the time that it took.
func (p *Paces[K]) Record(kind K, took, least time.Duration) {
	if 2*took > least {
		p.slow.Store(kind, took)
	} else {
		p.slow.Delete(kind)
	}
}
