package redisstore

import (
	"context"

	"github.com/doorstep/doorstep/internal/fleet"
)

// lockHashSize keeps a fingerprint's key within Redis's 32-byte size class.
// Two resources that collide take turns and clear each other's fingerprint.
// They never match it, since the fingerprint covers the resource's whole name.
const lockHashSize = 9

var (
	acquireScript   = newScript(classLock, "history", "url", "acquire")
	renewLockScript = newScript(classLock, "renew")
	releaseScript   = newScript(classLock, "release")
)

func (c *conn) lockKeys(key string) []string {
	return []string{c.key("l", key, lockHashSize), c.key("f", key, lockHashSize)}
}

// Acquire gets a whole time-out, whatever its request has spent on a slow Redis.
// Every other call has a fallback, but without this one the write is refused.
func (c *conn) Acquire(ctx context.Context, claim fleet.Claim) (fleet.Grant, error) {
	// Otherwise the claim could meet a lock or a fingerprint that this node has given up.
	if err := c.sendMissed(ctx, claim.Key); err != nil {
		return fleet.Grant{}, err
	}
	k, err := c.acquireCall(ctx, claim)
	if err != nil {
		return fleet.Grant{}, err
	}
	reply, err := c.do(k, c.timeout)
	switch {
	case err != nil:
		c.undo(k, claim)
		return fleet.Grant{}, err
	case reply[0] != "granted":
		return fleet.Grant{Busy: reply[0] == "busy", Unchanged: reply[0] == "unchanged"}, nil
	case reply[1] != "" && claim.Write.URL != "" && !c.watchIsKnown():
		return fleet.Grant{}, nil
	}
	return fleet.Grant{Receipt: reply[1]}, nil
}

// acquireCall binds the claim's fingerprint to the version of its URL. The script
// reads the version itself, unless the URL's key may be in another Cluster slot.
func (c *conn) acquireCall(ctx context.Context, claim fleet.Claim) (*call, error) {
	keys, args := c.lockKeys(claim.Key), []string{claim.Token, millis(claim.TTL), claim.Fingerprint}
	if claim.Fingerprint == "" || claim.Write.URL == "" {
		return newCall(ctx, acquireScript, keys, args...), nil
	}
	if err := c.sendMissed(ctx, urlPrefix+claim.Write.URL); err != nil {
		return nil, err
	}
	urlKeys, urlArgs := c.urlArgs(claim.Write)
	if !c.hasSlots(ctx) {
		return newCall(ctx, acquireScript, append(keys, urlKeys...), append(args, urlArgs...)...), nil
	}
	version, err := c.do(newCall(ctx, versionScript, urlKeys, urlArgs...), c.timeout)
	if err != nil {
		return nil, err
	}
	args[2] += version[0]
	return newCall(ctx, acquireScript, keys, args...), nil
}

// undo frees the lock that a failed Acquire may have taken. It does so again when the
// call has ended: on a cold connection, that can reach Redis after the first release.
func (c *conn) undo(k *call, claim fleet.Claim) {
	if !k.wasSent() {
		return
	}
	c.missed.add(c.unlock(claim, ""))
	go func() {
		<-k.done
		c.missed.add(c.unlock(claim, ""))
	}()
}

func (c *conn) Renew(claim fleet.Claim) (held bool, _ error) {
	reply, err := c.call(context.Background(), renewLockScript, c.lockKeys(claim.Key)[:1], claim.Token, millis(claim.TTL))
	return err == nil && reply[0] == "ok", err
}

func (c *conn) Release(ctx context.Context, claim fleet.Claim, receipt string) {
	_ = c.release(ctx, c.unlock(claim, receipt)) // it keeps trying
}

// Forget is a release by someone who never held the lock.
func (c *conn) Forget(ctx context.Context, key string) error {
	return c.release(ctx, c.unlock(fleet.Claim{Key: key}, ""))
}

func (c *conn) unlock(claim fleet.Claim, receipt string) release {
	return release{key: claim.Key, owner: claim.Token, limit: maxMissedReleases, newCall: func(ctx context.Context) *call {
		return newCall(ctx, releaseScript, c.lockKeys(claim.Key), claim.Token, receipt, millis(claim.Keep))
	}}
}
