package redisstore

import (
	"context"
	"errors"
	"os"
	"time"
)

const (
	// quietPeriod is how long the subscription may be silent before it is
	// pinged, and how long the ping may go unanswered.
	quietPeriod = 2 * time.Second
	// resubscribeDelay is the pause after a subscription has failed.
	resubscribeDelay = 500 * time.Millisecond
)

func (c *conn) channel() string { return c.prefix + "wake" }

// listen wakes the log whenever a node has added to it. Messages carry nothing,
// and losing one costs only time.
func (c *conn) listen() {
	for inspected := false; ; {
		if !c.BreakerOpen() {
			inspected = inspected || c.inspect()
			c.subscribe()
			c.log.wake() // Redis may be gone
		}
		c.awaitMending()
		if !sleep(c.life, resubscribeDelay) {
			return
		}
	}
}

// subscribe returns when the subscription has failed. go-redis's own loop would
// hide that, and never notice a server that has frozen.
func (c *conn) subscribe() {
	sub := c.client.Subscribe(c.life)
	defer sub.Close()
	if sub.Subscribe(c.life, c.channel()) != nil {
		return
	}
	// A context does not interrupt receiving. Close must not come any earlier: it waits on a mutex
	// that go-redis holds while it connects, and such a wait stops the clock of a test under synctest.
	defer context.AfterFunc(c.life, func() { _ = sub.Close() })()
	for pinged := false; ; {
		_, err := sub.ReceiveTimeout(c.life, c.idle(quietPeriod))
		switch {
		case err == nil:
			c.log.wake()
			pinged = false
		case pinged || !errors.Is(err, os.ErrDeadlineExceeded) || sub.Ping(c.life) != nil:
			return
		default:
			pinged = true
		}
	}
}
