package bucket_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/bucket"
)

func ExampleTokens() {
	tokens := bucket.NewTokens(time.Hour, 2, 1000)
	fmt.Println(tokens.Take("a").OK, tokens.Take("a").OK, tokens.Take("a").OK, tokens.Take("b").OK)
	// Output: true true false true
}

type step struct {
	after time.Duration
	key   string
	want  bucket.Decision
}

func play(t *testing.T, take func(string) bucket.Decision, steps []step) {
	t.Helper()
	for i, s := range steps {
		time.Sleep(s.after)
		if got := take(s.key); got != s.want {
			t.Errorf("step %d: got %+v, want %+v", i, got, s.want)
		}
	}
}

func TestTokens(t *testing.T) {
	const s = time.Second
	ok := bucket.Decision{OK: true}
	synctest.Test(t, func(t *testing.T) {
		play(t, bucket.NewTokens(10*s, 2, 2).Take, []step{
			{0, "a", ok}, {0, "a", ok},
			{0, "a", bucket.Decision{Wait: 10 * s}},
			{4 * s, "a", bucket.Decision{Wait: 6 * s}},
			{0, "b", ok},
			{0, "c", bucket.Decision{Crowded: true, Wait: 10 * s}},
			{6 * s, "a", ok},
			{4 * s, "c", ok},                       // b is full again, and can go
			{0, "a", bucket.Decision{Wait: 6 * s}}, // a was kept
			{time.Hour, "a", ok}, {0, "a", ok},
			{0, "a", bucket.Decision{Wait: 10 * s}},
		})
	})
}

func TestWindows(t *testing.T) {
	const s = time.Second
	synctest.Test(t, func(t *testing.T) {
		play(t, bucket.NewWindows(2, 60*s, 1).Take, []step{
			{5 * s, "a", bucket.Decision{OK: true, Remaining: 1, Wait: 60 * s}},
			{10 * s, "a", bucket.Decision{OK: true, Wait: 50 * s}},
			{10 * s, "a", bucket.Decision{Wait: 40 * s}},
			{0, "b", bucket.Decision{Crowded: true, Wait: 40 * s}},
			{40 * s, "a", bucket.Decision{OK: true, Remaining: 1, Wait: 60 * s}},
			{60 * s, "b", bucket.Decision{OK: true, Remaining: 1, Wait: 60 * s}},
		})
	})
}

func TestNoKeyExceedsItsRateHoweverCrowdedTheTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const burst = 3
		rng, tokens := rand.New(rand.NewPCG(1, 2)), bucket.NewTokens(time.Second, burst, 4)
		granted := map[int][]time.Time{}
		for range 5000 {
			time.Sleep(time.Duration(rng.IntN(4)/3*rng.IntN(1500)) * time.Millisecond)
			if key := rng.IntN(8); tokens.Take(strconv.Itoa(key)).OK {
				granted[key] = append(granted[key], time.Now())
			}
		}
		for key := range 8 {
			times := granted[key]
			if len(times) < 100 {
				t.Errorf("key %d got only %d tokens", key, len(times))
			}
			for i := range times {
				for j := i + burst; j < len(times); j++ {
					if span := times[j].Sub(times[i]); j-i+1 > burst+int(span/time.Second) {
						t.Fatalf("key %d got %d tokens in %v", key, j-i+1, span)
					}
				}
			}
		}
	})
}

func TestAMillionKeysStayWithinTheTable(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	tokens, windows := bucket.NewTokens(time.Millisecond, 1, 1000), bucket.NewWindows(1, time.Hour, 1000)
	for i := range 1_000_000 {
		tokens.Take(strconv.Itoa(i))
		windows.Take(strconv.Itoa(i))
	}
	if grown := heap() - before; grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	runtime.KeepAlive(tokens)
	runtime.KeepAlive(windows)
}
