package redisstore

import (
	"context"
	"errors"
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
	publishScript    = newScript(classEntry, "settle")
	settleScript     = newScript(classLease, "settle")
	renewLeaseScript = newScript(classLease, "renew")
)

// A lease is one run's link to Redis, whether or not it holds the key's lease there.
type lease struct {
	conn  *conn
	key   string
	stamp stamp
	token string // "" unless it was granted

	over         atomic.Bool
	stopRenewing context.CancelFunc // nil unless it was granted
}

func (c *conn) newLease(key string) *lease { return &lease{conn: c, key: key, stamp: c.log.stamp()} }

func (c *conn) WriteOnly(key string) fleet.Lease { return c.newLease(key) }

// hold renews a granted lease until the run ends, and frees it if the run stalls.
func (l *lease) hold(token string, stall time.Duration) {
	c := l.conn
	ctx, cancel := context.WithTimeout(c.life, stall)
	l.token, l.stopRenewing = token, cancel
	go func() {
		for sleep(ctx, leaseRenewal) {
			// A lost lease costs the fleet one more run, and nothing else.
			_, _ = c.call(ctx, renewLeaseScript, c.entryKeys(l.key)[1:], token, millis(leaseLifetime))
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			l.free("", 0)
		}
	}()
}

// end ends the lease and runs tellRedis in the background, unless the lease has ended already.
func (l *lease) end(tellRedis func()) {
	if l.over.Swap(true) {
		return
	}
	if l.stopRenewing != nil {
		l.stopRenewing()
	}
	if c := l.conn; tellRedis != nil && c.worthTrying(c.life) {
		c.settling.Add(1)
		go func() {
			defer c.settling.Add(-1)
			tellRedis()
		}()
	}
}

func (l *lease) Publish(res *entry.Response, also ...string) {
	if l.stamp.epoch == 0 { // Redis has never answered, so no node could check the entry
		l.end(nil)
		return
	}
	l.end(func() {
		data, keys := encode(res, l.stamp), append([]string{l.key}, also...)
		// Store the variant's key, which is the last, first. A node that learns the Vary from the bare key then finds it.
		slices.Reverse(keys)
		for i, key := range keys {
			if slices.Contains(keys[:i], key) {
				continue
			}
			if err := l.conn.publish(key, l.token, res, data); err != nil {
				l.conn.countUnshared(err)
				l.free(markUnstored, time.Second) // or other nodes would wait for the lease to expire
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
	if l.token == "" {
		l.end(nil)
		return
	}
	mark := [...]string{fleet.Failed: "", fleet.Unstored: markUnstored, fleet.Unshareable: markUnshareable}[how]
	l.end(func() { l.free(mark, httpcache.HitForPassPeriod) })
}

// free frees the lease, or puts a mark in its place. If that fails, the lease expires.
func (l *lease) free(mark string, lifetime time.Duration) {
	if c := l.conn; l.token != "" {
		_ = c.deliver(newCall(context.Background(), settleScript, c.entryKeys(l.key), l.token, "", mark, millis(lifetime)))
	}
}
