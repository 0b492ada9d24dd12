package admit

import (
	"runtime"
	"runtime/metrics"
)

const (
	// cpuEvery is how often the run queue is read, unless requests are being refused.
	cpuEvery = 0.002
	// cpuWindow is the time over which the queue's longest is taken, since it fills in bursts.
	cpuWindow = 0.1
	// cpuDelay is how long the queue must take to get through, to count as an overload.
	cpuDelay = 0.05
	// cpuQueue is the runnable goroutines for each CPU that a request of normal priority may find in an overload.
	cpuQueue = 16
)

// A cpu watches Go's run queue. Requests to a short handler that only computes wait
// there, before any middleware, so no latency that a gate measures shows them.
//
// The queue's length counts the whole process, so alone it proves nothing. A burst, a collection or a
// busy neighbour does not keep it growing, and on synctest's clock it takes no time to get through.
type cpu struct {
	samples [2]metrics.Sample
	next    float64 // when to read them again

	began, longest, work float64 // of this window; work is the time in the gate's runs
	windows              int     // in a row, in which the queue was long
	early, record        float64 // its longest in the first two of those, and in all

	until   float64 // an overload lasts until then
	refused bool    // the last request
}

// isOutOfCPU reports that a request is to be refused. Each higher priority may find four times the queue.
func (g *Gate) isOutOfCPU(req Request, now float64) bool {
	c := &g.cpu
	if now < c.next && now >= c.until {
		return false
	}
	c.samples[0].Name, c.samples[1].Name = "/sched/goroutines/runnable:goroutines", "/sched/gomaxprocs:threads"
	metrics.Read(c.samples[:])
	procs := float64(c.samples[1].Value.Uint64())
	queue := float64(c.samples[0].Value.Uint64()) / procs
	if c.next = now + cpuEvery; now >= c.until {
		if c.keepsGrowing(queue, procs, now) {
			go g.timeRunQueue()
		}
		return false
	}
	room := float64(int(cpuQueue)<<(2*(min(max(req.Priority, -1), 1)+1))) / 4
	if req.NoWait || req.Refresh || req.HasStale {
		room = 1
	}
	if c.refused && queue <= room { // refusing has shortened the queue
		c.until = now + 1
	}
	c.refused = queue > room
	return c.refused
}

// keepsGrowing notes the queue's length for each CPU. At the end of a window, it reports whether the
// queue has doubled since it became long and is longer than ever, with the gate's runs as a likely cause.
func (c *cpu) keepsGrowing(queue, procs, now float64) bool {
	if c.longest = max(c.longest, queue); now-c.began < cpuWindow {
		return false
	}
	if c.windows++; c.longest < cpuQueue/2 {
		c.windows, c.early, c.record = 0, 0, 0
	} else if c.windows <= 2 {
		c.early = max(c.early, c.longest)
	}
	growing := c.longest > max(2*c.early, c.record, 2*cpuQueue) && c.windows > 2 && c.work > (now-c.began)*procs/8
	c.record, c.began, c.longest, c.work = max(c.record, c.longest), now, 0, 0
	return growing
}

// timeRunQueue goes to the back of the run queue, and begins an overload if it is still there after cpuDelay.
func (g *Gate) timeRunQueue() {
	timer := g.afterFunc(duration(cpuDelay), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.cpu = cpu{until: g.now() + 1}
	})
	runtime.Gosched()
	timer.Stop()
}
