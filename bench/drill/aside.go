//go:build linux

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/sync/singleflight"
)

// cacheAside is the baseline that a careful team writes: jittered TTLs, merged
// misses on each node, deletion after a write until it succeeds, and a fallback to the database.
// Its time-out and breaker have doorstep's settings.
type cacheAside struct {
	origin  *origin
	redis   *redis.Client
	retrier *redis.Client // apart, or its failed dials would make go-redis slow to reconnect the other
	breaker *gobreaker.CircuitBreaker[[]byte]
	misses  singleflight.Group
}

func newCacheAside(o *origin, addr string) *cacheAside {
	const timeout = 150 * time.Millisecond
	connect := func() *redis.Client {
		return redis.NewClient(&redis.Options{
			Addr: addr, DialTimeout: timeout, ReadTimeout: timeout, PoolTimeout: timeout, MaxRetries: -1, DialerRetries: 1,
		})
	}
	return &cacheAside{
		origin: o, redis: connect(), retrier: connect(),
		breaker: gobreaker.NewCircuitBreaker[[]byte](gobreaker.Settings{
			Timeout:      time.Second,
			ReadyToTrip:  func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= 5 },
			IsSuccessful: func(err error) bool { return err == nil || errors.Is(err, redis.Nil) },
		}),
	}
}

func (c *cacheAside) read(ctx context.Context, id int) ([]byte, error) {
	ctx, key := context.WithoutCancel(ctx), strconv.Itoa(id)
	if body, err := c.breaker.Execute(func() ([]byte, error) { return c.redis.Get(ctx, key).Bytes() }); err == nil {
		return body, nil
	}
	body, err, _ := c.misses.Do(key, func() (any, error) {
		body, err := c.origin.read(ctx, id)
		if err == nil {
			_ = c.try(func() error { return c.redis.Set(ctx, key, body, ttl-rand.N(ttl/10)).Err() }) // or the next read misses too
		}
		return body, err
	})
	return body.([]byte), err
}

func (c *cacheAside) write(ctx context.Context, id int) ([]byte, error) {
	body, err := c.origin.write(ctx, id)
	first, last := id, id
	if id == everything {
		first, last = 0, lastProduct
	}
	var keys []string
	for product := first; product <= last; product++ {
		keys = append(keys, strconv.Itoa(product))
		c.misses.Forget(strconv.Itoa(product)) // later reads must not join an earlier query
	}
	for batch := range slices.Chunk(keys, 1000) { // so that each call is well within the time-out
		c.unlink(context.WithoutCancel(ctx), batch)
	}
	return body, err
}

func (c *cacheAside) unlink(ctx context.Context, keys []string) {
	if c.try(func() error { return c.redis.Unlink(ctx, keys...).Err() }) != nil {
		go func() { // past the breaker, since other nodes' may close sooner
			for start := time.Now(); c.retrier.Unlink(ctx, keys...).Err() != nil && time.Since(start) < ttl; {
				time.Sleep(100 * time.Millisecond)
			}
		}()
	}
}

func (c *cacheAside) try(call func() error) error {
	_, err := c.breaker.Execute(func() ([]byte, error) { return nil, call() })
	return err
}
