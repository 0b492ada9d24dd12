// Package keylock runs work for one key at a time, and can leave out work that
// would repeat the key's last.
//
// The order is: lock, compare, clear, work, and set only after success while
// still holding the lock. So a holder that dies leaves no fingerprint, and one that
// has lost its lock clears the key's fingerprint. Either way the next job runs.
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
	// Write, unless zero, names the URL at which another writer's write voids the fingerprint.
	Write fleet.Write
	// Size is how many bytes the job holds while it waits.
	Size int
	// Alone lets the work run under this node's lock only, if the fleet cannot be reached.
	Alone bool
}

// A Guard holds one node's locks, and its fingerprints if it is in no fleet.
type Guard struct {
	fleet     fleet.Conn // may be nil
	watching  atomic.Bool
	bodyBytes atomic.Int64

	mu           sync.Mutex // guards the fields below
	queues       map[string]*queue
	waiting      load
	fingerprints table[kept]
	urls         table[versions]
	lastVersion  uint64
}

// A queue orders this node's work for one key, so that only its head asks the fleet.
type queue struct {
	turn chan struct{} // full while someone is at the head

	// The Guard's mutex guards these.
	members   int
	waiting   load
	forgotten bool // Forget was called during the head's work

	streak time.Time // since when this node has had the lock without a pause; only the head uses it

	held    atomic.Bool  // the lock is known to be held, by the head or on another node
	outages atomic.Int64 // how often the head could not reach the fleet
}

// A member is one job in its key's queue.
type member struct {
	Job
	guard    *Guard
	queue    *queue
	deadline time.Time
	waiting  bool
}

// New returns a Guard. conn may be nil.
//
//go:noinline
func New(conn fleet.Conn, maxFingerprints int) *Guard {
	return &Guard{
		fleet:        conn,
		fingerprints: otter.Must(&otter.Options[string, kept]{MaximumSize: maxFingerprints}),
		urls:         otter.Must(&otter.Options[string, versions]{MaximumSize: maxFingerprints}),
		queues:       map[string]*queue{},
	}
}

// Do runs work under the job's lock, unless its fingerprint is the key's last.
// work reports whether it succeeded.
func (g *Guard) Do(ctx context.Context, job Job, work func(context.Context) bool) (ran bool, _ error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	m := g.join(job)
	defer m.leave()
	q := m.queue
	outages := q.outages.Load()
	if err := m.reachHead(ctx); err != nil {
		return false, err
	}
	defer func() {
		q.held.Store(false)
		<-q.turn
	}()
	if g.fleet == nil {
		return m.doInMemory(ctx, work), nil
	}

	// If an earlier head timed out on Redis while this job waited, fail without a second time-out.
	err := fleet.ErrUnavailable
	if q.outages.Load() == outages {
		if ran, err = m.doInFleet(ctx, work); errors.Is(err, fleet.ErrUnavailable) {
			q.outages.Add(1)
		}
	} else {
		fleet.BudgetOf(ctx).MarkRedisFailed()
	}
	if job.Alone && errors.Is(err, fleet.ErrUnavailable) {
		defer func() { _ = g.fleet.Forget(ctx, job.Key) }() // which keeps trying
		m.run(ctx, work)
		return true, nil
	}
	return ran, err
}

func (g *Guard) join(job Job) *member {
	g.mu.Lock()
	defer g.mu.Unlock()
	q := g.queues[job.Key]
	if q == nil {
		q = &queue{turn: make(chan struct{}, 1)}
		g.queues[job.Key] = q
	}
	q.members++
	return &member{Job: job, guard: g, queue: q, deadline: time.Now().Add(job.Wait)}
}

func (m *member) leave() {
	m.stopWaiting()
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	if m.queue.members--; m.queue.members == 0 {
		delete(m.guard.queues, m.Key)
	}
}

func (m *member) reachHead(ctx context.Context) error {
	select {
	case m.queue.turn <- struct{}{}:
		return nil
	default:
	}
	if err := m.startWaiting(); err != nil {
		return err
	}
	for wait := m.Wait; ; wait = pollInterval {
		select {
		case m.queue.turn <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
		// ErrLocked promises that the lock was held. While the head still waits for Redis, that is unknown.
		if m.queue.held.Load() {
			return ErrLocked
		}
	}
}

// run does the work of a member that has the lock.
func (m *member) run(ctx context.Context, work func(context.Context) bool) bool {
	m.stopWaiting()
	m.queue.held.Store(true)
	return work(ctx)
}
