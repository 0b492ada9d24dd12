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

	// Entries on their way to Redis count as their body and minPublishCost. Past
	// maxSendingBytes they wait, and past maxQueuedBytes they are dropped.
	minPublishCost  = 4 << 10
	maxSendingBytes = 256 << 10
	maxQueuedBytes  = 64 << 20

	// These take the place of a lease for a while after a run that stored nothing.
	markUnstored    = "unstored"
	markUnshareable = "unshareable"
)

var (
	settleScript = load("settle")
	renewScript  = load("renew")
)

// A lease is one run's link to Redis, whether or not it holds the key's lease there.
type lease struct {
	conn  *conn
	key   string
	stamp stamp
	token string // "" unless it was granted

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
				l.settle(l.key, "", "", 0)
				return
			case <-time.After(leaseRenewal):
				// A lost lease costs the fleet one more run, and nothing else.
				_, _ = c.call(context.Background(), renewScript, c.entryKeys(l.key)[1:], token, millis(leaseLifetime))
			}
		}
	})
}

// end reports whether this call ended the lease, and Redis can be told.
func (l *lease) end() bool {
	if l.over.Swap(true) {
		return false
	}
	if l.ended != nil {
		close(l.ended)
	}
	return !l.conn.BreakerOpen()
}

func (l *lease) Publish(res *entry.Response, also ...string) {
	if !l.end() || l.stamp.epoch == 0 {
		return
	}
	c, size := l.conn, int64(len(res.Body))+minPublishCost
	c.spawn(func() {
		// A flood of large entries would time out the calls that requests wait for.
		defer c.publishing.Add(-size)
		if c.publishing.Add(size) > maxQueuedBytes {
			l.settle(l.key, "", markUnstored, time.Second)
			return
		}
		share := min(size, maxSendingBytes)
		_ = c.sending.Acquire(context.Background(), share) // which cannot fail
		defer c.sending.Release(share)
		data, keys := encode(res, l.stamp), append([]string{l.key}, also...)
		for i, key := range keys {
			if !slices.Contains(keys[:i], key) {
				l.settle(key, data, "", res.EvictAfter-time.Since(res.GeneratedAt))
			}
		}
	})
}

func (l *lease) End(how fleet.Ending) {
	if !l.end() || l.token == "" {
		return
	}
	marker := [...]string{fleet.Failed: "", fleet.Unstored: markUnstored, fleet.Unshareable: markUnshareable}[how]
	l.conn.spawn(func() { l.settle(l.key, "", marker, httpcache.HitForPassPeriod) })
}

// settle ignores failure: the lease expires, and a missing entry is a miss.
func (l *lease) settle(key, data, marker string, lifetime time.Duration) {
	if c := l.conn; !c.BreakerOpen() { // and not call, so that Close lets these finish
		_, _ = c.attempt(context.Background(), settleScript, c.entryKeys(key), l.token, data, marker, millis(lifetime))
	}
}
