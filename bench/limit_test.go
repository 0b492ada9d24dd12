package bench_test

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"golang.org/x/time/rate"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/bucket"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// BenchmarkBucket finds one key's bucket in a table, where x/time/rate has only the one.
func BenchmarkBucket(b *testing.B) {
	eachSize(b, func(b *testing.B, entries int) {
		tokens, limiter := bucket.NewTokens(time.Nanosecond, 1e9, entries), rate.NewLimiter(1e9, 1e9)
		for i := range entries {
			tokens.Take(pathOf(i))
		}
		key := pathOf(entries / 2)
		granting := func(take func() bool) operation {
			return func() func() {
				return func() {
					if !take() {
						panic("refused")
					}
				}
			}
		}
		serialAndParallel(b, func(b *testing.B, goroutines int) {
			compare(b, goroutines, granting(func() bool { return tokens.Take(key).OK }), "rate", granting(limiter.Allow))
		})
	})
}

// BenchmarkQuota compares two whole middlewares, each of which sets its three headers.
func BenchmarkQuota(b *testing.B) {
	nothing := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	ours := kit.Door(b, doorstep.Config{}).Quota(doorstep.Quota{Requests: math.MaxInt32, Window: time.Hour})(nothing)
	peer := func(r *http.Request) (string, error) { return doorstep.ByPeer(r), nil }
	theirs := httprate.LimitBy(math.MaxInt32, time.Hour, peer)(nothing)
	serialAndParallel(b, func(b *testing.B, goroutines int) {
		compare(b, goroutines, requests(ours, among(1)), "httprate", requests(theirs, among(1)))
	})
}
