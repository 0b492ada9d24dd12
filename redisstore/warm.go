package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// warmConnections is enough for one lane's trips, and two for the other lanes.
const warmConnections = 6

// warmUp opens connections and loads the scripts. On a distant Redis, every call in a
// pipeline that had to wait for either would time out. Errors are ignored, since the
// first calls then do the same. go-redis has one pool for pipelines and one for single calls.
func (c *conn) warmUp() {
	for range warmConnections {
		go c.eachMaster(func(server redis.Cmdable) { server.Ping(c.life) })
		go c.eachMaster(func(server redis.Cmdable) {
			pipe := server.Pipeline()
			for _, source := range allSources {
				pipe.ScriptLoad(c.life, source)
			}
			_, _ = pipe.Exec(c.life)
		})
	}
}

// eachMaster calls f for the one server, or for all of a Cluster's masters at once.
func (c *conn) eachMaster(f func(redis.Cmdable)) {
	cluster, ok := c.client.(clusterClient)
	if !ok {
		f(c.client)
		return
	}
	_ = cluster.ForEachMaster(c.life, func(_ context.Context, master *redis.Client) error {
		f(master)
		return nil
	})
}
