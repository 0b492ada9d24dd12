package redisstore

import (
	"golang.org/x/sync/errgroup"

	"github.com/doorstep/doorstep/internal/invalidation"
)

const (
	// restampEvery is how many invalidations come between two restamps. Twice that
	// fits in the log, since a node may take over an entry just before another would restamp it.
	restampEvery = 3 * invalidation.Capacity / 8
	// One restamp writes the most read entries up to these bounds, so many at once.
	maxRestamps     = 4096
	maxRestampBytes = 32 << 20
	restampsAtOnce  = 16
)

// restampIfDueLocked writes the entries that this node has in use to Redis again, with
// the log's present number. An entry whose stamp is older than the log's floor cannot be
// checked, so writes to other URLs would otherwise void it. Call it only when
// the node's log has every event that the mirror has.
func (l *sharedLog) restampIfDueLocked() {
	at := l.stamp()
	if at.epoch != l.restamped.epoch {
		l.restamped = stamp{epoch: at.epoch}
	}
	if at.number-l.restamped.number < restampEvery || l.restamping.Swap(true) {
		return
	}
	l.restamped = at
	c, entries := l.conn, l.conn.host.InUse()
	go func() {
		defer l.wake() // the next may be due already
		defer l.restamping.Store(false)
		group, ctx := errgroup.WithContext(c.life)
		group.SetLimit(restampsAtOnce)
		count, bytes := 0, 0
		for keys, res := range entries {
			if ctx.Err() != nil || count >= maxRestamps || bytes >= maxRestampBytes {
				break
			}
			data := encode(res, at)
			for _, key := range keys {
				count, bytes = count+1, bytes+len(data)
				group.Go(func() error { return c.publish(key, "", res, data) })
			}
		}
		_ = group.Wait() // an entry that is left out costs the fleet one run
	}()
}
