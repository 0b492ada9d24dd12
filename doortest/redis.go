package doortest

import (
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/fakeredis"
	"github.com/doorstep/doorstep/redisstore"
)

// recovery is the longest that a fleet takes to notice that Redis is back.
const recovery = 3 * time.Second

const namespace = "doortest"

// A Redis is a miniredis for a fleet of doors to share. It uses no socket.
type Redis struct {
	t      testing.TB
	server *fakeredis.Server
}

// NewRedis returns a Redis that ends with the test.
func NewRedis(t testing.TB) *Redis {
	t.Helper()
	needBubble(t)
	return &Redis{t, fakeredis.New(t)}
}

// NewDoor returns a node of the fleet, which is closed with the test. It sets config.Shared.
func (r *Redis) NewDoor(config doorstep.Config) *doorstep.Door {
	r.t.Helper()
	store := redisstore.New(r.server.Client(), namespace)
	store.Poll = time.Hour // no message is lost here, and the default would make Pass(time.Hour) take seconds
	config.Shared = store
	door := NewDoor(r.t, config)
	Pass(0)
	return door
}

// Break drops every connection, and refuses new ones until Mend. The data stays.
func (r *Redis) Break() {
	// Have the nodes poll once, since they date an outage from their last contact.
	r.server.Publish(namespace + ":1:wake")
	Pass(0)
	r.server.Cut()
}

// Mend ends the outage, and lets the 3 s pass in which the fleet catches up.
func (r *Redis) Mend() {
	r.server.Mend()
	Pass(recovery)
}
