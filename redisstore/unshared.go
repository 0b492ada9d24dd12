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

var (
	errShedding = errors.New("doorstep: a route is refusing most of its cold misses, so they take no leases")
	errBehind   = fmt.Errorf("%w: this node is not up to date with the fleet's invalidations", fleet.ErrUnavailable)
)

// unshared counts the look-ups and entries that did not get through to Redis,
// each of which may cost the fleet a handler run, and logs each reason once.
//
// The first failures of an outage look like any others, and the breaker will log
// that. So a reason is logged only after a later probe has found Redis there.
type unshared struct {
	conn *conn

	mu      sync.Mutex // guards the fields below
	counts  map[string]uint64
	lastAt  map[string]time.Time
	waiting map[string]error // the reasons to log
}

func newUnshared(c *conn) *unshared {
	return &unshared{conn: c, counts: map[string]uint64{}, lastAt: map[string]time.Time{}, waiting: map[string]error{}}
}

func (u *unshared) reasonFor(err error) string {
	switch {
	case u.conn.BreakerOpen():
		return "breaker"
	case errors.Is(err, errBehind):
		return "behind"
	case errors.Is(err, errShedding):
		return "shedding"
	case errors.Is(err, errQueueFull):
		return "queue"
	case errors.Is(err, errTimeout), errors.Is(err, errNotTried):
		return "slow"
	}
	return "error"
}

func (u *unshared) add(err error) {
	if u.conn.life.Err() != nil {
		return
	}
	reason := u.reasonFor(err)
	isBlip := errors.Is(err, errShedding) && !u.conn.floods.flooded()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.counts[reason]++
	if u.conn.breaker.recovering() || isBlip {
		return
	}
	if time.Since(u.lastAt[reason]) >= episodeGap {
		u.waiting[reason] = err
		u.conn.log.wake()
	}
	u.lastAt[reason] = time.Now()
}

func (u *unshared) unreported() map[string]error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return maps.Clone(u.waiting)
}

// report logs what was unreported before a probe that has succeeded.
func (u *unshared) report(noted map[string]error) {
	for reason, err := range noted {
		outage := u.conn.breaker.recovering()
		u.mu.Lock()
		delete(u.waiting, reason)
		if outage {
			delete(u.lastAt, reason)
		}
		u.mu.Unlock()
		if !outage {
			u.conn.host.Logger.Warn("doorstep: this node is not sharing some handler runs with the fleet", "reason", reason, "error", err)
		}
	}
}

func (c *conn) Unshared() map[string]uint64 {
	c.unshared.mu.Lock()
	defer c.unshared.mu.Unlock()
	return maps.Clone(c.unshared.counts)
}
