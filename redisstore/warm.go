package redisstore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// warmConnections is enough for a lane's trips, and two for the other lanes.
const warmConnections = 6

// noteRoundTrip warms the client up when Redis is first seen to be distant or slow.
// A handshake is several round trips, so every call in a batch that had to wait
// for one would time out.
func (c *conn) noteRoundTrip(took time.Duration) {
	if c.isQuick(took) || c.breaker.warmed.Swap(true) {
		return
	}
	for range warmConnections {
		// Close does not wait for these, since they have only the client's time-out.
		go c.warmUp()
		go func() { // go-redis has another pool for single calls
			_ = c.eachMaster(func(server redis.Cmdable) error { return server.Ping(c.life).Err() })
		}()
	}
}

// warmUp loads the scripts in a pipeline, which opens a connection for later ones.
func (c *conn) warmUp() {
	// Without it, the first surge does the same.
	_ = c.eachMaster(func(server redis.Cmdable) error {
		_, err := server.Pipelined(c.life, func(pipe redis.Pipeliner) error {
			for _, source := range loaded {
				pipe.ScriptLoad(c.life, source)
			}
			return nil
		})
		return err
	})
}

// eachMaster calls f for the one server, or for all of a Cluster's masters at once.
func (c *conn) eachMaster(f func(redis.Cmdable) error) error {
	if cluster, ok := c.client.(clusterClient); ok {
		return cluster.ForEachMaster(c.life, func(_ context.Context, master *redis.Client) error { return f(master) })
	}
	return f(c.client)
}
