package middleware

import (
	"fmt"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// Ceiling returns middleware that lets at most limit requests run at once, over
// all handlers that it wraps. Others get 503 at once, without a queue. An event
// stream or a hijacked connection gives its slot back. node may be nil.
func Ceiling(node *Node, limit int) func(http.Handler) http.Handler {
	node = node.orAlone()
	must(require(limit > 0, fmt.Sprintf("Ceiling is %d; give the most requests that may run at once, 1 or more", limit)))
	used := &node.ceilingUsed
	if node.dry {
		used = new(atomic.Int64)
	} else {
		node.ceilingSize.Add(int64(limit))
	}
	slots := semaphore.NewWeighted(int64(limit))
	return wrapper(node, func(x exchange) {
		if x.spared() {
			x.pass()
			return
		}
		if !slots.TryAcquire(1) {
			x.shed(overloaded("ceiling", "Too many requests are in progress (Ceiling)."))
			return
		}
		used.Add(1)
		s := &slot{used: used, slots: slots}
		defer s.release()
		s.tap = tap{client: x.w, watcher: s}
		x.call(&s.tap, x.r)
	})
}

// A slot is one request's place under a ceiling.
type slot struct {
	tap      tap
	used     *atomic.Int64
	slots    *semaphore.Weighted
	released atomic.Bool
}

func (s *slot) leaving(t *tap) {
	if httpcache.IsStream(t.status, t.Header()) {
		s.release()
	}
}

func (s *slot) release() {
	if !s.released.Swap(true) {
		s.used.Add(-1)
		s.slots.Release(1)
	}
}
