package entry

import "sync/atomic"

// smallBody is about what a connection costs anyway, so bodies up to that size are not counted.
const smallBody = 32 << 10

// A BodyBudget bounds the bodies that are held for clients, outside the cache's own
// limit: those being recorded or uploaded, and entries on their way out. A client
// that stops reading keeps an entry alive after the cache has evicted it.
//
// An entry is never denied to a client. Past the limit, no more large bodies are
// recorded, so no more can become entries.
type BodyBudget struct {
	Limit int64
	used  atomic.Int64
}

// A Hold is one request's share of a BodyBudget. It must be released.
type Hold struct {
	Budget *BodyBudget
	size   int64
}

// Cover reports whether the request may hold size bytes in all. It always may if no other holds any.
func (h *Hold) Cover(size int) bool {
	more := int64(size) - h.size
	if size <= smallBody || more <= 0 {
		return true
	}
	if used := h.Budget.used.Add(more); used > h.Budget.Limit && used > int64(size) {
		h.Budget.used.Add(-more)
		return false
	}
	h.size += more
	return true
}

// Release gives back all that was covered.
func (h *Hold) Release() {
	if h.size > 0 {
		h.Budget.used.Add(-h.size)
		h.size = 0
	}
}

// pin counts e, once however many clients are reading it, until each has called unpin.
func (b *BodyBudget) pin(e *Entry) {
	if len(e.Body) > smallBody && e.readers.Add(1) == 1 {
		b.used.Add(int64(cap(e.Body)))
	}
}

func (b *BodyBudget) unpin(e *Entry) {
	if len(e.Body) > smallBody && e.readers.Add(-1) == 0 {
		b.used.Add(-int64(cap(e.Body)))
	}
}
