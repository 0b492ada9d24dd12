package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/fleet"
)

// tripTimeouts is how many time-outs a round trip gets before it is written off.
// It outlasts its callers, so that a connection that is slow to set up gets there.
const tripTimeouts = 8

var (
	errNotTried  = fmt.Errorf("%w: it failed a moment ago", fleet.ErrUnavailable)
	errTimeout   = fmt.Errorf("%w: Redis did not answer in time", fleet.ErrUnavailable)
	errQueueFull = fmt.Errorf("%w: too many calls are waiting for Redis", fleet.ErrUnavailable)
)

// A call is one run of a script.
type call struct {
	ctx        context.Context // for its values only, which the client's hooks may want
	script     script
	keys, args []string
	withSource bool

	state atomic.Int32
	done  chan struct{}
	reply []string // set, like err, before done is closed
	err   error
}

// newCall ignores the caller's cancellation. The wait is short anyway, a client
// that leaves says nothing about Redis, and a lock that the script took must be known of.
func newCall(ctx context.Context, s script, keys []string, args ...string) *call {
	return &call{ctx: context.WithoutCancel(ctx), script: s, keys: keys, args: args, done: make(chan struct{})}
}

// A queued call is either sent by its lane, or withdrawn by a caller that has given up.
const (
	queued int32 = iota
	sent
	withdrawn
)

func (k *call) withdraw()     { k.state.CompareAndSwap(queued, withdrawn) }
func (k *call) wasSent() bool { return k.state.Load() == sent }

func (k *call) finish(reply []string, err error) {
	if err != nil && !errors.Is(err, fleet.ErrUnavailable) {
		err = fmt.Errorf("%w: %w", fleet.ErrUnavailable, err)
	}
	k.reply, k.err = reply, err
	close(k.done)
}

// result waits for the call, for limit at most.
func (k *call) result(limit time.Duration) (_ []string, waited time.Duration, err error) {
	if waited, err = waitFor(k.done, limit); err != nil {
		return nil, waited, err
	}
	return k.reply, waited, k.err
}

func (k *call) bytes() int { return callOverhead + totalLength(k.args) }

func totalLength(texts []string) (n int) {
	for _, text := range texts {
		n += len(text)
	}
	return n
}

// call runs a script for a request, within what is left of that request's time-out.
func (c *conn) call(ctx context.Context, s script, keys []string, args ...string) ([]string, error) {
	return c.do(newCall(ctx, s, keys, args...), c.timeLeft(ctx))
}

// insist runs a call with a whole time-out, whatever its request has spent.
func (c *conn) insist(k *call) ([]string, error) { return c.do(k, c.timeout) }

// do queues a call and waits for it, for limit at most. It never probes an open
// breaker; the log's loop does that, so that no request pays for it.
func (c *conn) do(k *call, limit time.Duration) ([]string, error) {
	if !c.worthTrying(k.ctx) {
		return nil, errNotTried
	}
	if limit <= 0 {
		return nil, errTimeout
	}
	c.laneOf(k).submit(k)
	reply, waited, err := k.result(limit)
	c.charge(k.ctx, waited, limit, err)
	// A call that never left our queue, or had only part of a time-out, says nothing of Redis.
	if k.withdraw(); k.wasSent() && (limit == c.timeout || !errors.Is(err, errTimeout)) {
		c.breaker.record(err)
	}
	return reply, err
}

// deliver runs a call that no request waits for, however long its queue is.
// Once the conn is closing, it waits only while that queue moves.
func (c *conn) deliver(k *call) error {
	l := c.laneOf(k)
	l.submit(k)
	select {
	case <-k.done:
		return k.err
	case <-c.life.Done():
	}
	for {
		if _, err := waitFor(k.done, c.timeout); err == nil {
			return k.err
		}
		if l.stalled() {
			k.withdraw()
			return errTimeout
		}
	}
}

// A caller is one of the ways to run a call.
type caller func(*call) ([]string, error)

// attempt runs a call for the log's loop, as the breaker's probe.
func (c *conn) attempt(k *call) (reply []string, err error) {
	began, noted := time.Now(), c.unshared.unreported()
	failure := c.breaker.probe(func() error {
		if reply, err = c.bounded(k); redis.HasErrorPrefix(err, "TRYAGAIN") {
			return nil // the log's slot is moving, and the others work
		}
		return err
	})
	if failure != nil {
		return nil, failure
	}
	c.unshared.report(noted)
	c.noteRoundTrip(time.Since(began))
	return reply, err
}

// bounded runs a call in no lane, whatever the breaker says, and waits one time-out at most.
func (c *conn) bounded(k *call) ([]string, error) {
	go c.send([]*call{k}, func() {})
	reply, _, err := k.result(c.timeout)
	return reply, err
}

// send executes a batch, and reports whether that ended in time. If not, it has
// called writeOff meanwhile: go-redis heeds no cancellation while it reads, so
// send may go on for seconds. It sets no deadline, because a client with
// ContextTimeoutEnabled would drop a connection whose handshake outlasts one.
func (c *conn) send(batch []*call, writeOff func()) (inTime bool) {
	ctx := context.Background()
	if len(batch) == 1 {
		ctx = batch[0].ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	overdue := time.AfterFunc(tripTimeouts*c.timeout, func() {
		cancel()
		writeOff()
	})
	execute(ctx, c.client, batch)
	return overdue.Stop()
}
