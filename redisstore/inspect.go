package redisstore

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

var inspectScript = load("history", "inspect").repeatable()

// checkClient refuses the clients that move a key between independent servers.
// Two nodes could then hold one lock, and a key's old fingerprint or entry comes
// back with its old server. It goes by their methods, which a wrapper has too.
func checkClient(client redis.UniversalClient) error {
	const advice = ", so locks and invalidations would not hold; give a client for one server, Sentinel or Cluster"
	switch client.(type) {
	case interface{ SetAddrs(map[string]string) }:
		return errors.New("doorstep: a redis.Ring moves keys to another shard when one fails" + advice)
	case interface {
		SetActiveDatabase(context.Context, int) error
	}:
		return errors.New("doorstep: a redis.MultiDBClient switches between databases on its own" + advice)
	}
	return nil
}

// inspect warns of server settings that weaken the fleet, and reports whether Redis answered.
func (c *conn) inspect() bool {
	k := newCall(context.Background(), inspectScript, []string{c.prefix + "log"})
	if c.send([]*call{k}, func() {}); k.err != nil { // with no time-out, since the connection is new
		return false
	}
	detectsFailover, policy := k.reply[0] != "", k.reply[1]
	if !detectsFailover {
		c.host.Logger.Warn("doorstep: scripts cannot call INFO on this Redis, so a failover may go unnoticed and " +
			"SkipUnchanged skips nothing; allow it (ACL +info) if you can")
	}
	if strings.HasSuffix(policy, "-lfu") || policy == "volatile-ttl" {
		c.host.Logger.Warn("doorstep: when Redis is full, its maxmemory-policy evicts locks first, "+
			"and two requests can then hold one; set allkeys-lru", "policy", policy)
	}
	return true
}

var slotsScript = load("slots").repeatable().as(classLock)

// hasSlots reports whether a script must keep to the keys of one slot. The kind of
// client does not say, since managed services put a Cluster behind one address. So
// Redis is asked, until it has answered once.
func (c *conn) hasSlots(ctx context.Context) bool {
	if known := c.slotted.Load(); known != nil {
		return *known
	}
	_, err := c.call(ctx, slotsScript, []string{c.prefix + "{a}", c.prefix + "{b}"})
	if err == nil || redis.HasErrorPrefix(err, "CROSSSLOT") {
		c.slotted.Store(new(err != nil))
	}
	return err != nil
}
