package redisstore

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

// maxDistance is the longest round trip to Redis for which a write waits. A node
// that is farther away, slow or dead hears of the write when it can.
const maxDistance = 10 * time.Millisecond

// A distance tracks the round trips to Redis, so that a write can wait until other
// nodes have heard of it without asking them. Nodes report theirs in the log's exchange.
type distance struct {
	previous time.Duration // the latest sample; it belongs to the log's goroutine
	own      atomic.Int64  // a Duration
	farthest atomic.Int64  // a Duration: the fleet's longest lately, up to maxDistance
}

// measure takes the shorter of the last two samples, since one may include a handshake or a pause.
func (d *distance) measure(roundTrip time.Duration) {
	d.own.Store(int64(min(roundTrip, cmp.Or(d.previous, roundTrip))))
	d.previous = roundTrip
}

// report returns this node's round trip in whole milliseconds, or 0 if no write should wait for it.
func (d *distance) report() int64 {
	if own := time.Duration(d.own.Load()); own <= maxDistance {
		return own.Milliseconds()
	}
	return 0
}

// awaitDelivery waits, after Redis's reply to an append, until other nodes can be expected
// to have its message. Redis sends both at once. The message trails the reply by at most
// the difference between the farthest node's round trip and this node's. The rest is a margin.
func (c *conn) awaitDelivery(ctx context.Context) {
	if fleet.BudgetOf(ctx).PostponeDelivery() {
		return
	}
	own := min(time.Duration(c.distance.own.Load()), maxDistance)
	farthest := max(time.Duration(c.distance.farthest.Load()), own)
	margin := farthest/2 + time.Millisecond // reports are rounded down
	wait := farthest - own + margin
	if left := c.timeLeft(ctx); left < c.timeout { // Redis is slow, so the request's time-out must hold
		wait = max(min(wait, left), 0)
		fleet.BudgetOf(ctx).Spend(wait)
	}
	time.Sleep(wait)
}
