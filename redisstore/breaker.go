package redisstore

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A breaker stops requests from calling a Redis that is failing.
//
// A request's call can fail for a reason of its own, such as a cold connection or
// one dead master of a Cluster. So only the probe opens and closes the breaker. The
// probe is the log's exchange, which waits in no queue.
type breaker struct {
	logger    *slog.Logger
	threshold int

	open         atomic.Bool
	failures     atomic.Int64 // in a row, of requests' calls and probes
	failedProbes atomic.Int64 // in a row
	closedAt     atomic.Pointer[time.Time]
}

func (c *conn) BreakerOpen() bool { return c.breaker.open.Load() }

// recordProbe is called by the log's goroutine only.
func (b *breaker) recordProbe(err error) {
	// TRYAGAIN means that the log's slot is moving. The other slots still work.
	if err == nil || redis.HasErrorPrefix(err, "TRYAGAIN") {
		b.failures.Store(0)
		b.failedProbes.Store(0)
		if b.open.Load() {
			b.closedAt.Store(new(time.Now()))
			b.open.Store(false)
			b.logger.Info("doorstep: Redis is back; the breaker is closed")
		}
		return
	}
	failures := max(b.failures.Add(1), b.failedProbes.Add(1))
	if failures >= int64(b.threshold) && !b.open.Swap(true) {
		b.logger.Warn("doorstep: Redis is failing; the breaker is open and this node serves alone", "error", err)
	}
}

// inOutage reports whether Redis is failing, or has only just come back.
func (b *breaker) inOutage() bool {
	at := b.closedAt.Load()
	return b.failedProbes.Load() > 0 || at != nil && time.Since(*at) < time.Second
}
