package cache

import (
	"context"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/entry"
)

// A Refresher decides when an entry may be refreshed: by one attempt at a time, with
// a pause after each that leaves it in place, and with a bounded number in progress.
type Refresher struct {
	life  context.Context // ends on Close
	end   context.CancelFunc
	tasks sync.WaitGroup

	mu   sync.Mutex // guards room, and orders Begin against Close
	room int
}

// NewRefresher returns a Refresher of at most limit attempts at once. It must be closed.
func NewRefresher(limit int) *Refresher {
	r := &Refresher{room: limit}
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// Begin reports whether an attempt to replace e may be made now. If so, End must follow.
func (r *Refresher) Begin(e *entry.Entry) bool {
	age := time.Since(e.GeneratedAt)
	if !e.Backoff.Due(age) { // most stale hits end here, without the lock
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.room == 0 || r.life.Err() != nil || !e.Backoff.Due(age) {
		return false
	}
	e.Backoff.Begin()
	r.room--
	r.tasks.Add(1)
	return true
}

// Bound returns a context for an attempt, which ends after timeout or on Close.
func (r *Refresher) Bound(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(r.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// End ends the attempt to replace e.
func (r *Refresher) End(e *entry.Entry) {
	e.Backoff.End(time.Since(e.GeneratedAt))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.room++
	r.tasks.Done()
}

// Close cancels the attempts in progress, and waits for them.
func (r *Refresher) Close() {
	r.mu.Lock()
	r.end()
	r.mu.Unlock()
	r.tasks.Wait()
}
