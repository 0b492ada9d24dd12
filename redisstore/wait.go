package redisstore

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

// waitSteps is how many turns at the CPU a wait gets before it can time out.
const waitSteps = 10

func (c *conn) worthTrying(ctx context.Context) bool {
	return c.life.Err() == nil && !c.BreakerOpen() && !fleet.BudgetOf(ctx).RedisFailed()
}

func (c *conn) timeLeft(ctx context.Context) time.Duration {
	return c.timeout - fleet.BudgetOf(ctx).Spent()
}

// await waits for done within what is left of the request's time-out.
func (c *conn) await(ctx context.Context, done <-chan struct{}) error {
	if !c.worthTrying(ctx) {
		return errNotTried
	}
	limit := c.timeLeft(ctx)
	waited, err := waitFor(done, limit)
	c.charge(ctx, waited, limit, err)
	return err
}

// charge puts a wait on the request's budget. A quick answer is free, so that a
// request may make any number of calls to a healthy Redis.
func (c *conn) charge(ctx context.Context, waited, limit time.Duration, err error) {
	if errors.Is(err, errTimeout) && limit == c.timeout {
		fleet.BudgetOf(ctx).MarkRedisFailed()
	} else if err != nil || !c.isQuick(waited) {
		fleet.BudgetOf(ctx).Spend(waited)
	}
}

func (c *conn) isQuick(roundTrip time.Duration) bool { return roundTrip <= c.timeout/waitSteps }

// waitFor waits for done, for limit at most, and returns how much of that to blame on Redis.
//
// In a process that is short of CPU, a reply can lie in its socket for longer than
// the limit, while a thousand goroutines take their turns before its reader. A plain
// timer would call that an outage. So the wait has steps, and goes to the back of
// the same queue after each. With CPU to spare that takes no time.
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
