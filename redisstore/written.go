package redisstore

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

const (
	// watchMargin lets a URL's version outlive the fingerprint of a write that is still under way.
	watchMargin = time.Minute
	// urlPrefix tells a URL from a lock's key among the missed releases.
	urlPrefix = "url "
)

var (
	writtenScript = newScript(classLock, "url", "written")
	versionScript = newScript(classLock, "history", "url", "version")
)

// A watch says how long a write to a URL must be remembered: until every earlier
// fingerprint has expired. Nodes without a Skipper record their writes too, so the
// log's exchange tells them. In a fleet with no Skipper, nothing is recorded.
type watch struct {
	own   atomic.Int64              // a Duration: the longest that this node's Skippers need
	told  atomic.Int64              // the value of own that Redis has confirmed
	until atomic.Pointer[time.Time] // when the fleet's watch ends; nil until Redis has answered
}

func (w *watch) lifetime() time.Duration {
	d := time.Duration(w.own.Load())
	if until := w.until.Load(); until != nil {
		d = max(d, time.Until(*until))
	}
	return d
}

// heard takes the time that Redis says is left. It never shortens the watch, since Redis may have lost its key and kept the fingerprints.
func (w *watch) heard(left time.Duration) {
	if until := w.until.Load(); until == nil || left > max(time.Until(*until), 0) {
		w.until.Store(new(time.Now().Add(left)))
	}
}

func (c *conn) WatchWrites(keep time.Duration) {
	need := int64(keep + watchMargin + c.poll) // an idle node renews it at each poll
	for own := c.watch.own.Load(); own < need; own = c.watch.own.Load() {
		c.watch.own.CompareAndSwap(own, need)
		c.log.wake()
	}
}

// watchIsKnown reports whether Redis has heard of this node's Skippers, and waits one
// time-out for that. Until then other nodes may record no writes, so no fingerprint is safe.
func (c *conn) watchIsKnown() bool {
	known := func() bool { return c.watch.told.Load() >= c.watch.own.Load() }
	if !known() {
		_, _ = waitFor(c.log.enqueue(nil).done, c.timeout) // an unfinished round may have told Redis too
	}
	return known()
}

// WatchesWrites is true until Redis has answered, since another node may have a Skipper.
func (c *conn) WatchesWrites() bool { return c.watch.until.Load() == nil || c.watch.lifetime() > 0 }

func (c *conn) Written(ctx context.Context, w fleet.Write) {
	record := func(ctx context.Context) *call {
		keys, args := c.urlArgs(w)
		return newCall(ctx, writtenScript, keys, args...)
	}
	_ = c.release(ctx, release{key: urlPrefix + w.URL, owner: w.Writer, limit: maxMissedWrites, newCall: record}) // it keeps trying
}

// urlArgs returns the key of a URL's versions, and the arguments that url.lua describes.
func (c *conn) urlArgs(w fleet.Write) (keys, args []string) {
	return []string{c.key("u", w.URL, lockHashSize)}, []string{digest(w.Writer, lockHashSize), hex(rand.Uint64()), millis(c.watch.lifetime())}
}
