package redisstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/bucket"
	"github.com/doorstep/doorstep/internal/fleet"
)

var (
	takeScript    = newScript(classCounter, "take")
	countScript   = newScript(classCounter, "former", "count")
	migrateScript = newScript(classCounter, "former", "migrate")
)

func (c *conn) Take(ctx context.Context, key string, interval time.Duration, burst int) (bucket.Decision, error) {
	micros := strconv.FormatInt(int64((interval+time.Microsecond-1)/time.Microsecond), 10)
	reply, err := c.call(ctx, takeScript, []string{c.key("b", key, sha256.Size)}, micros, strconv.Itoa(burst))
	if err != nil {
		return bucket.Decision{}, err
	}
	wait, err := strconv.ParseInt(reply[1], 10, 64)
	return bucket.Decision{OK: reply[0] == "ok", Wait: time.Duration(wait) * time.Microsecond}, err
}

func (c *conn) Count(ctx context.Context, q fleet.Quota) (bucket.Decision, error) {
	keys := []string{c.key("w", q.Key, sha256.Size), c.key("q", q.FormerKey, sha256.Size), c.key("s", q.FormerKey, sha256.Size)}
	args := []string{strconv.Itoa(q.Requests), millis(q.Window), strconv.Itoa(q.GroupSize)}
	if q.FormerKey != q.Key && c.slotted.Load() {
		former, err := c.call(ctx, migrateScript, keys[1:])
		if err != nil {
			return bucket.Decision{}, err
		}
		keys, args = keys[:1], append(args, former...)
	}
	reply, err := c.call(ctx, countScript, keys, args...)
	if redis.HasErrorPrefix(err, "CROSSSLOT") && len(keys) > 1 && q.FormerKey != q.Key {
		c.slotted.Store(true)
		return c.Count(ctx, q)
	}
	if err != nil {
		return bucket.Decision{}, err
	}
	remaining, badCount := strconv.Atoi(reply[0])
	wait, badTime := strconv.ParseInt(reply[1], 10, 64)
	d := bucket.Decision{OK: remaining >= 0, Remaining: max(remaining, 0), Wait: time.Duration(wait) * time.Microsecond}
	return d, errors.Join(badCount, badTime)
}
