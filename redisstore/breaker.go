package redisstore

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"
)

// A breaker stops the calls to a Redis that is failing. Requests' calls can fail
// for reasons of their own, such as a cold connection or one dead master of a
// Cluster, so they only raise the suspicion. The probe, which is the log's
// exchange and waits in no queue, must fail too.
type breaker struct {
	circuit   *gobreaker.TwoStepCircuitBreaker[struct{}]
	onFailure func()

	open         atomic.Bool  // from the opening until a probe succeeds
	answered     atomic.Bool  // a probe has succeeded at some time
	warmed       atomic.Bool  // see noteRoundTrip; an outage resets it
	failedProbes atomic.Int64 // in a row
	cause        atomic.Pointer[error]
	closedAt     atomic.Pointer[time.Time]
}

func newBreaker(log *slog.Logger, failures int, retry time.Duration, onFailure func()) *breaker {
	b := &breaker{onFailure: onFailure}
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout: retry,
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			probes := int(b.failedProbes.Load())
			return probes > 0 && max(probes, int(counts.ConsecutiveFailures)) >= failures
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			b.open.Store(to != gobreaker.StateClosed)
			if from == gobreaker.StateClosed {
				log.Warn("doorstep: Redis is failing; the breaker is open and this node serves alone", "error", *b.cause.Load())
			} else if to == gobreaker.StateClosed {
				b.warmed.Store(false)
				b.closedAt.Store(new(time.Now()))
				log.Info("doorstep: Redis is back; the breaker is closed")
			}
		},
	})
	return b
}

// probe calls try, unless the breaker is open and has tried a moment ago. Every error counts.
func (b *breaker) probe(try func() error) error {
	done, err := b.circuit.Allow()
	if err != nil {
		return errNotTried
	}
	if err = try(); err == nil {
		b.answered.Store(true)
		b.failedProbes.Store(0)
	} else {
		b.cause.Store(&err)
		b.failedProbes.Add(1)
		b.onFailure()
	}
	done(err)
	return err
}

// record counts a request's call. An error that Redis sent, such as TRYAGAIN or
// OOM, concerns that call alone.
func (b *breaker) record(err error) {
	_, fromRedis := errors.AsType[redis.Error](err)
	if fromRedis || b.open.Load() {
		return
	}
	if done, refused := b.circuit.Allow(); refused == nil {
		done(err)
	}
	if err != nil {
		b.onFailure()
	}
}

// recovering reports whether the breaker is open, or has only just closed.
func (b *breaker) recovering() bool {
	at := b.closedAt.Load()
	return b.open.Load() || at != nil && time.Since(*at) < time.Second
}
