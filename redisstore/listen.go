package redisstore

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// quietPolls is how long, in Store.Polls, the subscription may be silent before
	// it is pinged, and how long the ping may go unanswered.
	quietPolls = 4
	// resubscribeDelay is the pause after a subscription has failed.
	resubscribeDelay = 500 * time.Millisecond
)

func (c *conn) channel() string { return c.prefix + "wake" }

// listen hears of invalidations as nodes append them. A lost message costs only
// time, since the next message or poll shows the gap.
func (c *conn) listen() {
	for inspected := false; ; {
		if !c.BreakerOpen() {
			inspected = inspected || c.inspect()
			c.subscribe()
			c.log.wake() // Redis may be gone
		}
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
	// Only Close interrupts receiving. It must not be called while go-redis connects: it would
	// wait for a mutex, and such a wait stops the clock of a test under synctest.
	defer context.AfterFunc(c.life, func() { _ = sub.Close() })()
	for pinged := false; ; {
		received, err := sub.ReceiveTimeout(c.life, quietPolls*c.poll)
		switch message, ok := received.(*redis.Message); {
		case ok:
			c.log.applyMessage(message.Payload)
		case err == nil: // the subscription has begun, or the ping was answered
			c.log.wake()
		case pinged || !errors.Is(err, os.ErrDeadlineExceeded) || sub.Ping(c.life) != nil:
			return
		}
		pinged = err != nil
	}
}
