package keylock

import (
	"errors"
	"io"
	"sync/atomic"
)

// ErrNoRoom means that a node holds as many bytes of bodies as it may.
var ErrNoRoom = errors.New("doorstep: too many large bodies are held")

// A Body is a request's body from its first byte until its job begins. A job's
// key is often in the body, so it is held before it can be counted as waiting.
//
// Beyond the first smallJob bytes of each, a node's Bodies hold no more than may
// wait. Bytes count as they arrive, so announcing a length reserves nothing.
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
