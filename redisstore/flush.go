package redisstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// closePatience is how long Close goes on trying to deliver what the fleet has not heard.
const closePatience = 3 * time.Second

var errClosed = fmt.Errorf("%w: the door is closed", fleet.ErrUnavailable)

func (c *conn) Invalidate(ctx context.Context, tags []invalidation.Tag) error {
	events := invalidation.Events(invalidation.Hard, tags...)
	var err error
	// A page at a time, so that a large call neither times out nor overflows the outbox.
	for events := range slices.Chunk(events, page) {
		b := c.log.outbox.add(appendMembers(nil, events))
		c.log.wake()
		if err == nil {
			err = c.awaitRound(ctx, b)
		}
		if err != nil {
			for _, e := range events {
				c.host.Invalidate(e.Tag)
			}
		}
	}
	switch {
	case err == nil:
		return nil
	case c.life.Err() != nil:
		return fmt.Errorf("%w; the invalidation holds on this node only", errClosed)
	}
	return fmt.Errorf("%w; the invalidation holds on this node, and will reach the others later", err)
}

// awaitRound waits for b on behalf of a request.
func (c *conn) awaitRound(ctx context.Context, b *batch) error {
	if err := c.await(ctx, b.done); err != nil {
		return err
	}
	return b.err
}

// finish goes on trying for a while, even past an open breaker: nobody else will deliver these.
func (l *sharedLog) finish() {
	deadline := time.Now().Add(closePatience)
	for l.outbox.pending() {
		err := l.round(func(ctx context.Context, s script, keys []string, args ...string) ([]string, error) {
			return l.conn.bounded(ctx, s, keys, args)
		})
		if err != nil && time.Now().After(deadline) {
			l.conn.host.Logger.Error("doorstep: closing with invalidations that the fleet has not heard of", "error", err)
			return
		} else if err != nil {
			time.Sleep(retryInterval)
		}
	}
}
