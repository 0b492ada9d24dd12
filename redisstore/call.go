package redisstore

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"

	"github.com/doorstep/doorstep/internal/fleet"
)

// maxAbandoned bounds the calls that timed out but still hold a connection.
const maxAbandoned = 1024

var (
	errNotTried = fmt.Errorf("%w: it failed a moment ago", fleet.ErrUnavailable)
	errTimeout  = fmt.Errorf("%w: Redis did not answer in time", fleet.ErrUnavailable)
)

//go:embed lua
var sources embed.FS

// A script is a Lua script whose reply is a list of at least one string.
type script struct {
	source, hash string
	// repeats is how often it may be sent again, at once, on a dead connection.
	repeats int
}

func load(name string) script {
	source, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return script{source: string(source), hash: redis.NewScript(string(source)).Hash()}
}

// once is a command that the client must not send again: it may have run
// although its answer was lost, and would then count twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func (s script) run(ctx context.Context, client redis.UniversalClient, keys, args []string) ([]string, error) {
	send := func(verb, script string) ([]string, error) {
		words := append(make([]any, 0, 3+len(keys)+len(args)), verb, script, strconv.Itoa(len(keys)))
		for _, list := range [...][]string{keys, args} {
			for _, word := range list {
				words = append(words, word)
			}
		}
		cmd := redis.NewCmd(ctx, words...)
		if err := client.Process(ctx, once{cmd}); err != nil {
			return nil, err
		}
		return cmd.StringSlice()
	}
	reply, err := send("evalsha", s.hash)
	for range s.repeats {
		if !isDeadConnection(err) {
			break
		}
		reply, err = send("evalsha", s.hash)
	}
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		reply, err = send("eval", s.source)
	}
	if err == nil && len(reply) == 0 {
		err = errors.New("an empty reply")
	}
	return reply, err
}

func isDeadConnection(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
}

// call runs a script for a request. It never probes an open breaker; the log's
// loop does that, so that no request pays for it.
func (c *conn) call(ctx context.Context, s script, keys []string, args ...string) ([]string, error) {
	if !c.worthTrying(ctx) {
		return nil, errNotTried
	}
	reply, err := c.attempt(ctx, s, keys, args...)
	if err != nil {
		fleet.BudgetOf(ctx).MarkRedisFailed()
	}
	return reply, err
}

func (c *conn) worthTrying(ctx context.Context) bool {
	return c.life.Err() == nil && !c.BreakerOpen() && !fleet.BudgetOf(ctx).RedisFailed()
}

// attempt runs a script, and tells the breaker how it went.
func (c *conn) attempt(ctx context.Context, s script, keys []string, args ...string) ([]string, error) {
	done, err := c.breaker.circuit.Allow()
	if err != nil {
		return nil, errNotTried
	}
	reply, err := c.bounded(ctx, s, keys, args)
	if err != nil {
		c.breaker.cause.Store(&err)
		// A Cluster client looks for a new master only when it retries, which ours never do.
		if cluster, ok := c.client.(interface{ ReloadState(context.Context) }); ok {
			cluster.ReloadState(c.life)
		}
	}
	done(err)
	return reply, err
}

// bounded waits one time-out at most. By default go-redis heeds no context while
// it reads, so the call is made on a goroutine that can be left behind.
//
// The caller's cancellation is ignored. The wait is short anyway, a client that
// leaves says nothing about Redis, and a lock that the script took must be known of.
func (c *conn) bounded(ctx context.Context, s script, keys, args []string) ([]string, error) {
	if c.breaker.abandoned.Load() >= maxAbandoned {
		return nil, errTimeout
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.timeout)
	defer cancel()
	var (
		reply    []string
		err      error
		answered = make(chan struct{})
		decided  atomic.Bool // whichever side sets it first says how the call ended
	)
	go func() {
		reply, err = s.run(ctx, c.client, keys, args)
		if close(answered); decided.Swap(true) {
			c.breaker.abandoned.Add(-1)
		}
	}()
	select {
	case <-answered:
	case <-ctx.Done():
		if !decided.Swap(true) {
			c.breaker.abandoned.Add(1)
			return nil, errTimeout
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", fleet.ErrUnavailable, err)
	}
	return reply, nil
}

type breaker struct {
	circuit   *gobreaker.TwoStepCircuitBreaker[struct{}]
	open      atomic.Bool // from the opening until a probe succeeds
	cause     atomic.Pointer[error]
	abandoned atomic.Int64
}

func newBreaker(log *slog.Logger, failures int, retry time.Duration) *breaker {
	b := new(breaker)
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     retry,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return int(counts.ConsecutiveFailures) >= failures },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			b.open.Store(to != gobreaker.StateClosed)
			if from == gobreaker.StateClosed {
				log.Warn("doorstep: Redis is failing; the breaker is open and this node serves alone", "error", *b.cause.Load())
			} else if to == gobreaker.StateClosed {
				log.Info("doorstep: Redis is back; the breaker is closed")
			}
		},
	})
	return b
}

// millis formats a lifetime for Redis, rounding up, since zero is no lifetime.
func millis(d time.Duration) string {
	return strconv.FormatInt(max(int64((d+time.Millisecond-1)/time.Millisecond), 1), 10)
}
