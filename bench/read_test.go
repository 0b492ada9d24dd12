package bench_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/bench/internal/static"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

var bare = static.Handler(1 << 10)

func pathOf(i int) string { return "/products/" + strconv.Itoa(i) }

// among returns paths that are drawn evenly from the first n.
func among(n int) func() func() string {
	paths := make([]string, n)
	for i := range paths {
		paths[i] = pathOf(i)
	}
	return func() func() string {
		i := rand.N(n)
		return func() string {
			if i += 7919; i >= n { // a prime stride, which visits every path
				i %= n
			}
			return paths[i]
		}
	}
}

// unseen returns paths that never repeat.
func unseen() func() func() string {
	var last atomic.Int64
	return func() func() string { return func() string { return pathOf(int(last.Add(1)) - 1) } }
}

func fill(h http.Handler, n int, headers ...string) {
	request := requests(h, unseen(), headers...)()
	for range n {
		request()
	}
	runtime.GC()
}

func eachSize(b *testing.B, run func(b *testing.B, entries int)) {
	for _, entries := range []int{10_000, 1_000_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) { run(b, entries) })
	}
}

// hits measures reads of one hot entry, and reads that are spread evenly over all.
func hits(b *testing.B, chain func(*doorstep.Door) http.Handler, headers ...string) {
	eachSize(b, func(b *testing.B, entries int) {
		door := kit.Door(b, doorstep.Config{MaxMemory: int64(entries) * 4 << 10})
		h := chain(door)
		fill(h, entries, headers...)
		for _, keys := range []int{1, entries} {
			paths := among(keys)
			b.Run(fmt.Sprint("read=", keys), func(b *testing.B) {
				serialAndParallel(b, func(b *testing.B, goroutines int) {
					compare(b, goroutines, requests(h, paths, headers...), "bare", requests(bare, paths, headers...))
				})
			})
		}
		if s := door.Stats(); s.HandlerRuns != uint64(entries)+s.Bypasses["check"] {
			b.Fatalf("%d requests were no hits", s.HandlerRuns-uint64(entries)-s.Bypasses["check"])
		}
	})
}

// tagged is the bare handler with two tags, and the given headers.
func tagged(headers ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		doorstep.Tag(r.Context(), "products", r.URL.Path)
		kit.Add(w.Header(), headers...)
		bare.ServeHTTP(w, r)
	})
}

func public(door *doorstep.Door) http.Handler { return static.Chain(door).Handler(tagged()) }

func BenchmarkHit(b *testing.B) { hits(b, public) }

// BenchmarkHitAgainstCanonicalNames has the cheapest bare handler for its baseline.
func BenchmarkHitAgainstCanonicalNames(b *testing.B) {
	h := public(kit.Door(b, doorstep.Config{}))
	fill(h, 1)
	compare(b, 1, requests(h, among(1)), "bare", requests(static.Spelling("Etag", 1<<10), among(1)))
}

func BenchmarkNotModified(b *testing.B) { hits(b, public, "If-None-Match: "+static.ETag) }

func BenchmarkVaryHit(b *testing.B) {
	hits(b, func(door *doorstep.Door) http.Handler {
		return static.Chain(door).Handler(tagged("Vary: Accept-Encoding"))
	})
}

func BenchmarkPerUserHit(b *testing.B) {
	user := doorstep.PerUser(func(r *http.Request) string { return r.Header["X-User"][0] })
	hits(b, func(door *doorstep.Door) http.Handler { return static.Chain(door).For(user).Handler(tagged()) }, "X-User: alice")
}

// BenchmarkMiss stores each response in a memory that is full, and so evicts another.
func BenchmarkMiss(b *testing.B) {
	eachSize(b, func(b *testing.B, entries int) {
		probe := kit.Door(b, doorstep.Config{})
		fill(static.Chain(probe).Handler(bare), 1)
		door := kit.Door(b, doorstep.Config{MaxMemory: int64(entries) * int64(probe.Stats().MemoryBytes)})
		h, paths := static.Chain(door).Handler(bare), unseen()
		requests(h, paths).batches(1)(entries)
		serialAndParallel(b, func(b *testing.B, goroutines int) {
			compare(b, goroutines, requests(h, paths), "bare", requests(bare, among(1)))
		})
		if s := door.Stats(); s.Misses != s.Requests {
			b.Fatalf("%d of %d requests were misses", s.Misses, s.Requests)
		}
	})
}

// BenchmarkFollower has 256 goroutines ask for one URL, whose handler yields until the rest have arrived.
func BenchmarkFollower(b *testing.B) {
	const herd = 256
	slow := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for range herd {
			runtime.Gosched()
		}
		bare.ServeHTTP(w, r)
	})
	eachSize(b, func(b *testing.B, entries int) {
		door := kit.Door(b, doorstep.Config{MaxMemory: int64(entries) * 4 << 10})
		fill(public(door), entries)
		h := door.Chain().For(doorstep.Public).Coalesce(doorstep.Flight{}).Handler(slow)
		serialAndParallel(b, func(b *testing.B, cores int) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
			before := door.Stats().Followers
			compare(b, herd, requests(h, among(1)), "bare", requests(bare, among(1)))
			b.ReportMetric(float64(door.Stats().Followers-before)/float64(b.N), "followers/op")
		})
	})
}
