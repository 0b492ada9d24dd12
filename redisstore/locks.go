package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"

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
	reply, err := c.acquire(ctx, claim)
	// The kind of client does not reveal a Cluster, since managed services put one behind one address.
	if redis.HasErrorPrefix(err, "CROSSSLOT") {
		c.slotted.Store(true)
		reply, err = c.acquire(ctx, claim)
	}
	switch {
	case err != nil:
		return fleet.Grant{}, err
	case reply[0] != "granted":
		return fleet.Grant{Busy: reply[0] == "busy", Unchanged: reply[0] == "unchanged"}, nil
	case reply[1] != "" && claim.Write.URL != "" && !c.watchIsKnown():
		return fleet.Grant{}, nil
	}
	return fleet.Grant{Receipt: reply[1]}, nil
}

// acquire binds the claim's fingerprint to the version of its URL. The script reads the
// version itself, except on a Cluster, where the URL's key is in another slot.
func (c *conn) acquire(ctx context.Context, claim fleet.Claim) ([]string, error) {
	keys, args := c.lockKeys(claim.Key), []string{claim.Token, millis(claim.TTL), claim.Fingerprint}
	if claim.Fingerprint != "" && claim.Write.URL != "" {
		if err := c.sendMissed(ctx, urlPrefix+claim.Write.URL); err != nil {
			return nil, err
		}
		urlKeys, urlArgs := c.urlArgs(claim.Write)
		if c.slotted.Load() {
			version, err := c.do(newCall(ctx, versionScript, urlKeys, urlArgs...), c.timeout)
			if err != nil {
				return nil, err
			}
			args[2] += version[0]
		} else {
			keys, args = append(keys, urlKeys...), append(args, urlArgs...)
		}
	}
	k := newCall(ctx, acquireScript, keys, args...)
	reply, err := c.do(k, c.timeout)
	if err != nil && k.wasSent() && !redis.HasErrorPrefix(err, "CROSSSLOT") {
		// The script may have taken the lock, or may yet: on a cold connection it can
		// reach Redis after this release. So release the lock again when the call has ended.
		c.missed.add(c.unlock(claim, ""))
		go func() {
			<-k.done
			c.missed.add(c.unlock(claim, ""))
		}()
	}
	return reply, err
}

func (c *conn) Renew(claim fleet.Claim) (held bool, _ error) {
	reply, err := c.call(context.Background(), renewLockScript, c.lockKeys(claim.Key)[:1], claim.Token, millis(claim.TTL))
	return err == nil && reply[0] == "ok", err
}

func (c *conn) Release(ctx context.Context, claim fleet.Claim, receipt string) {
	_ = c.release(ctx, c.unlock(claim, receipt)) // it keeps trying
}

// Forget clears a resource's fingerprint without taking its lock.
func (c *conn) Forget(ctx context.Context, key string) error {
	return c.release(ctx, c.unlock(fleet.Claim{Key: key}, ""))
}

func (c *conn) unlock(claim fleet.Claim, receipt string) release {
	return release{key: claim.Key, owner: claim.Token, limit: maxMissedReleases, newCall: func(ctx context.Context) *call {
		return newCall(ctx, releaseScript, c.lockKeys(claim.Key), claim.Token, receipt, millis(claim.Keep))
	}}
}
