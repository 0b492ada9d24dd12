package bucket_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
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
			{0, "c", ok},
			{6 * s, "a", ok},
			{4 * s, "a", bucket.Decision{Wait: 6 * s}},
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
			{40 * s, "a", bucket.Decision{OK: true, Wait: 10 * s}}, // the second request still counts
			{0, "a", bucket.Decision{Wait: 10 * s}},
			{60 * s, "a", bucket.Decision{OK: true, Remaining: 1, Wait: 60 * s}},
		})
	})
}

func TestNoKeyExceedsItsRate(t *testing.T) {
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

func TestManyKeysStayWithinTheTable(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	tokens, windows := bucket.NewTokens(time.Millisecond, 1, 1000), bucket.NewWindows(1, time.Hour, 1000)
	for i := range 100_000 { // which would take over 10 MiB
		tokens.Take(strconv.Itoa(i))
		windows.Take(strconv.Itoa(i))
	}
	if grown := heap() - before; grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	runtime.KeepAlive(tokens)
	runtime.KeepAlive(windows)
}

// Each request is checked against the list of all that were admitted before it.
func TestWindowsAgainstAnExactLog(t *testing.T) {
	for _, limit := range []int{1, 2, 20, 64, 65, 100, 1000} {
		synctest.Test(t, func(t *testing.T) {
			rng, windows := rand.New(rand.NewPCG(uint64(limit), 0)), bucket.NewWindows(limit, time.Minute, 1)
			var admitted []time.Time
			var retry time.Time
			for range 300 {
				time.Sleep(time.Duration(rng.IntN(4)*rng.IntN(8)) * 2500 * time.Millisecond)
				for range rng.IntN(limit/2 + 3) {
					for len(admitted) > 0 && time.Since(admitted[0]) >= time.Minute {
						admitted = admitted[1:]
					}
					d := windows.Take("a")
					if !retry.IsZero() && d.OK == time.Now().Before(retry) {
						t.Fatalf("limit %d: got %+v, %v after the promised time", limit, d, time.Since(retry))
					}
					if d.OK {
						admitted, retry = append(admitted, time.Now()), time.Time{}
					} else {
						retry = time.Now().Add(d.Wait)
					}
					if n := len(admitted); !d.OK && n < limit || n > limit+(limit-1)/64 {
						t.Fatalf("limit %d: got %+v with %d in the window", limit, d, n)
					}
				}
			}
		})
	}
}

func TestAFullTableAdmitsNewcomersAndKeepsHeavyKeys(t *testing.T) {
	for _, size := range []int{1, 10, 200} {
		for _, limit := range []int{1, 3} {
			synctest.Test(t, func(t *testing.T) {
				for name, take := range map[string]func(string) bucket.Decision{
					"tokens":  bucket.NewTokens(time.Hour, limit, size).Take,
					"windows": bucket.NewWindows(limit, 24*time.Hour, size).Take,
				} {
					granted := make([]int, size)
					for i := range 20 * (size + 10) {
						time.Sleep(time.Millisecond)
						if !take(fmt.Sprint("new ", i)).OK {
							t.Fatalf("%s: newcomer %d was refused", name, i)
						}
						// The heavy keys arrive in the middle of the flood, and rest for a while.
						if heavy := i - 2*size; 0 <= heavy && (heavy < size || heavy > 10*size) {
							for take(fmt.Sprint("heavy ", heavy%size)).OK {
								granted[heavy%size]++
							}
						}
					}
					if slices.Min(granted) != limit || slices.Max(granted) != limit {
						t.Errorf("%s of %d keys: heavy keys got %v, want %d each", name, size, granted, limit)
					}
				}
			})
		}
	}
}

func TestAFloodAtLowPriorityLeavesTokensForOthers(t *testing.T) {
	for _, c := range []struct{ burst, wave, floodGap int }{{100, 80, 1}, {100, 20, 6}, {10, 8, 1}, {2, 1, 1}, {100, 0, 1}, {1, 0, 1}} {
		synctest.Test(t, func(t *testing.T) {
			const seconds, perSecond = 30, 100
			tokens, granted, refused := bucket.NewTokens(time.Second/perSecond, c.burst, 1), 0, 0
			for ms := 1; ms <= seconds*1000; ms++ {
				time.Sleep(time.Millisecond)
				if ms%c.floodGap == 0 && tokens.TakeAt("a", bucket.Low).OK {
					granted++
				}
				for i := 0; ms%3000 == 0 && i < c.wave; i++ {
					if tokens.Take("a").OK {
						granted++
					} else {
						refused++
					}
				}
			}
			if refused > 0 || granted > seconds*perSecond+c.burst || granted < seconds*perSecond {
				t.Errorf("%+v: %d Normal requests were refused, and %d tokens granted", c, refused, granted)
			}
			time.Sleep(time.Minute)
			for i := range c.burst {
				if !tokens.TakeAt("a", bucket.Low).OK {
					t.Fatalf("%+v: after the flood, the burst is %d", c, i)
				}
			}
		})
	}
}

func TestABucketOfOneTokenHoldsTheNextForARefusedRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := bucket.NewTokens(time.Second, 1, 1)
		flood := func(d time.Duration) {
			for range d / time.Millisecond {
				time.Sleep(time.Millisecond)
				tokens.TakeAt("a", bucket.Low)
			}
		}
		flood(2500 * time.Millisecond)
		flood(tokens.Take("a").Wait + 500*time.Millisecond)
		if !tokens.Take("a").OK {
			t.Error("the flood took the token")
		}
	})
}

func TestTheWaitAtLowPriorityIsTrue(t *testing.T) {
	for refusals := 1; refusals < 40; refusals++ {
		synctest.Test(t, func(t *testing.T) {
			tokens := bucket.NewTokens(time.Minute, 16, 1)
			var last bucket.Decision
			for range 16 + refusals {
				last = tokens.TakeAt("a", bucket.Low)
			}
			time.Sleep(last.Wait)
			if !tokens.TakeAt("a", bucket.Low).OK || tokens.TakeAt("a", bucket.Low).OK {
				t.Errorf("after %d refusals and %v, there is not exactly one token", refusals, last.Wait)
			}
		})
	}
}

func BenchmarkNewKeysInAFullTable(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			windows := bucket.NewWindows(20, time.Hour, size)
			for i := 0; b.Loop(); i++ {
				windows.Take(strconv.Itoa(i))
			}
		})
	}
}
