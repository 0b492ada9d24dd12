package redisstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/fleet"
)

var (
	errNotTried  = fmt.Errorf("%w: it failed a moment ago", fleet.ErrUnavailable)
	errTimeout   = fmt.Errorf("%w: Redis did not answer in time", fleet.ErrUnavailable)
	errQueueFull = fmt.Errorf("%w: too many calls are waiting for Redis", fleet.ErrUnavailable)
	errClosed    = fmt.Errorf("%w: the door is closed", fleet.ErrUnavailable)
)

// An outcome is the result of work in the background.
type outcome struct {
	done chan struct{}
	err  error // set before done is closed
}

func newOutcome() *outcome { return &outcome{done: make(chan struct{})} }

// A call is one run of a script.
type call struct {
	ctx        context.Context // for its values only, which the client's hooks may want
	script     script
	keys, args []string
	withSource bool

	state atomic.Int32
	outcome
	reply []string // set before done is closed
}

// newCall ignores ctx's cancellation. The wait is short anyway, a client's disconnect
// is no failure of Redis, and the caller must learn of a lock that the script took.
func newCall(ctx context.Context, s script, keys []string, args ...string) *call {
	return &call{ctx: context.WithoutCancel(ctx), script: s, keys: keys, args: args, outcome: *newOutcome()}
}

// A queued call is either sent by its lane, or withdrawn by a caller that has given up.
const (
	queued int32 = iota
	sent
	withdrawn
)

func (k *call) wasSent() bool { return k.state.Load() == sent }

func (k *call) finish(reply []string, err error) {
	if err != nil && !errors.Is(err, fleet.ErrUnavailable) {
		err = fmt.Errorf("%w: %w", fleet.ErrUnavailable, err)
	}
	k.reply, k.err = reply, err
	close(k.done)
}

// call runs a script for a request, within what is left of that request's time-out.
func (c *conn) call(ctx context.Context, s script, keys []string, args ...string) ([]string, error) {
	return c.do(newCall(ctx, s, keys, args...), c.timeLeft(ctx))
}

// do queues a call and waits for its reply, for limit at most.
func (c *conn) do(k *call, limit time.Duration) (reply []string, err error) {
	if limit > 0 && c.worthTrying(k.ctx) {
		c.submit(k)
	}
	if err = c.await(k.ctx, &k.outcome, limit); err == nil {
		reply = k.reply
	}
	k.state.CompareAndSwap(queued, withdrawn)

	_, fromRedis := errors.AsType[redis.Error](err)
	switch {
	case err == nil:
		c.breaker.failures.Store(0)
	case fromRedis: // such as OOM or TRYAGAIN, which concern this call alone
	case !k.wasSent(), limit < c.timeout && errors.Is(err, errTimeout): // it was not sent, or had less than a whole time-out
	default:
		c.breaker.failures.Add(1)
		c.reloadSlots()
		c.log.wake()
	}
	return reply, err
}

// deliver runs a call that no request waits for, however long its queue is.
func (c *conn) deliver(k *call) error {
	c.submit(k)
	select {
	case <-k.done:
		return k.err
	case <-c.life.Done():
		return errClosed
	}
}

func (c *conn) worthTrying(ctx context.Context) bool {
	return c.life.Err() == nil && !c.BreakerOpen() && !fleet.BudgetOf(ctx).RedisFailed()
}

// timeLeft returns what the request has not yet spent of its time-out.
func (c *conn) timeLeft(ctx context.Context) time.Duration {
	return c.timeout - fleet.BudgetOf(ctx).Spent()
}

// await waits for o, for limit at most, and charges the wait to the request's budget.
// A quick answer is free, so a request may make any number of calls to a healthy Redis.
func (c *conn) await(ctx context.Context, o *outcome, limit time.Duration) error {
	if !c.worthTrying(ctx) {
		return errNotTried
	}
	waited, err := waitFor(o.done, limit)
	if err == nil {
		err = o.err
	}
	if errors.Is(err, errTimeout) && limit == c.timeout {
		fleet.BudgetOf(ctx).MarkRedisFailed()
	} else if err != nil || !c.isQuick(waited) {
		fleet.BudgetOf(ctx).Spend(waited)
	}
	return err
}

func (c *conn) isQuick(roundTrip time.Duration) bool { return roundTrip <= c.timeout/waitSteps }

// waitSteps is how many turns at the CPU a wait gets before it can time out.
const waitSteps = 10

// waitFor waits for done, for limit at most, and returns how much of that to blame on Redis.
//
// In a process that is short of CPU, a reply can lie in its socket for longer than
// the limit, while a thousand goroutines run before its reader does. One timer would
// take that for an outage. So the wait has steps, and yields to those goroutines
// after each step. With CPU to spare, yielding takes no time.
func waitFor(done <-chan struct{}, limit time.Duration) (waited time.Duration, _ error) {
	if limit <= 0 {
		return 0, errTimeout
	}
	began := time.Now()
	for step := range time.Duration(waitSteps) {
		left := limit - time.Since(began)
		select {
		case <-done:
			return min(time.Since(began), limit*(step+1)/waitSteps), nil
		case <-time.After(max(left/(waitSteps-step), limit/100)):
			runtime.Gosched()
		}
	}
	return limit, errTimeout
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
