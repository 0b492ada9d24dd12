//go:build unix

package bench_test

import (
	"slices"
	"syscall"
	"testing"
	"time"
)

// compareCPU reports the processor time of subject, and its ratio to base as "x-" and baseName.
// The two alternate. subject is charged all that the process uses in its turns, the collector and
// background work included. base counts as its median turn, so that neither another process nor the
// collection of subject's garbage makes it look slower.
func compareCPU(b *testing.B, subject func(), baseName string, base func()) {
	var used time.Duration
	var baseCosts []float64
	base()
	start := time.Now()
	base()
	turn := max(int(200*time.Microsecond/(time.Since(start)+1)), 1) // calls, so few that most turns go uninterrupted
	b.ReportAllocs()
	b.ResetTimer()
	for left := b.N; left > 0; left -= batch {
		b.StartTimer()
		before := processCPU()
		for range min(left, batch) {
			subject()
		}
		used += processCPU() - before
		b.StopTimer()
		for n := min(left, batch); n > 0; n -= turn {
			calls, start := min(n, turn), time.Now()
			for range calls {
				base()
			}
			baseCosts = append(baseCosts, float64(time.Since(start))/float64(calls))
		}
	}
	slices.Sort(baseCosts)
	cost, baseCost := float64(used)/float64(b.N), baseCosts[len(baseCosts)/2]
	b.ReportMetric(0, "ns/op") // which hides the wall time
	b.ReportMetric(cost, "cpu-ns/op")
	b.ReportMetric(cost/baseCost, "x-"+baseName)
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // only bad arguments fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
