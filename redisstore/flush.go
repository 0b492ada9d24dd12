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

// closeTimeout is how long Close goes on trying to deliver what the fleet has not heard.
const closeTimeout = 3 * time.Second

func (c *conn) Invalidate(ctx context.Context, events []invalidation.Event) error {
	var err error
	// A page at a time, so that a large call neither times out nor overflows the outbox.
	for events := range slices.Chunk(events, page) {
		next := c.log.enqueue(events)
		if err == nil {
			err = c.await(ctx, next, c.timeLeft(ctx))
		}
		if err != nil {
			c.host.Log.Apply(invalidation.Now(), events)
		}
	}
	switch {
	case err == nil:
		c.awaitDelivery(ctx)
		return nil
	case c.life.Err() != nil:
		return fmt.Errorf("%w; the invalidation holds on this node only", errClosed)
	}
	return fmt.Errorf("%w; the invalidation holds on this node, and will reach the others later", err)
}

func (c *conn) Flush(ctx context.Context) error {
	for {
		err := c.flushLog(ctx)
		if err == nil { // that round may have found a new epoch, and queued again what Redis lost
			err = c.flushLog(ctx)
		}
		err = errors.Join(err, c.sendAllMissed(ctx))
		switch {
		case err == nil:
			return nil
		case c.life.Err() != nil:
			return errClosed
		case !sleep(ctx, retryInterval):
			return fmt.Errorf("%w: the fleet has not heard of every invalidation and release: %w", fleet.ErrUnavailable, ctx.Err())
		}
	}
}

// flushLog waits for the next round, which carries all that the outbox holds now.
func (c *conn) flushLog(ctx context.Context) error {
	if c.log.outbox.isEmpty() {
		return nil
	}
	next := c.log.enqueue(nil)
	select {
	case <-next.done:
		return next.err
	case <-ctx.Done():
		return ctx.Err()
	case <-c.life.Done():
		return errClosed
	}
}

func (c *conn) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	signal(c.log.retryNow) // Redis may be back, although the breaker is still open
	err := errors.Join(c.Flush(ctx), c.missed.overflow())
	if err != nil { // a deferred Close is seldom checked
		c.host.Logger.Error("doorstep: closing with work that the fleet has not heard of", "error", err)
	}
	for c.settling.Load() > 0 && !c.breaker.inOutage() && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}

	c.end()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		c.loops.Wait()
	}()
	_, _ = waitFor(ended, c.timeout) // a loop may be inside the client, waiting for a frozen server
	return err
}
