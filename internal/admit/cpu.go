package admit

import (
	"runtime/metrics"
)

const (
	// runQueueEvery is how often the length of the scheduler's queue is read, in seconds.
	runQueueEvery = 0.002
	// longRunQueue is the runnable goroutines for each CPU that make it long.
	longRunQueue = 4
)

// A runQueue watches the goroutines that wait for a CPU.
//
// A short handler that only computes is never interrupted, so its requests queue in Go's
// scheduler, where no gate sees them. While that queue is long, a run that has its slot
// yields once. The requests behind it then reach the gate, and the wait for a CPU is part
// of its latency, so the CPU is a bottleneck like any other. The length itself refuses
// nothing, and so it does no harm that it counts the whole process.
type runQueue struct {
	samples [2]metrics.Sample
	next    float64 // when to read them again
	long    bool
}

func (q *runQueue) isLong(now float64) bool {
	if now >= q.next {
		q.samples[0].Name, q.samples[1].Name = "/sched/goroutines/runnable:goroutines", "/sched/gomaxprocs:threads"
		metrics.Read(q.samples[:])
		q.long, q.next = q.samples[0].Value.Uint64() > longRunQueue*q.samples[1].Value.Uint64(), now+runQueueEvery
	}
	return q.long
}
