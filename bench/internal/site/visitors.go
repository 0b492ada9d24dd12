package site

import (
	"fmt"
	"math/rand/v2"
	"net/http"

	"github.com/doorstep/doorstep/internal/testing/kit"
)

// encodings are Accept-Encoding as Chrome, Safari and Go's client spell it.
var encodings = [...]string{"gzip, deflate, br, zstd", "gzip, deflate, br", "gzip"}

// Visitor returns the nth visitor's GET, as it leaves a balancer and a tracer. It has
// 17 headers, and four visitors in five have analytics cookies too.
func Visitor(n int) *http.Request {
	rng := rand.New(rand.NewPCG(uint64(n), 2))
	r := kit.Browser("/")
	r.Header.Set("Accept-Encoding", encodings[n%len(encodings)])
	r.Header.Set("Accept-Language", spellings[spellingOf(rand.New(rand.NewPCG(uint64(n), 4)))])
	r.Header.Set("X-Forwarded-For", fmt.Sprint("203.0.113.", rng.IntN(256)))
	r.Header.Set("X-Forwarded-Proto", "https")
	r.Header.Set("X-Forwarded-Port", "443")
	r.Header.Set("X-Amzn-Trace-Id", fmt.Sprintf("Root=1-%08x-%08x%016x", rng.Uint32(), rng.Uint32(), rng.Uint64()))
	r.Header.Set("Traceparent", fmt.Sprintf("00-%016x%016x-%016x-01", rng.Uint64(), rng.Uint64(), rng.Uint64()))
	if n%5 != 0 {
		r.Header.Set("Cookie", fmt.Sprintf("_ga=GA1.1.%d.%d; _ga_K3X9P2LM4Q=GS2.1.s%[2]d$o3$g1$t%[2]d$j60$l0$h0; _gid=GA1.2.%d.%[2]d; _fbp=fb.1.%[2]d000.%[4]d",
			rng.Uint32(), 1_750_000_000+rng.IntN(1e7), rng.Uint32(), rng.Uint64()))
	}
	return r
}

// Popularity returns a source of page numbers under Zipf's law, with an exponent of 1.01.
func Popularity(seed uint64) func() int {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 3)), 1.01, 1, Pages-1)
	return func() int { return int(zipf.Uint64()) }
}
