package middleware

import (
	"fmt"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
)

// Ceiling returns middleware that lets at most limit requests run at once, over
// all handlers that it wraps. Others get 503 at once, without a queue. An event
// stream or a hijacked connection gives its slot back. node may be nil.
func Ceiling(node *Node, limit int) func(http.Handler) http.Handler {
	must(require(limit > 0, fmt.Sprintf("Ceiling is %d; give the most requests that may run at once, 1 or more", limit)))
	used := new(atomic.Int64)
	if node != nil {
		used = &node.ceilingUsed
		node.ceilingSize.Add(int64(limit))
	}
	slots := semaphore.NewWeighted(int64(limit))
	return wrapper(node, func(x exchange) {
		if !slots.TryAcquire(1) {
			x.refuse(overloaded("ceiling", "Too many requests are in progress (Ceiling)."))
			return
		}
		used.Add(1)
		s := &slot{used: used, slots: slots}
		defer s.release()
		s.writer = intercept.Writer{Client: x.w, BeforeSend: s.beforeSend}
		x.call(&s.writer, x.r)
	})
}

// A slot is one request's place under a ceiling.
type slot struct {
	writer   intercept.Writer
	used     *atomic.Int64
	slots    *semaphore.Weighted
	released atomic.Bool
}

func (s *slot) beforeSend(t *intercept.Writer) {
	if httpcache.IsStream(t.Status, t.Header()) {
		s.release()
	}
}

func (s *slot) release() {
	if !s.released.Swap(true) {
		s.used.Add(-1)
		s.slots.Release(1)
	}
}
