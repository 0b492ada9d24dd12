// Package keylock runs work for one key at a time, and can leave out work that
// would repeat the key's last.
//
// The order is: lock, compare, clear, work, and set only after success while
// still holding the lock. A holder that dies thus leaves no fingerprint, and one
// that has lost its lock clears whatever it finds. Either way the next piece of
// work runs.
package keylock

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/doorstep/doorstep/internal/fleet"
)

var (
	// ErrLocked means that another holder kept the lock for the whole wait.
	ErrLocked = errors.New("doorstep: the resource is locked")
	// ErrLockLost is the cause of the work's cancellation when its lock is gone.
	ErrLockLost = errors.New("doorstep: the lock was lost")
)

// A Job describes one piece of work.
type Job struct {
	Key string
	// Wait is how long to wait for the lock, and TTL how long it outlives a dead holder.
	Wait, TTL time.Duration
	// Fingerprint, unless empty, says what the work would write. It is kept for Keep.
	Fingerprint string
	Keep        time.Duration
	// Alone lets the work run under this node's lock only, if the fleet cannot be reached.
	Alone bool
}

// A Guard holds one node's locks, and its fingerprints if it is in no fleet.
type Guard struct {
	fleet        fleet.Conn // may be nil
	fingerprints *otter.Cache[string, kept]

	mu     sync.Mutex // guards queues, and their members and forgotten
	queues map[string]*queue
}

type kept struct {
	fingerprint string
	until       time.Time
}

// A queue orders this node's work for one key, so that only its head asks the fleet.
type queue struct {
	turn      chan struct{} // full while someone is at the head
	members   int
	forgotten bool // Forget was called during the head's work

	streak time.Time // since when this node has had the lock back to back; the head's

	held    atomic.Bool  // the lock is known to be held, by the head or on another node
	outages atomic.Int64 // how often the head could not reach the fleet
}

// New returns a Guard. conn may be nil.
func New(conn fleet.Conn, maxFingerprints int) *Guard {
	return &Guard{
		fleet:        conn,
		fingerprints: otter.Must(&otter.Options[string, kept]{MaximumSize: maxFingerprints}),
		queues:       map[string]*queue{},
	}
}

// Do runs work under the job's lock, unless its fingerprint is the key's last.
// work reports whether it succeeded.
func (g *Guard) Do(ctx context.Context, job Job, work func(context.Context) bool) (ran bool, _ error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	deadline := time.Now().Add(job.Wait)
	q := g.join(job.Key)
	defer g.leave(job.Key, q)
	outages := q.outages.Load()
	if err := q.reachHead(ctx, job.Wait); err != nil {
		return false, err
	}
	defer func() {
		q.held.Store(false)
		<-q.turn
	}()
	if g.fleet == nil {
		q.held.Store(true)
		return g.doInMemory(ctx, job, q, work), nil
	}

	// Whoever waited through the head's time-out does not wait through another.
	err := fleet.ErrUnavailable
	if q.outages.Load() == outages {
		if ran, err = g.doInFleet(ctx, job, q, deadline, work); errors.Is(err, fleet.ErrUnavailable) {
			q.outages.Add(1)
		}
	} else {
		fleet.BudgetOf(ctx).MarkRedisFailed()
	}
	if job.Alone && errors.Is(err, fleet.ErrUnavailable) {
		q.held.Store(true)
		defer func() { _ = g.fleet.Forget(ctx, job.Key) }() // which keeps trying
		work(ctx)
		return true, nil
	}
	return ran, err
}

func (g *Guard) join(key string) *queue {
	g.mu.Lock()
	defer g.mu.Unlock()
	q := g.queues[key]
	if q == nil {
		q = &queue{turn: make(chan struct{}, 1)}
		g.queues[key] = q
	}
	q.members++
	return q
}

func (g *Guard) leave(key string, q *queue) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if q.members--; q.members == 0 {
		delete(g.queues, key)
	}
}

func (q *queue) reachHead(ctx context.Context, wait time.Duration) error {
	select {
	case q.turn <- struct{}{}:
		return nil
	default:
	}
	for ; ; wait = pollInterval {
		select {
		case q.turn <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
		// Until the fleet has answered the head, nobody is known to hold the lock.
		if q.held.Load() {
			return ErrLocked
		}
	}
}

func (g *Guard) doInMemory(ctx context.Context, job Job, q *queue, work func(context.Context) bool) (ran bool) {
	g.mu.Lock()
	last, ok := g.fingerprints.GetIfPresent(job.Key)
	unchanged := ok && last.fingerprint == job.Fingerprint && time.Until(last.until) > 0
	if q.forgotten = false; ok && !unchanged {
		g.fingerprints.Invalidate(job.Key)
	}
	g.mu.Unlock()
	if unchanged {
		return false
	}
	if work(ctx) && job.Fingerprint != "" {
		g.mu.Lock()
		defer g.mu.Unlock()
		if !q.forgotten {
			g.fingerprints.Set(job.Key, kept{job.Fingerprint, time.Now().Add(job.Keep)})
		}
	}
	return true
}

// Forget clears the key's fingerprint, and keeps work in progress from setting one.
func (g *Guard) Forget(ctx context.Context, key string) error {
	if g.fleet != nil {
		return g.fleet.Forget(ctx, key)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if q := g.queues[key]; q != nil {
		q.forgotten = true
	}
	g.fingerprints.Invalidate(key)
	return nil
}
