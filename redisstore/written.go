package redisstore

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

const (
	// watchMargin lets a URL's version outlive the fingerprint of a write that is still under way.
	watchMargin = time.Minute
	// urlPrefix tells a URL from a lock's key among the pending releases.
	urlPrefix = "url "
)

var (
	writtenScript = load("url", "written").repeatable().as(classLock)
	versionScript = load("history", "url", "version").repeatable().as(classLock)
)

// A watch says for how long a write to a URL must be remembered: until every
// fingerprint from before it has expired. A node without a Skipper must know that
// too, so the log's exchange carries it. In a fleet with none, writes cost nothing.
type watch struct {
	own   atomic.Int64              // the longest that this node's Skippers need, as a Duration
	told  atomic.Int64              // own, as the latest exchange that succeeded carried it
	until atomic.Pointer[time.Time] // the same for the fleet, or nil until Redis has said; the log's goroutine sets it
}

func (w *watch) lifetime() time.Duration {
	d := time.Duration(w.own.Load())
	if until := w.until.Load(); until != nil {
		d = max(d, time.Until(*until))
	}
	return d
}

// heard never shortens the watch, since a Redis that has lost it may not have lost the fingerprints.
func (w *watch) heard(left time.Duration) {
	if until := w.until.Load(); until == nil || left > max(time.Until(*until), 0) {
		w.until.Store(new(time.Now().Add(left)))
	}
}

// watchKey is in the log's slot.
func (c *conn) watchKey() string { return c.prefix + "watch:{" + c.prefix + "log}" }

func (c *conn) WatchWrites(keep time.Duration) {
	need := int64(keep + watchMargin + c.idle(0)) // an idle node does not renew it
	for own := c.watch.own.Load(); own < need; own = c.watch.own.Load() {
		c.watch.own.CompareAndSwap(own, need)
		c.log.wake()
	}
}

// watchIsKnown reports whether the fleet has heard of this node's Skippers, and gives
// that one time-out. Until then other nodes may record no writes, so no fingerprint is safe.
func (c *conn) watchIsKnown() bool {
	known := func() bool { return c.watch.told.Load() >= c.watch.own.Load() }
	if !known() {
		next := c.log.outbox.add(nil)
		c.log.wake()
		_, _ = waitFor(next.done, c.timeout) // a round that fails or goes on may have told it too
	}
	return known()
}

// WatchesWrites takes a fleet that this node has never reached for one that does.
func (c *conn) WatchesWrites() bool { return c.watch.until.Load() == nil || c.watch.lifetime() > 0 }

func (c *conn) Written(ctx context.Context, w fleet.Write) {
	_ = c.release(ctx, urlPrefix+w.URL, release{token: w.Writer}) // it keeps trying
}

// urlArgs returns the key of a URL's versions, and the arguments that url.lua describes.
func (c *conn) urlArgs(w fleet.Write) (keys, args []string) {
	return []string{c.key("u", w.URL, lockHashSize)}, []string{digest(w.Writer, lockHashSize), hex(rand.Uint64()), millis(c.watch.lifetime())}
}

// releaseOf returns the call that releases a lock or, for a key with urlPrefix,
// records a write by the writer in token. Both must reach Redis after an outage.
func (c *conn) releaseOf(ctx context.Context, key string, r release) *call {
	url, isURL := strings.CutPrefix(key, urlPrefix)
	if !isURL {
		return newCall(ctx, releaseScript, c.lockKeys(key), r.token, r.receipt, millis(r.keep))
	}
	keys, args := c.urlArgs(fleet.Write{URL: url, Writer: r.token})
	return newCall(ctx, writtenScript, keys, args...)
}

// pendingLimit keeps the writes of an outage from crowding out its releases.
func pendingLimit(key string) int {
	if strings.HasPrefix(key, urlPrefix) {
		return maxPendingReleases
	}
	return 2 * maxPendingReleases
}

// acquireCall binds the claim's fingerprint to the version of its URL. The script
// reads that itself, unless the URL may be in another slot.
func (c *conn) acquireCall(ctx context.Context, claim fleet.Claim) (*call, error) {
	keys, args := c.lockKeys(claim.Key), []string{claim.Token, millis(claim.TTL), claim.Fingerprint}
	if claim.Fingerprint == "" || claim.Write.URL == "" {
		return newCall(ctx, acquireScript, keys, args...), nil
	}
	if err := c.releasePending(ctx, urlPrefix+claim.Write.URL, c.insist); err != nil {
		return nil, err
	}
	urlKeys, urlArgs := c.urlArgs(claim.Write)
	if !c.hasSlots(ctx) {
		return newCall(ctx, acquireScript, append(keys, urlKeys...), append(args, urlArgs...)...), nil
	}
	version, err := c.insist(newCall(ctx, versionScript, urlKeys, urlArgs...))
	if err != nil {
		return nil, err
	}
	args[2] += version[0]
	return newCall(ctx, acquireScript, keys, args...), nil
}
