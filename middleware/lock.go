package middleware

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/keylock"
)

var (
	// ErrLocked means that another holder kept the lock for the whole wait, or that too many were waiting for it.
	ErrLocked = keylock.ErrLocked
	// ErrLockLost is the [context.Cause] of a holder's cancellation when its lock is gone.
	ErrLockLost = keylock.ErrLockLost
	// ErrUnavailable is wrapped by every error that means Redis did not answer.
	ErrUnavailable = fleet.ErrUnavailable
)

// A Lock describes a [Locker]. A zero field means its default.
type Lock struct {
	// Key names the resource that a request is about, such as "card:7". All the
	// Lockers of a node, or of a fleet, share one set of names. A request for
	// which it returns "" gets 400. [Locker.Do] does not need it.
	Key func(*http.Request) string
	// Wait is how long a request waits for its turn before it gets 409. The
	// default is 2 s. With [Off] it does not wait.
	Wait time.Duration
	// TTL is how long a lock in Redis outlives a holder that has died. A living
	// one renews it. The default is 10 s.
	TTL time.Duration
}

// A Locker lets one request at a time run for each key.
//
// It only serialises. A holder can lose its lock while its write is on
// the way, so atomicity must still come from the database's transaction.
type Locker struct {
	node *Node
	lock Lock
}

// NewLocker returns a Locker.
func NewLocker(node *Node, lock Lock) *Locker {
	must(require(node != nil, "NewLocker needs a Node; get one from NewNode"),
		orOff("Lock.Wait", &lock.Wait, 2*time.Second), checkLockTTL("Lock.TTL", &lock.TTL))
	return &Locker{node: node, lock: lock}
}

func checkLockTTL(field string, ttl *time.Duration) error {
	err := orDefault(field, ttl, 10*time.Second)
	return errors.Join(err, require(*ttl >= 100*time.Millisecond, field+" is too short to renew; give 100ms or more"))
}

func (l *Locker) job(key string) keylock.Job {
	return keylock.Job{Key: "lock " + bounded(key), Wait: l.lock.Wait, TTL: l.lock.TTL}
}

// Handler runs next under the lock for each request's key. It answers 409 if the
// lock stays held, and 503 if Redis cannot say or too many are waiting. If the lock
// is lost, the request's context is cancelled.
func (l *Locker) Handler(next http.Handler) http.Handler {
	must(require(l.lock.Key != nil, "Lock.Key is nil; give a function that names a request's resource"))
	return newLayer(l.node, next, func(x exchange) {
		if key := l.lock.Key(x.r); key != "" {
			x.guard("lock", l.job(key), x.r, x.call)
		} else {
			x.refuse(Refusal{Status: http.StatusBadRequest, Layer: "lock", Detail: "The request names no resource to lock."})
		}
	})
}

// Do runs work under the key's lock, and returns its error. If work did not run,
// the error is [ErrLocked], [ErrUnavailable] or the context's. The lock is not re-entrant.
func (l *Locker) Do(ctx context.Context, key string, work func(context.Context) error) error {
	if key == "" {
		return errors.New("doorstep: the key to lock is empty")
	}
	_, err := l.node.guarded(ctx, l.job(key), work)
	return err
}

// guarded runs a job under its lock, for the Do methods.
func (n *Node) guarded(ctx context.Context, job keylock.Job, work func(context.Context) error) (ran bool, _ error) {
	var failure error
	ran, err := n.guard.Do(ctx, job, func(ctx context.Context) bool {
		if failure = work(ctx); failure != nil && errors.Is(context.Cause(ctx), ErrLockLost) {
			failure = errors.Join(failure, ErrLockLost)
		}
		return failure == nil && ctx.Err() == nil
	})
	return ran, errors.Join(err, failure)
}

// guard runs call(w, r) under the job's lock, or refuses the request. It reports whether the job was skipped as unchanged.
func (x exchange) guard(layer string, job keylock.Job, r *http.Request, call http.HandlerFunc) (skipped bool) {
	ran, err := x.node.guard.Do(r.Context(), job, func(ctx context.Context) bool {
		t := &intercept.Writer{Client: x.w}
		call(t, r.WithContext(ctx))
		if t.Status == 0 && errors.Is(context.Cause(ctx), ErrLockLost) { // net/http would send a 200
			x.sendRefusal(overloaded(layer, "The lock was lost while the request ran."))
		}
		// No status is not a success: some routers write a handler's error only after this layer returns.
		return t.Status/100 == 2 && t.Second == 0 && ctx.Err() == nil
	})
	switch {
	case errors.Is(err, keylock.ErrCrowded):
		x.refuse(overloaded(layer, "The resource is locked, and too many requests are waiting already."))
	case errors.Is(err, ErrLocked):
		x.refuse(Refusal{Status: http.StatusConflict, Layer: layer, RetryAfter: time.Second,
			Detail: "Another request for this resource is in progress."})
	case errors.Is(err, ErrUnavailable):
		x.refuse(overloaded(layer, "The resource cannot be locked at the moment."))
	case err != nil:
		x.refuse(overloaded(layer, "The request ended while it waited for its turn."))
	}
	return err == nil && !ran
}
