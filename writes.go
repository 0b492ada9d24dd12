package doorstep

import (
	"net/http"

	"github.com/doorstep/doorstep/middleware"
)

// Unchanged says which writes are repeats. It needs a Name for what is written,
// the resource's Key (or KeyFunc), and the Fields that matter (or FieldsFunc).
// See [middleware.Unchanged].
type Unchanged = middleware.Unchanged

// A Skipper leaves out writes that would change nothing. It has the methods
// Handler, Do for use without HTTP, and Forget. See [middleware.Skipper].
type Skipper = middleware.Skipper

// A Lock has the Key that names a request's resource, the Wait before a 409, and
// the TTL after which a dead holder's lock is free. See [middleware.Lock].
type Lock = middleware.Lock

// A Locker lets one request at a time run for each key. It has the methods
// Handler, and Do for use without HTTP. See [middleware.Locker].
type Locker = middleware.Locker

// A Quota allows each client, as Key names it, so many Requests in any Window. Its
// Name tells it from others in a fleet. See [middleware.Quota].
type Quota = middleware.Quota

// Errors for [errors.Is].
var (
	// ErrLocked means that another holder kept the lock for the whole wait, or that too many were waiting for it.
	ErrLocked = middleware.ErrLocked
	// ErrLockLost is the [context.Cause] of a holder's cancellation when its lock is gone.
	ErrLockLost = middleware.ErrLockLost
	// ErrUnavailable means that Redis did not answer.
	ErrUnavailable = middleware.ErrUnavailable
	// ErrBadEvent means that a body given to a Skipper is too large or has no readable key.
	ErrBadEvent = middleware.ErrBadEvent
)

// SkipUnchanged returns a Skipper, whose Handler goes outside the chain. It panics on a bad setting.
//
//	unchanged := door.SkipUnchanged(doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state"}})
//	r.With(unchanged.Handler, origin.Handler).Post("/telemetry", save)
func (d *Door) SkipUnchanged(unchanged Unchanged) *Skipper {
	return middleware.NewSkipper(d.node, unchanged)
}

// Lock returns a Locker, whose Handler goes outside the chain. It panics on a bad
// setting. The lock serialises; atomicity still comes from the database's transaction.
//
//	lock := door.Lock(doorstep.Lock{Key: func(r *http.Request) string { return "card:" + r.PathValue("id") }})
//	r.With(lock.Handler, origin.Handler).Post("/cards/{id}/redeem", redeem)
func (d *Door) Lock(lock Lock) *Locker { return middleware.NewLocker(d.node, lock) }

// Quota returns middleware that answers 429 to a client past its quota. It goes
// outside the chain, so that cache hits count. Each call makes a quota of its own,
// unless it repeats a Name. It panics on a bad setting.
//
//	r.With(door.Quota(doorstep.Quota{Name: "deal", Requests: 20, Window: time.Minute}), catalog.Handler).Get("/deal", deal)
func (d *Door) Quota(quota Quota) func(http.Handler) http.Handler {
	return middleware.Enforce(d.node, quota)
}

// ByPeer is a Quota's Key for the address that a connection comes from, with IPv6
// counted by /64. Behind a load balancer that is the balancer's.
func ByPeer(r *http.Request) string { return middleware.ByPeer(r) }

// ByHeader returns a Quota's Key for a request header. Use one that was verified
// further out: a client that may invent values has no quota. Behind a load
// balancer, use the header in which that gives the client's address.
func ByHeader(name string) func(*http.Request) string { return middleware.ByHeader(name) }

// ByForwardedFor returns a Quota's Key for the client's address in X-Forwarded-For, behind
// proxies that append public addresses of their own, as Google Cloud's load balancer and
// Fly's do. proxies is how many such addresses follow the client's.
func ByForwardedFor(proxies int) func(*http.Request) string {
	return middleware.ByForwardedFor(proxies)
}
