package redisstore

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
)

const (
	// leaseLifetime is the longest that a dead holder delays the others.
	leaseLifetime = 2 * time.Second
	leaseRenewal  = leaseLifetime / 4

	// These take the place of a lease for a while after a run that stored nothing.
	markUnstored    = "unstored"
	markUnshareable = "unshareable"
)

var (
	publishScript    = load("settle").repeatable().as(classEntry)
	settleScript     = load("settle").repeatable().as(classLease)
	renewLeaseScript = load("renew").repeatable().as(classLease)
)

// A lease is one run's link to Redis, whether or not it holds the key's lease there.
type lease struct {
	conn  *conn
	key   string
	stamp stamp
	token string // "" unless it was granted

	route   string
	cold    bool // neither this node nor Redis had an entry
	forgone bool // the lease was not asked for, since the route is refusing

	over  atomic.Bool
	ended chan struct{} // made by hold
}

func (c *conn) newLease(key string) *lease { return &lease{conn: c, key: key, stamp: c.log.stamp()} }

func (c *conn) WriteOnly(key string) fleet.Lease { return c.newLease(key) }

// hold renews a granted lease until the run ends, or counts as stalled.
func (l *lease) hold(token string, stall time.Duration) {
	c := l.conn
	l.token, l.ended = token, make(chan struct{})
	stalled := time.After(stall)
	c.spawn(func() {
		for {
			select {
			case <-l.ended:
				return
			case <-c.life.Done():
				return
			case <-stalled:
				l.leave("", 0)
				return
			case <-time.After(leaseRenewal):
				// A lost lease costs the fleet one more run, and nothing else.
				_, _ = c.call(context.Background(), renewLeaseScript, c.entryKeys(l.key)[1:], token, millis(leaseLifetime))
			}
		}
	})
}

// end reports whether this call ended the lease, and Redis can be told.
func (l *lease) end(refused bool) bool {
	if l.over.Swap(true) {
		return false
	}
	if l.cold {
		l.conn.floods.record(l.route, refused)
	}
	if l.cold && l.forgone && !refused {
		l.conn.unshared.add(errShedding)
	}
	if l.ended != nil {
		close(l.ended)
	}
	return !l.conn.BreakerOpen()
}

func (l *lease) Publish(res *entry.Response, also ...string) {
	if !l.end(false) || l.stamp.epoch == 0 {
		return
	}
	c := l.conn
	c.spawn(func() {
		data, keys := encode(res, l.stamp), append([]string{l.key}, also...)
		// The variant's key is the last, and goes first. Whoever learns the Vary from the bare key then finds it.
		slices.Reverse(keys)
		for i, key := range keys {
			if slices.Contains(keys[:i], key) {
				continue
			}
			if err := c.publish(key, l.token, res, data); err != nil {
				c.unshared.add(err)
				l.leave(markUnstored, time.Second) // or other nodes would wait for the lease to expire
				return
			}
		}
	})
}

// publish stores data, the encoding of res, and frees the lease that has the token.
func (c *conn) publish(key, token string, res *entry.Response, data string) error {
	lifetime := millis(res.EvictAfter - time.Since(res.GeneratedAt))
	return c.deliver(newCall(context.Background(), publishScript, c.entryKeys(key), token, data, "", lifetime))
}

func (l *lease) End(how fleet.Ending) {
	if !l.end(how == fleet.Refused) || l.token == "" {
		return
	}
	marker := [...]string{fleet.Failed: "", fleet.Refused: "", fleet.Unstored: markUnstored, fleet.Unshareable: markUnshareable}[how]
	l.conn.spawn(func() { l.leave(marker, httpcache.HitForPassPeriod) })
}

// leave frees the lease, or puts a marker in its place. If that fails, the lease expires.
func (l *lease) leave(marker string, lifetime time.Duration) {
	if c := l.conn; l.token != "" {
		_ = c.deliver(newCall(context.Background(), settleScript, c.entryKeys(l.key), l.token, "", marker, millis(lifetime)))
	}
}
