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

	limit  int
	memory *Memory

	mu       sync.Mutex // guards attempts, and orders Begin against Close
	attempts map[*entry.Entry]attempt
}

type attempt struct {
	began   time.Time
	done    chan struct{}
	overdue bool // it is part of an outage's share
}

const (
	// overdueWait is how long requests wait for an overdue entry's refresh, counted from its start.
	overdueWait = 2 * time.Second
	// overdueSlack is how overdue an entry may be and still be served during its refresh.
	// It spares the readers of a hot key the wait.
	overdueSlack = time.Second
)

// NewRefresher returns a Refresher of at most limit attempts at once. It must be closed.
func NewRefresher(memory *Memory, limit int) *Refresher {
	r := &Refresher{limit: limit, memory: memory, attempts: map[*entry.Entry]attempt{}}
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// Begin reports whether an attempt to replace the entry may be made now. If so, End must follow.
func (r *Refresher) Begin(found Found) bool {
	e, overdue := found.Entry, found.Overdue > 0
	age := time.Since(e.GeneratedAt)
	if !e.Backoff.Due(age) { // most stale hits end here, without the lock
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.attempts) >= r.limit || r.life.Err() != nil || !e.Backoff.Due(age) || overdue && !r.memory.outage.beginLocked(found.slot.hash) {
		return false
	}
	e.Backoff.Begin()
	r.attempts[e] = attempt{time.Now(), make(chan struct{}), overdue}
	r.tasks.Add(1)
	return true
}

// Await waits a bounded time for the attempt to replace an overdue entry, if there is
// one. The request that began it waits, and others do only if the entry is long overdue.
// It reports whether the entry may have been replaced.
func (r *Refresher) Await(ctx context.Context, found Found, began bool) bool {
	if found.Overdue == 0 || !began && found.Overdue <= overdueSlack {
		return false
	}
	r.mu.Lock()
	a, ok := r.attempts[found.Entry]
	r.mu.Unlock()
	if !ok {
		return true
	}
	select {
	case <-a.done:
		return true
	case <-ctx.Done():
	case <-time.After(overdueWait - time.Since(a.began)):
	}
	return false
}

// Life returns a context that ends on Close.
func (r *Refresher) Life() context.Context { return r.life }

// Bound returns a context for an attempt, which ends after timeout or on Close.
func (r *Refresher) Bound(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(r.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// End ends the attempt to replace e.
func (r *Refresher) End(e *entry.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.Backoff.End(time.Since(e.GeneratedAt))
	a := r.attempts[e]
	delete(r.attempts, e)
	if a.overdue {
		r.memory.outage.running--
	}
	close(a.done)
	r.tasks.Done()
}

// Close cancels the attempts in progress, and waits for them.
func (r *Refresher) Close() {
	r.mu.Lock()
	r.end()
	r.mu.Unlock()
	r.tasks.Wait()
}
