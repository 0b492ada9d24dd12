package redisstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"strconv"
	"time"

	"github.com/doorstep/doorstep/bucket"
)

var (
	takeScript  = load("take")
	countScript = load("count")
)

func (c *conn) Take(ctx context.Context, key string, interval time.Duration, burst int) (bucket.Decision, error) {
	micros := strconv.FormatInt(int64((interval+time.Microsecond-1)/time.Microsecond), 10)
	size := strconv.Itoa(burst)
	reply, err := c.call(ctx, takeScript, []string{c.key("b", key, sha256.Size)}, micros, size)
	if err != nil {
		return bucket.Decision{}, err
	}
	wait, err := strconv.ParseInt(reply[0], 10, 64)
	return bucket.Decision{OK: wait == 0, Wait: time.Duration(wait) * time.Microsecond}, err
}

func (c *conn) Count(ctx context.Context, key string, requests int, window time.Duration) (bucket.Decision, error) {
	reply, err := c.call(ctx, countScript, []string{c.key("q", key, sha256.Size)}, strconv.Itoa(requests), millis(window))
	if err != nil {
		return bucket.Decision{}, err
	}
	remaining, badCount := strconv.Atoi(reply[0])
	left, badTime := strconv.ParseInt(reply[1], 10, 64)
	d := bucket.Decision{OK: remaining >= 0, Remaining: max(remaining, 0), Wait: time.Duration(left) * time.Millisecond}
	return d, errors.Join(badCount, badTime)
}
