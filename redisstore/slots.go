package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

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
