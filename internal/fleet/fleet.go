// Package fleet is the contract between a node and the store that joins it to
// others. It is internal so that the contract can change, and so that the
// layers need not import a Redis client.
package fleet

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"reflect"
	"time"

	"github.com/doorstep/doorstep/bucket"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// ErrUnavailable is wrapped by every error that means the shared store did not answer.
var ErrUnavailable = errors.New("doorstep: the shared store is unavailable")

// ErrNoClient means that a [Store] was not made as its package says.
var ErrNoClient = errors.New("doorstep: Config.Shared has no Redis client; make it with redisstore.New(client, namespace)")

// A Store can connect nodes. A type becomes one by embedding a [Connector], which
// keeps this package's types out of its exported methods.
type Store interface{ connector() *Connector }

// A Connector joins a node to a fleet.
type Connector func(Host) (Conn, error)

func (c *Connector) connector() *Connector { return c }

// Connect joins a node to the store's fleet.
func Connect(s Store, host Host) (Conn, error) {
	if reflect.ValueOf(s).IsZero() || *s.connector() == nil {
		return nil, ErrNoClient
	}
	return (*s.connector())(host)
}

// A Host is what a [Conn] needs of its node.
type Host struct {
	Logger *slog.Logger
	// Log is the node's own.
	Log *invalidation.Log
	// InUse yields the node's fresh entries in use, the most read first, each with its
	// keys. They reflect every invalidation that Log had at the call.
	InUse func() iter.Seq2[[]string, *entry.Response]
}

// A Conn is one node's link to the fleet. No method waits for the store longer
// than its time-out, and all are safe for concurrent use.
type Conn interface {
	// Invalidate returns once the Host's log has the events, and nearby nodes have had
	// time to hear of them. After an error the Host's log has them too, and the Conn keeps
	// trying to deliver them. It ignores ctx's cancellation, and does not keep the slice.
	Invalidate(ctx context.Context, events []invalidation.Event) error
	// Flush returns nil once the fleet has all the invalidations and releases from
	// before the call. It keeps trying until ctx ends.
	Flush(ctx context.Context) error
	// Lost reports whether the node hears no invalidations, and since when. That is
	// the zero time if it never has.
	Lost() (since time.Time, lost bool)

	// GetOrLease looks for an entry and, failing that, for the right to make it.
	GetOrLease(ctx context.Context, s Search) (Answer, Lease)
	// WriteOnly is for a run that takes no lease, but may store its entry.
	WriteOnly(key string) Lease

	// Take answers [bucket.Tokens.TakeShared].
	Take(ctx context.Context, key string, interval time.Duration, burst int) (bucket.Decision, error)
	// Count answers [bucket.Windows.TakeShared].
	Count(ctx context.Context, q Quota) (bucket.Decision, error)

	// Acquire tries once for a lock. Granting it clears the key's fingerprint.
	Acquire(ctx context.Context, claim Claim) (Grant, error)
	// Renew prolongs a lock, if it is still the claim's.
	Renew(claim Claim) (held bool, _ error)
	// Release frees a lock. With the grant's receipt it also sets the fingerprint,
	// unless the lock was lost meanwhile. After a failure it keeps trying.
	Release(ctx context.Context, claim Claim, receipt string)
	// Forget clears a fingerprint, and keeps the lock's holder from setting one.
	// After an error it keeps trying.
	Forget(ctx context.Context, key string) error

	// WatchWrites tells the fleet that fingerprints will depend on writes to their URLs, for so long.
	WatchWrites(keep time.Duration)
	// WatchesWrites reports whether any node had called WatchWrites by the latest Invalidate.
	WatchesWrites() bool
	// Written records a write, even if ctx has ended. After a failure it keeps trying.
	Written(ctx context.Context, w Write)

	// BreakerOpen reports whether calls are failing without being tried.
	BreakerOpen() bool
	// Unshared counts, by reason, the look-ups and entries that did not get through to the store.
	Unshared() map[string]uint64
	// Close ends the Conn's goroutines. It tries for a bounded time to deliver what
	// the fleet has not heard, and returns an error if it could not.
	Close() error
}

// A Claim is one request for a lock.
type Claim struct {
	Key, Token string
	TTL        time.Duration
	// Fingerprint may be empty. If it is set, it is kept for Keep.
	Fingerprint string
	Keep        time.Duration
	// Write, unless zero, binds the fingerprint to a URL's version.
	Write Write
}

// A Grant answers a [Claim]. Unless Busy or Unchanged, the lock is the claimant's.
type Grant struct {
	Busy, Unchanged bool
	// Receipt, unless empty, lets [Conn.Release] set the claim's fingerprint.
	Receipt string
}

// A Search describes one call of [Conn.GetOrLease].
type Search struct {
	Key string
	// Accept is offered each valid entry with a seq from the Host's log, and
	// reports whether that ends the search.
	Accept func(res entry.Response, seq uint64) bool
	// Hold is how long to keep a lease at most. With zero, GetOrLease only reads.
	Hold time.Duration
	// Extra reports that the key's first run has stalled, and this is a second.
	Extra bool
	// MaxWait, unless zero, bounds the wait for another node's run.
	MaxWait time.Duration
}

// An Answer is how a search ended.
type Answer uint8

const (
	// Run means that this node should run the handler.
	Run Answer = iota
	// Accepted means that Accept took an entry.
	Accepted
	// HitForPass means that another node's response could not be shared, so
	// nobody should wait for this node's either.
	HitForPass
)

// A Lease lets one run store its entry, and may keep other nodes waiting for it.
// Only the first call of a method counts, and neither waits for the store.
type Lease interface {
	// Publish stores res under the lease's key and under also, and ends the lease.
	Publish(res *entry.Response, also ...string)
	// End ends the lease without an entry.
	End(Ending)
}

// An Ending tells other nodes what to do after a run that stored nothing.
type Ending uint8

const (
	// Failed lets the next node try.
	Failed Ending = iota
	// Unstored lets each node run once for its own followers.
	Unstored
	// Unshareable lets every request run.
	Unshareable
)
