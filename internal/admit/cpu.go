package admit

import (
	"runtime"
	"runtime/metrics"
	"slices"
)

const (
	// cpuEvery is how often the run queue is read, unless it limits the gate.
	cpuEvery = 0.002
	// cpuWindow is the time over which the queue's longest is taken, since it fills in bursts.
	cpuWindow = 0.1
	// cpuDelay is how long the queue must take to get through, for a probe.
	cpuDelay = 0.05
	// cpuProbe is how long requests are held back, to see whether the queue becomes short.
	cpuProbe = 0.25
	// cpuQueue is the runnable goroutines for each CPU at which the gate is then full.
	cpuQueue = 16
)

// A cpu watches Go's run queue. Requests to a short handler that only computes wait
// there, before any middleware, so no latency that a gate measures shows them.
//
// The queue's length counts the whole process, so alone it proves nothing. If it keeps growing, requests wait in the
// gate instead. Only if that shortens it were they its cause. On synctest's clock it takes no time to get through.
type cpu struct {
	samples [2]metrics.Sample
	next    float64 // when to read them again

	began, longest, work float64 // of this window; work is the time in the gate's runs
	windows              int     // in a row, in which the queue was long
	early, record        float64 // its longest in the first two of those, and in all

	until  float64 // it limits the gate until then
	limits bool    // it does so now
	room   float64 // for so many more runs
}

func (c *cpu) isFull() bool { return c.limits && c.room <= 0 }

// readCPU looks at the run queue, if that is due.
func (g *Gate) readCPU(now float64) {
	c := &g.cpu
	if c.limits = now < c.until; !c.limits && now < c.next {
		return
	}
	c.samples[0].Name, c.samples[1].Name = "/sched/goroutines/runnable:goroutines", "/sched/gomaxprocs:threads"
	metrics.Read(c.samples[:])
	queue, procs := float64(c.samples[0].Value.Uint64()), float64(c.samples[1].Value.Uint64())
	c.next, c.room = now+cpuEvery, cpuQueue*procs-queue
	switch {
	case c.limits && c.room > 0 && slices.ContainsFunc(g.waiters, func(t *Ticket) bool { return t.route.hasRoom() }):
		c.until, c.windows, c.early, c.record = now+1, 0, 0, 0
	case c.limits && queue/procs < 0.8*c.record: // it is still shrinking
		c.until, c.record = now+cpuProbe, queue/procs
	case !c.limits && c.keepsGrowing(queue/procs, procs, now):
		go g.timeRunQueue()
	}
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

// timeRunQueue goes to the back of the run queue, and begins a probe if it is still there after cpuDelay.
// After one that fails, the queue must grow by a fifth again.
func (g *Gate) timeRunQueue() {
	timer := g.afterFunc(duration(cpuDelay), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if c, now := &g.cpu, g.now(); now >= c.until {
			c.until, c.early = now+cpuProbe, c.record*0.6
		}
	})
	runtime.Gosched()
	timer.Stop()
}
