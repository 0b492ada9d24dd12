//go:build unix

package bench_test

import (
	"bytes"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/bench/internal/site"
	"github.com/doorstep/doorstep/bench/internal/static"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

var loadSite = sync.OnceValues(site.Load)

func theSite(b *testing.B) *site.Site {
	s, err := loadSite()
	if err != nil {
		b.Fatal(err)
	}
	return s
}

// typicalPage has about the mean size, both plain and as gzip.
const typicalPage = 35

var (
	uncompressed = doorstep.Policy{TTL: time.Hour}
	compressed   = doorstep.Policy{TTL: time.Hour, Compress: true}
)

// A crowd sends its visitors' requests in turn, into one reused writer.
type crowd struct {
	kit.Sink
	requests []*http.Request
	sent     int
}

// everyKind is how many visitors it takes to pair cookies, or none, with each Accept-Encoding.
const everyKind = 15

func newCrowd(visitors int, method string, headers ...string) *crowd {
	c := &crowd{requests: make([]*http.Request, visitors)}
	for i := range c.requests {
		c.requests[i] = site.Visitor(i)
		c.requests[i].Method = method
		kit.Add(c.requests[i].Header, headers...)
	}
	return c
}

func (c *crowd) send(h http.Handler, path string) {
	r := c.requests[c.sent%len(c.requests)]
	c.sent++
	r.URL.Path, r.RequestURI = path, path
	c.Serve(h, r)
}

// want fails unless the last answer was content, plain or as gzip.
func (c *crowd) want(b *testing.B, content []byte, gzip bool) {
	b.Helper()
	if gzip {
		if err := site.Check(c.Status, c.Header(), c.Body.Bytes(), content); err != nil {
			b.Fatal(err)
		}
	} else if c.Status != http.StatusOK || !bytes.Equal(c.Body.Bytes(), content) {
		b.Fatalf("got %d and %d bytes, which are not the page", c.Status, c.Body.Len())
	}
}

// answering returns a handler that writes content as it is.
func answering(content []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(content)
	})
}

// BenchmarkSite sends the site's requests through the whole chain, against [site.Static].
// Each case has a full cache, so that a miss evicts and the collector has a real heap to mark.
func BenchmarkSite(b *testing.B) {
	s := theSite(b)
	page := s.Page(typicalPage)
	packed := site.Gzip(page)
	baseline, small := site.Static(packed), s.AppendPage(nil, 0, len(packed))
	paths := make([]string, site.Pages)
	for i := range paths {
		paths[i] = site.Path(i)
	}
	unseen := 0
	one := func(int) string { return paths[0] }
	each := func(sent int) string { return paths[sent%len(paths)] }
	fresh := func(int) string { unseen++; return site.Path(site.Pages + unseen) }
	hits := func(c doorstep.Counts) uint64 { return c.MemoryHits + c.Bypasses["check"] }
	misses := func(c doorstep.Counts) uint64 { return c.Misses }
	bypasses := func(c doorstep.Counts) uint64 { return c.HandlerRuns - c.Misses }
	get := newCrowd(everyKind, "GET")
	for _, c := range []struct {
		name    string
		crowd   *crowd
		path    func(sent int) string
		outcome func(doorstep.Counts) uint64
		policy  doorstep.Policy
		handler http.Handler
		content []byte
		gzip    bool
	}{
		{"hit", get, one, hits, compressed, answering(page), page, true},
		{"bypass", newCrowd(everyKind, "GET", "Authorization: Bearer 9f8e7d6c5b4a"), one, bypasses, compressed, baseline, page, true},
		{"write", newCrowd(everyKind, "PUT", "Content-Type: application/json"), each, bypasses, compressed, baseline, page, true},
		{"miss", get, fresh, misses, uncompressed, answering(small), small, false}, // as many bytes as the baseline writes
		{"miss-of-16KB", get, fresh, misses, uncompressed, answering(page), page, false},
		{"miss-of-gzip", get, fresh, misses, uncompressed, baseline, page, true},
		{"miss-and-compress", get, fresh, misses, compressed, answering(page), page, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			door := kit.Door(b, doorstep.Config{MaxMemory: site.CacheSize, Languages: site.Languages})
			filling := static.Chain(door).Handler(answering(small))
			for _, path := range paths[1:] {
				get.send(filling, path)
			}
			h := static.Chain(door).Cache(c.policy).Handler(c.handler)
			request := func() { c.crowd.send(h, c.path(c.crowd.sent)) }
			for range everyKind {
				request()
			}
			runtime.GC()
			before, others := door.Stats().Counts, newCrowd(everyKind, "GET")
			compareCPU(b, request, "static", func() { others.send(baseline, paths[0]) })
			c.crowd.want(b, c.content, c.gzip)
			if n := c.outcome(door.Stats().Counts) - c.outcome(before); n != uint64(b.N) {
				b.Fatalf("%d of %d requests had the expected outcome", n, b.N)
			}
		})
	}
}

// BenchmarkHandlerRuns plays 400,000 of the site's requests from a cold start. It reports the share
// that ran the handler, over all and over the second half, and the share that was a page's first in its language,
// which no cache can spare. It plays them once, whatever -benchtime says.
func BenchmarkHandlerRuns(b *testing.B) {
	const requests = 400_000
	s, c := theSite(b), newCrowd(1000, "GET")
	door := kit.Door(b, doorstep.Config{MaxMemory: site.CacheSize, Languages: site.Languages})
	h, next := static.Chain(door).Cache(compressed).Handler(s), site.Popularity(1)
	seen, before := map[string]bool{}, s.Runs()
	var halfway int64
	for i := range requests {
		if i == requests/2 {
			halfway = s.Runs()
		}
		page := next()
		c.send(h, site.Path(page))
		seen[c.Header().Get("Content-Language")+site.Path(page)] = true
		if i%101 == 0 {
			c.want(b, s.Page(page), true)
		}
	}
	b.ReportMetric(0, "ns/op") // which includes the checks
	b.ReportMetric(100*float64(s.Runs()-before)/requests, "%runs")
	b.ReportMetric(100*float64(s.Runs()-halfway)/(requests/2), "%runs-warm")
	b.ReportMetric(100*float64(len(seen))/requests, "%first")
}
