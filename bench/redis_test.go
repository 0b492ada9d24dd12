package bench_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

// A member is a door on a real Redis, whose round trips are counted.
type member struct {
	*doorstep.Door
	trips atomic.Int64
}

func join(b *testing.B, env redistest.Env, config doorstep.Config) *member {
	m, client := new(member), env.Client()
	client.AddHook(m)
	config.Shared = redisstore.New(client, "shop")
	m.Door = kit.Door(b, config)
	return m
}

func (m *member) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *member) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { m.trips.Add(1); return next(ctx, cmd) }
}

func (m *member) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { m.trips.Add(1); return next(ctx, cmds) }
}

// compare is the function of that name, against a plain GET of 1 KiB. It reports the round trips too.
func (m *member) compare(b *testing.B, env redistest.Env, subject operation) {
	client, ctx := env.Client(), b.Context()
	check(b, client.Set(ctx, "plain", make([]byte, 1<<10), 0).Err())
	serialAndParallel(b, func(b *testing.B, goroutines int) {
		before := m.trips.Load()
		compare(b, goroutines, subject, "GET", func() func() { return func() { check(b, client.Get(ctx, "plain").Err()) } })
		b.ReportMetric(float64(m.trips.Load()-before)/float64(b.N), "trips/op")
	})
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Error(err)
	}
}

func BenchmarkMemoryHitInAFleet(b *testing.B) {
	m := join(b, redistest.Single(b), doorstep.Config{})
	inFleet, alone := public(m.Door), public(kit.Door(b, doorstep.Config{}))
	fill(inFleet, 1)
	fill(alone, 1)
	serialAndParallel(b, func(b *testing.B, goroutines int) {
		compare(b, goroutines, requests(inFleet, among(1)), "alone", requests(alone, among(1)))
	})
}

// BenchmarkRedisHit reads through a node whose memory holds nothing.
func BenchmarkRedisHit(b *testing.B) {
	eachSize(b, func(b *testing.B, entries int) {
		env := redistest.Single(b)
		writer := join(b, env, doorstep.Config{})
		fill(public(writer.Door), entries)
		check(b, writer.Close()) // which waits for its writes

		m := join(b, env, doorstep.Config{MaxMemory: 1})
		m.compare(b, env, requests(public(m.Door), among(entries)))
		if s := m.Stats(); s.RedisHits < s.Requests-s.Requests/1000 { // two goroutines may meet in one entry
			b.Fatalf("%d of %d requests were hits in Redis", s.RedisHits, s.Requests)
		}
	})
}

// A feed sends telemetry through a Skipper, and counts the writes.
type feed struct {
	skipper *doorstep.Skipper
	writes  atomic.Int64
}

func newFeed(door *doorstep.Door) *feed {
	return &feed{skipper: door.SkipUnchanged(doorstep.Unchanged{Name: "devices", Key: "device", Fields: []string{"state", "firmware"}})}
}

func (f *feed) send(b *testing.B, device, state int) {
	event := fmt.Appendf(nil, `{"device":"d%d","state":"s%d","firmware":"1.2","at":%d}`, device, state, time.Now().UnixNano())
	_, err := f.skipper.Do(b.Context(), event, func(context.Context) error { f.writes.Add(1); return nil })
	check(b, err)
}

func BenchmarkSkip(b *testing.B) {
	const devices = 1000
	env := redistest.Single(b)
	m := join(b, env, doorstep.Config{})
	f := newFeed(m.Door)
	for device := range devices {
		f.send(b, device, 0)
	}
	m.compare(b, env, func() func() { return func() { f.send(b, rand.N(devices), 0) } })
	if n := f.writes.Load(); n != devices {
		b.Fatalf("%d repeats were written", n-devices)
	}
}

// BenchmarkTelemetry has 20,000 known devices send 100,000 events, of which 5% change something.
func BenchmarkTelemetry(b *testing.B) {
	const devices, events = 20_000, 100_000
	env := redistest.Single(b)
	client, f := env.Client(), newFeed(join(b, env, doorstep.Config{}).Door)
	used := func() float64 {
		bytes, err := strconv.ParseFloat(client.(*redis.Client).InfoMap(b.Context(), "memory").Item("Memory", "used_memory"), 64)
		check(b, err)
		return bytes
	}
	f.send(b, 0, 0) // which loads the scripts
	before := used()
	for device := range devices {
		f.send(b, device, 0)
	}
	size := (used() - before) / devices

	f.writes.Store(0)
	states, changes, rng := make([]int, devices), 0, rand.New(rand.NewPCG(1, 1))
	for b.Loop() {
		for i := range events {
			device := rng.IntN(devices)
			if i%20 == 0 {
				states[device]++
				changes++
			}
			f.send(b, device, states[device])
		}
	}
	b.ReportMetric(size, "redis-B/device")
	b.ReportMetric(float64(changes)/float64(b.N), "changes/op")
	b.ReportMetric(float64(f.writes.Load())/float64(b.N), "writes/op")
}
