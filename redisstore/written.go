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
	writtenScript = load("written").repeatable().as(classLock)
	versionScript = load("version").repeatable().as(classLock)
)

// A watch says for how long a write to a URL must be remembered: until every
// fingerprint from before it has expired. A node without a Skipper must know that
// too, so the log's exchange carries it. In a fleet with none, writes cost nothing.
type watch struct {
	own   atomic.Int64              // the longest that this node's Skippers need, as a Duration
	until atomic.Pointer[time.Time] // the same for the fleet; only the log's goroutine sets it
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
	if until := w.until.Load(); left > 0 && (until == nil || left > time.Until(*until)) {
		w.until.Store(new(time.Now().Add(left)))
	}
}

// watchKey is in the log's slot.
func (c *conn) watchKey() string { return c.prefix + "watch:{" + c.prefix + "log}" }

func (c *conn) WatchWrites(keep time.Duration) {
	need := int64(keep + watchMargin)
	for own := c.watch.own.Load(); own < need; own = c.watch.own.Load() {
		c.watch.own.CompareAndSwap(own, need)
		c.log.wake()
	}
}

func (c *conn) WatchesWrites() bool { return c.watch.lifetime() > 0 }

func (c *conn) Written(ctx context.Context, w fleet.Write) {
	_ = c.release(ctx, urlPrefix+w.URL, w.Writer, "", "") // it keeps trying
}

// urlArgs returns the key of a URL's versions, and a writer's field in it.
func (c *conn) urlArgs(w fleet.Write) (key, field string) {
	return c.key("u", w.URL, lockHashSize), digest(w.Writer, lockHashSize)
}

// releaseOf returns the call that releases a lock or, for a key with urlPrefix,
// records a write by the writer in token. Both must reach Redis after an outage.
func (c *conn) releaseOf(key, token, receipt, keep string) (_ script, keys, args []string) {
	url, isURL := strings.CutPrefix(key, urlPrefix)
	if !isURL {
		return releaseScript, c.lockKeys(key), []string{token, receipt, keep}
	}
	versions, field := c.urlArgs(fleet.Write{URL: url, Writer: token})
	return writtenScript, []string{versions}, []string{field, hex(rand.Uint64()), millis(c.watch.lifetime())}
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
	if err := c.releasePending(ctx, urlPrefix+claim.Write.URL); err != nil {
		return nil, err
	}
	key, field := c.urlArgs(claim.Write)
	if !c.hasSlots(ctx) {
		return newCall(ctx, acquireScript, append(keys, key), append(args, field)...), nil
	}
	version, err := c.do(newCall(ctx, versionScript, []string{key}, field), c.timeout)
	if err != nil {
		return nil, err
	}
	args[2] += version[0]
	return newCall(ctx, acquireScript, keys, args...), nil
}
