package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// closePatience is how long Close goes on trying to deliver what the fleet has not heard.
const closePatience = 3 * time.Second

var errClosed = fmt.Errorf("%w: the door is closed", fleet.ErrUnavailable)

func (c *conn) Invalidate(ctx context.Context, events []invalidation.Event) error {
	var err error
	// A page at a time, so that a large call neither times out nor overflows the outbox.
	for events := range slices.Chunk(events, page) {
		b := c.log.outbox.add(appendMembers(nil, events))
		c.log.wake()
		if err == nil {
			err = c.awaitRound(ctx, b)
		}
		if err != nil {
			c.host.Log.Apply(invalidation.Now(), events)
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

func (c *conn) Flush(ctx context.Context) error {
	for {
		err := c.flushOnce(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("%w: the fleet has not heard everything yet: %w", fleet.ErrUnavailable, ctx.Err())
		case c.life.Err() != nil:
			return errClosed
		}
		time.Sleep(retryInterval)
	}
}

// flushOnce waits for the next round, which carries all that the outbox holds now.
func (c *conn) flushOnce(ctx context.Context) error {
	if c.log.outbox.pending() {
		b := c.log.outbox.add(nil)
		c.log.wake()
		select {
		case <-b.done:
			if b.err != nil {
				return b.err
			}
		case <-ctx.Done():
			return ctx.Err()
		case <-c.life.Done():
			return errClosed
		}
	}
	return c.releaseAll(c.insist, releasesAtOnce)
}

// drain delivers what is left once the conn's goroutines have ended. It tries even
// past an open breaker: nobody else will deliver it.
func (c *conn) drain() error {
	deadline := time.Now().Add(closePatience)
	call := func(k *call) ([]string, error) {
		if time.Now().After(deadline) {
			return nil, errTimeout
		}
		return c.bounded(k)
	}
	for {
		var lost []error
		if c.log.outbox.pending() {
			if err := c.log.round(call); err != nil {
				lost = append(lost, fmt.Errorf("doorstep: closed with invalidations that the fleet has not heard of: %w", err))
			}
		}
		if err := c.releaseAll(call, 1); err != nil {
			lost = append(lost, fmt.Errorf("doorstep: closed with locks or fingerprints that only their TTLs will clear: %w", err))
		}
		if lost == nil || time.Until(deadline) < retryInterval {
			return errors.Join(append(lost, c.pending.overflow())...)
		}
		time.Sleep(retryInterval)
	}
}
