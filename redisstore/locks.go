package redisstore

import (
	"context"

	"github.com/doorstep/doorstep/internal/fleet"
)

// lockHashSize keeps a fingerprint's key within Redis's 32-byte size class.
// Two resources that collide take turns and clear each other's fingerprint,
// but cannot match it, since it covers the whole name.
const lockHashSize = 9

var (
	acquireScript   = load("history", "url", "acquire").repeatable().as(classLock)
	renewLockScript = load("renew").repeatable().as(classLock)
	releaseScript   = load("release").repeatable().as(classLock)
)

func (c *conn) lockKeys(key string) []string {
	return []string{c.key("l", key, lockHashSize), c.key("f", key, lockHashSize)}
}

// Acquire gets a whole time-out, whatever its request has spent on a slow Redis.
// Every other call has a fallback, but without this one the write is refused.
func (c *conn) Acquire(ctx context.Context, claim fleet.Claim) (fleet.Grant, error) {
	// This node must not meet a lock or a fingerprint that it knows to be wrong.
	if err := c.releasePending(ctx, claim.Key, c.insist); err != nil {
		return fleet.Grant{}, err
	}
	k, err := c.acquireCall(ctx, claim)
	if err != nil {
		return fleet.Grant{}, err
	}
	reply, err := c.insist(k)
	if err != nil {
		c.undo(k, claim)
		return fleet.Grant{}, err
	}
	if reply[0] == "granted" {
		if reply[1] != "" && claim.Write.URL != "" && !c.watchIsKnown() {
			return fleet.Grant{}, nil
		}
		return fleet.Grant{Receipt: reply[1]}, nil
	}
	return fleet.Grant{Busy: reply[0] == "busy", Unchanged: reply[0] == "unchanged"}, nil
}

// undo frees the lock that a failed Acquire may have taken, or may yet take: a
// call on a cold connection can reach Redis after its release on a warm one.
func (c *conn) undo(k *call, claim fleet.Claim) {
	if !k.wasSent() {
		return
	}
	c.pending.add(claim.Key, release{token: claim.Token})
	c.afterCall(k, func() { c.pending.add(claim.Key, release{token: claim.Token}) })
}

// afterCall calls f when k has finished, unless the conn closes first.
func (c *conn) afterCall(k *call, f func()) {
	c.spawn(func() {
		select {
		case <-k.done:
			f()
		case <-c.life.Done():
		}
	})
}

func (c *conn) Renew(claim fleet.Claim) (held bool, _ error) {
	reply, err := c.call(context.Background(), renewLockScript, c.lockKeys(claim.Key)[:1], claim.Token, millis(claim.TTL))
	return err == nil && reply[0] == "ok", err
}

func (c *conn) Release(ctx context.Context, claim fleet.Claim, receipt string) {
	_ = c.release(ctx, claim.Key, release{claim.Token, receipt, claim.Keep}) // it keeps trying
}

// Forget is a release by someone who never held the lock.
func (c *conn) Forget(ctx context.Context, key string) error { return c.release(ctx, key, release{}) }

// release is sent even if its request has no time left to wait for it, and is
// pending until Redis has answered.
func (c *conn) release(ctx context.Context, key string, r release) error {
	if !c.worthTrying(ctx) {
		c.pending.add(key, r)
		return errNotTried
	}
	k := c.releaseOf(ctx, key, r)
	c.laneOf(k).submit(k)
	err := c.await(ctx, k.done)
	if err == nil {
		if err = k.err; err == nil {
			return nil
		}
	}
	missed := c.pending.add(key, r)
	c.afterCall(k, func() {
		if k.err == nil {
			c.pending.remove(key, missed)
		}
	})
	return err
}
