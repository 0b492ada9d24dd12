package redisstore

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/fleet"
)

var inspectScript = newScript(classLog, "history", "inspect")

// checkClient refuses the clients that move a key between independent servers.
// Two nodes could then hold one lock, and an old fingerprint or entry could return
// with its server. It knows them by their methods, so it also knows a wrapper of one.
func checkClient(client redis.UniversalClient) error {
	const advice = ", so locks and invalidations would not hold; give a client for one server, Sentinel or Cluster"
	switch client.(type) {
	case nil:
		return fleet.ErrNoClient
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
	k := newCall(context.Background(), inspectScript, []string{c.logKey()})
	if c.send([]*call{k}, func([]*call) {}); k.err != nil { // with no time-out, since the connection is new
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
