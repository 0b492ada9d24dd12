package keylock

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
)

// ErrCrowded means that a job would have had to wait, and too many do already.
var ErrCrowded = fmt.Errorf("%w, and too many are waiting", ErrLocked)

// smallJob is the Size up to which a job may use the last quarter of a limit on
// bytes. Large bodies then cannot keep ordinary writes from waiting.
const smallJob = 16 << 10

var (
	limitPerKey  = load{jobs: 10_000, bytes: 16 << 20}
	limitPerNode = load{jobs: 50_000, bytes: 64 << 20}
)

// A load is what waiting jobs hold.
type load struct{ jobs, bytes int }

// hasRoom always lets one job wait, since the user's MaxBody may be above the limit.
func (l load) hasRoom(size int, limit load) bool {
	if size > smallJob {
		limit.bytes -= limit.bytes / 4
	}
	return l.jobs == 0 || l.jobs < limit.jobs && l.bytes+size <= limit.bytes
}

func (l *load) add(jobs, size int) {
	l.jobs += jobs
	l.bytes += jobs * size
}

// startWaiting counts the member among those that wait, if there is room. It may be called again.
func (m *member) startWaiting() error {
	if m.waiting {
		return nil
	}
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	if !m.queue.waiting.hasRoom(m.Size, limitPerKey) || !m.guard.waiting.hasRoom(m.Size, limitPerNode) {
		return ErrCrowded
	}
	m.waiting = true
	m.queue.waiting.add(1, m.Size)
	m.guard.waiting.add(1, m.Size)
	return nil
}

// stopWaiting undoes startWaiting, if that was called.
func (m *member) stopWaiting() {
	if !m.waiting {
		return
	}
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	m.waiting = false
	m.queue.waiting.add(-1, m.Size)
	m.guard.waiting.add(-1, m.Size)
}

// ErrNoRoom means that a node holds as many bytes of bodies as it may.
var ErrNoRoom = errors.New("doorstep: too many large bodies are held")

// A Body counts a request's body from its first byte until its job begins. The job's
// key is often in the body, so the limits on waiting jobs would apply too late.
//
// A node's Bodies share one limit, which leaves out the first smallJob bytes of
// each. Bytes count as they arrive, so a Content-Length reserves nothing.
type Body struct {
	source      io.Reader
	total       *atomic.Int64
	limit       int64
	read, taken int64
}

// NewBody returns a Body that reads from source, which gives at most maxSize bytes.
// It must be released.
func (g *Guard) NewBody(source io.Reader, maxSize int) *Body {
	return &Body{source: source, total: &g.bodyBytes, limit: int64(max(limitPerNode.bytes, maxSize))}
}

func (b *Body) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	b.read += int64(n)
	if more := b.read - smallJob - b.taken; more > 0 {
		b.taken += more
		if b.total.Add(more) > b.limit {
			b.Release() // at once, so that the others that are being read can finish
			return n, ErrNoRoom
		}
	}
	return n, err
}

// Release stops counting the body. It may be called again.
func (b *Body) Release() {
	b.total.Add(-b.taken)
	b.taken = 0
}
