// Package bench_test holds the Go benchmarks. Each runs its subject and a
// baseline in alternating batches, and reports the ratio of their times, which
// a busy machine disturbs far less than either.
package bench_test

import (
	"net/http"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep/internal/testing/kit"
)

// An operation returns what one goroutine is to call again and again.
type operation func() func()

const batch = 4096

// compare times subject, and reports its ratio to base as "x-" and baseName.
func compare(b *testing.B, goroutines int, subject operation, baseName string, base operation) {
	runSubject, runBase := subject.batches(goroutines), base.batches(goroutines)
	var baseTime time.Duration
	b.ReportAllocs()
	b.ResetTimer()
	for left := b.N; left > 0; left -= batch {
		b.StartTimer()
		runSubject(min(left, batch))
		b.StopTimer()
		start := time.Now()
		runBase(min(left, batch))
		baseTime += time.Since(start)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(baseTime), "x-"+baseName)
}

// batches returns a function that deals out n calls among the goroutines.
func (op operation) batches(goroutines int) func(n int) {
	calls := make([]func(), goroutines)
	for i := range calls {
		calls[i] = op()
	}
	return func(n int) {
		var wg sync.WaitGroup
		for i, call := range calls {
			wg.Go(func() {
				for range (n + i) / goroutines {
					call()
				}
			})
		}
		wg.Wait()
	}
}

// serialAndParallel runs a benchmark on one goroutine, and on one for each core.
func serialAndParallel(b *testing.B, run func(b *testing.B, goroutines int)) {
	b.Run("serial", func(b *testing.B) { run(b, 1) })
	b.Run("parallel", func(b *testing.B) { run(b, runtime.GOMAXPROCS(0)) })
}

// requests has h serve a browser's request, for the path that next returns, into a reused writer.
func requests(h http.Handler, next func() func() string, headers ...string) operation {
	return func() func() {
		var w kit.Sink
		r, path := kit.Browser("/"), next()
		kit.Add(r.Header, headers...)
		return func() {
			r.URL.Path = path()
			r.RequestURI = r.URL.Path
			w.Serve(h, r)
		}
	}
}
