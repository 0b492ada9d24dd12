//go:build unix

package bench_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/bench/internal/site"
	"github.com/doorstep/doorstep/bench/internal/static"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/middleware"
)

type wrapper = func(http.Handler) http.Handler

// A trial is one request, sent again and again, with and without something in front of its handler.
// It begins as a visitor's GET of 1 KB through the whole chain.
type trial struct {
	*testing.B
	door    *doorstep.Door
	chain   doorstep.Chain
	wrap    wrapper // in place of chain
	handler http.Handler
	request *http.Request
	body    []byte // the request's
	before  func() // is timed with each request
	status  int
}

func newTrial(b *testing.B) *trial {
	door := kit.Door(b, doorstep.Config{MaxBody: 9 << 20, SettleTime: doorstep.Off, Check: doorstep.Off})
	t := &trial{B: b, door: door, chain: static.Chain(door), request: site.Visitor(1), before: func() {}, status: http.StatusOK}
	t.request.URL.Path, t.request.RequestURI = "/pages/0", "/pages/0"
	t.handler = answering(t.json(1000))
	return t
}

func (t *trial) json(size int) []byte { return theSite(t.B).AppendPage(nil, 1, size) }

func (t *trial) add(headers ...string) { kit.Add(t.request.Header, headers...) }

// post makes the request a POST, whose body the handler reads.
func (t *trial) post(body []byte) {
	t.request.Method, t.request.ContentLength, t.body = http.MethodPost, int64(len(body)), body
	t.add("Content-Type: application/json")
	t.also(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
}

// also gives the handler something to do first.
func (t *trial) also(first http.HandlerFunc) {
	next := t.handler
	t.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { first(w, r); next.ServeHTTP(w, r) })
}

// measure compares the two, and fails unless the request ends with the outcome.
func (t *trial) measure(want doorstep.Outcome) {
	if t.wrap == nil {
		t.wrap = t.chain.Handler
	}
	var w, plain kit.Sink
	h, body, sent := t.wrap(t.handler), new(bytes.Reader), 0
	if t.body != nil {
		t.request.Body = io.NopCloser(body)
	}
	prepare := func() {
		body.Reset(t.body)
		if sent++; want == doorstep.Miss {
			t.request.URL.RawQuery = strconv.Itoa(sent)
		}
		t.before()
	}
	subject := func() { prepare(); w.Serve(h, t.request) }
	base := func() { body.Reset(t.body); plain.Serve(t.handler, t.request) }
	subject()
	subject()
	base()
	compareCPU(t.B, subject, "bare", base)

	prepare()
	observed, result := doorstep.Observe(t.request)
	w.Serve(h, observed)
	if got := result(); w.Status != t.status || got.Outcome != want {
		t.Fatalf("got %d as %+v, want %d as %q", w.Status, got, t.status, want)
	}
}

var devices = doorstep.Unchanged{Name: "devices", Key: "page", Fields: []string{"items"}}

// BenchmarkWideLayer times each layer alone. "adapter" wraps the handler anew for each request, as echo does.
func BenchmarkWideLayer(b *testing.B) {
	user := doorstep.PerUser(func(r *http.Request) string { return r.RemoteAddr })
	for _, c := range []struct {
		name string
		want doorstep.Outcome
		wrap func(*trial) wrapper
	}{
		{"chain", doorstep.Hit, func(t *trial) wrapper { return t.chain.Handler }},
		{"per-user", doorstep.Hit, func(t *trial) wrapper { return t.chain.For(user).Handler }},
		{"everyone", doorstep.Hit, func(t *trial) wrapper { return t.chain.For(doorstep.Everyone).Handler }},
		{"dry-run", doorstep.Bypass, func(t *trial) wrapper { return t.chain.DryRun(true).Handler }},
		{"empty-chain", doorstep.Bypass, func(t *trial) wrapper { return t.door.Chain().Handler }},
		{"Cache", doorstep.Hit, func(t *trial) wrapper { return middleware.Cache(t.door.Node(), doorstep.Public, uncompressed) }},
		{"Coalesce", doorstep.Miss, func(t *trial) wrapper { return middleware.Coalesce(t.door.Node(), doorstep.Public, doorstep.Flight{}) }},
		{"Limit", doorstep.Bypass, func(t *trial) wrapper { return middleware.Limit(t.door.Node(), doorstep.Rate{PerSecond: 1e9}) }},
		{"Ceiling", doorstep.Bypass, func(t *trial) wrapper { return middleware.Ceiling(t.door.Node(), 10) }},
		{"Adapt", doorstep.Bypass, func(t *trial) wrapper { return middleware.Adapt(t.door.Node(), doorstep.Adaptive{}) }},
		{"ETag", "", func(*trial) wrapper { return doorstep.ETag }},
		{"Quota", doorstep.Hit, func(t *trial) wrapper {
			quota := t.door.Quota(doorstep.Quota{Requests: math.MaxInt32, Window: time.Hour})
			return func(h http.Handler) http.Handler { return quota(t.chain.Handler(h)) }
		}},
		{"Lock", doorstep.Bypass, func(t *trial) wrapper {
			t.post(t.json(100))
			return t.door.Lock(doorstep.Lock{Key: func(r *http.Request) string { return r.URL.Path }}).Handler
		}},
		{"SkipUnchanged", doorstep.Skipped, func(t *trial) wrapper {
			t.post(t.json(100))
			t.status = http.StatusNoContent
			return t.door.SkipUnchanged(devices).Handler
		}},
	} {
		b.Run(c.name+"/once", func(b *testing.B) {
			t := newTrial(b)
			t.wrap = c.wrap(t)
			t.measure(c.want)
		})
		b.Run(c.name+"/adapter", func(b *testing.B) {
			t := newTrial(b)
			wrap := c.wrap(t)
			t.wrap = func(h http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { wrap(h).ServeHTTP(w, r) })
			}
			t.measure(c.want)
		})
	}
}

// A variant changes a trial, and says how its request must end.
type variant struct {
	name   string
	want   doorstep.Outcome
	change func(*trial)
}

var (
	hit    = variant{"hit", doorstep.Hit, func(*trial) {}}
	miss   = variant{"miss", doorstep.Miss, func(*trial) {}}
	bypass = variant{"bypass", doorstep.Bypass, func(t *trial) { t.add("Authorization: Bearer 9f8e7d6c5b4a") }}
	write  = variant{"write", doorstep.Bypass, func(t *trial) { t.request.Method = http.MethodDelete }}
)

func compress(t *trial) { t.chain = t.chain.Cache(compressed) }

func withoutGzip(t *trial) { compress(t); t.request.Header.Del("Accept-Encoding") }

// lastBytes asks for a range once the whole has been stored, since a range that misses passes through.
func lastBytes(t *trial) {
	new(kit.Sink).Serve(t.chain.Handler(t.handler), t.request)
	t.add("Range: bytes=-20")
	t.status = http.StatusPartialContent
}

func names(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = prefix + strconv.Itoa(i)
	}
	return all
}

// router has n routes, of which the trial's is one.
func router(n int, h http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/pages/{id}", h)
	for _, prefix := range names("/r", n-1) {
		mux.Handle(prefix+"/{id}", h)
	}
	return mux
}

// BenchmarkWideSize grows one thing at a time, to show any cost that grows faster than the job.
func BenchmarkWideSize(b *testing.B) {
	bodies := []int{100, 16_000, 800_000, 8_000_000}
	for _, axis := range []struct {
		name     string
		sizes    []int
		grow     func(t *trial, n int)
		variants []variant
	}{
		{"body", bodies, func(t *trial, n int) { t.handler = answering(t.json(n)) }, []variant{
			hit, miss, bypass,
			{"hit-gzip", doorstep.Hit, compress},
			{"hit-unpacked", doorstep.Hit, withoutGzip},
			{"miss-gzip", doorstep.Miss, compress},
			{"range", doorstep.Hit, lastBytes},
			{"range-unpacked", doorstep.Hit, func(t *trial) { withoutGzip(t); lastBytes(t) }},
			{"ETag", "", func(t *trial) { t.wrap = doorstep.ETag }},
		}},
		{"request-body", bodies, func(t *trial, n int) { t.post(t.json(n)) }, []variant{
			{"ReadOnly-hit", doorstep.Hit, func(t *trial) { t.chain = t.chain.ReadOnly() }},
			{"ReadOnly-miss", doorstep.Miss, func(t *trial) { t.chain = t.chain.ReadOnly() }},
		}},
		{"headers", []int{5, 60}, func(t *trial, n int) { // which the door does not know, so they are in the key
			clear(t.request.Header)
			for _, name := range names("X-Custom-", n) {
				t.add(name + ": some value")
			}
		}, []variant{hit, miss, bypass, write}},
		{"cookies", []int{5, 60}, func(t *trial, n int) {
			for _, name := range names("_ga_", n) {
				t.request.AddCookie(&http.Cookie{Name: name, Value: "GS2.1.s1750000000"}) //nolint:gosec // a request's has no attributes
			}
		}, []variant{hit, miss}},
		{"response-headers", []int{5, 60}, func(t *trial, n int) {
			all := names("X-Custom-", n)
			t.also(func(w http.ResponseWriter, _ *http.Request) {
				for _, name := range all {
					w.Header().Set(name, "some value")
				}
			})
		}, []variant{hit, miss}},
		{"tags", []int{1, 25, 256}, func(t *trial, n int) {
			tags := names("product:", n)
			t.also(func(_ http.ResponseWriter, r *http.Request) { doorstep.Tag(r.Context(), tags...) })
		}, []variant{hit, miss,
			{"hit-after-Invalidate", doorstep.Hit, func(t *trial) { t.before = func() { check(t.B, t.door.Invalidate(t.Context(), "other")) } }},
			{"hit-after-InvalidatePrefix", doorstep.Hit, func(t *trial) { t.before = func() { check(t.B, t.door.InvalidatePrefix(t.Context(), "/other")) } }},
		}},
		{"routes", []int{10, 1000}, func(t *trial, n int) { t.handler = router(n, t.handler) }, []variant{hit, miss, bypass}},
	} {
		for _, v := range axis.variants {
			for _, n := range axis.sizes {
				b.Run(fmt.Sprint(axis.name, "/", v.name, "/", n), func(b *testing.B) {
					t := newTrial(b)
					axis.grow(t, n)
					v.change(t)
					t.measure(v.want)
				})
			}
		}
	}
}

// BenchmarkWideCall times what is called without a request. The bare handler is only a yardstick here.
func BenchmarkWideCall(b *testing.B) {
	nothing := func(context.Context) error { return nil }
	for _, c := range []struct {
		name  string
		sizes []int
		call  func(t *trial, n int) func()
	}{
		{"Stats/routes", []int{10, 1000}, func(t *trial, n int) func() {
			h := t.chain.Handler(router(n+1, t.handler))
			for _, prefix := range names("/r", n) {
				doortest.Get(t, h, prefix+"/1").Want(http.StatusOK, doorstep.Miss)
			}
			return func() { t.door.Stats() }
		}},
		{"Invalidate/tags", []int{1, 25, 256}, func(t *trial, n int) func() {
			tags := names("product:", n)
			return func() { check(t.B, t.door.Invalidate(t.Context(), tags...)) }
		}},
		{"InvalidatePrefix/entries", []int{100, 10_000}, func(t *trial, n int) func() {
			fill(t.chain.Handler(t.handler), n)
			return func() { check(t.B, t.door.InvalidatePrefix(t.Context(), "/products/")) }
		}},
		{"Locker.Do/keys", []int{1, 10_000}, func(t *trial, n int) func() {
			lock, keys, i := t.door.Lock(doorstep.Lock{}), names("card:", n), 0
			return func() { i++; check(t.B, lock.Do(t.Context(), keys[i%n], nothing)) }
		}},
		{"Skipper.Do/bytes", []int{100, 16_000, 800_000}, func(t *trial, n int) func() {
			skipper, event, first := t.door.SkipUnchanged(devices), t.json(n), true
			return func() {
				if called, err := skipper.Do(t.Context(), event, nothing); err != nil || called != first {
					t.Fatalf("the write was called: %t; the error is %v", called, err)
				}
				first = false
			}
		}},
		{"doortest.Get/bytes", []int{100, 800_000}, func(t *trial, n int) func() {
			h := t.chain.Handler(answering(t.json(n)))
			doortest.Get(t, h, "/")
			return func() { doortest.Get(t, h, "/").Want(http.StatusOK, doorstep.Hit) }
		}},
		{"New/MiB", []int{64, 6400}, func(t *trial, n int) func() {
			return func() {
				door, err := doorstep.New(doorstep.Config{MaxMemory: int64(n) << 20})
				check(t.B, err)
				check(t.B, door.Close())
			}
		}},
	} {
		for _, n := range c.sizes {
			b.Run(fmt.Sprint(c.name, "=", n), func(b *testing.B) {
				t := newTrial(b)
				var w kit.Sink
				compareCPU(b, c.call(t, n), "bare", func() { w.Serve(t.handler, t.request) })
			})
		}
	}
}
