package redisstore

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

// episodeGap is how long a reason must be absent before it is logged again.
const episodeGap = time.Minute

var errBehind = fmt.Errorf("%w: this node is not up to date with the fleet's invalidations", fleet.ErrUnavailable)

// unshared counts, by reason, the look-ups and entries that did not get through to
// Redis. Each may cost the fleet a handler run.
type unshared struct {
	mu     sync.Mutex // guards the fields below
	counts map[string]uint64
	lastAt map[string]time.Time
}

func (c *conn) reasonFor(err error) string {
	switch {
	case c.BreakerOpen():
		return "breaker"
	case errors.Is(err, errBehind):
		return "behind"
	case errors.Is(err, errQueueFull):
		return "queue"
	case errors.Is(err, errTimeout), errors.Is(err, errNotTried):
		return "slow"
	}
	return "error"
}

func (c *conn) countUnshared(err error) {
	if c.life.Err() != nil {
		return
	}
	u, reason := &c.unshared, c.reasonFor(err)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.counts[reason]++
	if c.breaker.inOutage() {
		return
	}
	if time.Since(u.lastAt[reason]) >= episodeGap {
		go c.logUnshared(reason, err)
	}
	u.lastAt[reason] = time.Now()
}

// logUnshared first waits for a probe. If that fails too, this is an outage, which the breaker logs.
func (c *conn) logUnshared(reason string, err error) {
	select {
	case <-c.log.enqueue(nil).done:
	case <-c.life.Done():
		return
	}
	if !c.breaker.inOutage() {
		c.host.Logger.Warn("doorstep: this node is not sharing some handler runs with the fleet", "reason", reason, "error", err)
		return
	}
	c.unshared.mu.Lock()
	defer c.unshared.mu.Unlock()
	delete(c.unshared.lastAt, reason)
}

func (c *conn) Unshared() map[string]uint64 {
	c.unshared.mu.Lock()
	defer c.unshared.mu.Unlock()
	return maps.Clone(c.unshared.counts)
}
