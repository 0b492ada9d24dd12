//go:build !race

package admit

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// The simulations run on one goroutine, so the race detector would only slow them.

// A curve gives a quantity at each second of a scenario.
type curve func(second float64) float64

func flat(v float64) curve { return func(float64) float64 { return v } }

// step is base, but for other from one second until another.
func step(base, other, from, until float64) curve {
	return func(s float64) float64 {
		if s >= from && s < until {
			return other
		}
		return base
	}
}

func ramp(first, last, length float64) curve {
	return func(s float64) float64 { return first + (last-first)*min(s/length, 1) }
}

// pulse is peak for the last width seconds of each period.
func pulse(base, peak, width, period float64) curve {
	return func(s float64) float64 { return step(base, peak, period-width, period)(math.Mod(s, period)) }
}

// A load is Poisson arrivals with lognormal costs.
type load struct {
	Request
	perSecond curve
	costMs    curve
	spread    float64 // sigma; 0.5 if zero
	burst     int     // further arrivals at once, every third second
	fails     bool    // each run ends in an error
	protected float64 // the share that must be answered
}

// An originKind says what an origin does with more runs than it has workers.
type originKind string

const (
	pooled    originKind = "pooled"    // queues them
	thrashing originKind = "thrashing" // slows each by more than the number that it found when it began
	sharing   originKind = "sharing"   // divides its time among those that run at each moment, as a CPU does
)

type scenario struct {
	name    string
	length  float64
	nodes   int
	kind    originKind
	workers curve
	loads   []load

	minGoodput float64
	maxWait    time.Duration
}

type score struct {
	goodput   float64       // work answered in time, as a share of what the origin could have done
	wait      time.Duration // the 99th percentile of an answer's latency beyond its cost
	refusal   time.Duration // the median time to a refusal
	protected float64       // the share of the protected requests that were answered
}

type event struct {
	at time.Duration
	do func()
}

// An agenda is a heap of events, with the earliest first.
type agenda []event

func (a *agenda) push(e event) {
	*a = append(*a, e)
	h, i := *a, len(*a)-1
	for ; i > 0 && e.at < h[(i-1)/2].at; i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i] = e
}

func (a *agenda) pop() event {
	h, n := *a, len(*a)-1
	first, i := h[0], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if h[child+1].at < h[child].at {
			child++
		}
		if h[n].at <= h[child].at {
			break
		}
		h[i] = h[child]
	}
	h[i], *a = h[n], h[:n]
	return first
}

type call struct {
	ticket                    Ticket
	load                      *load
	node                      *simNode
	sent, cost                time.Duration
	due                       float64 // the progress at which a sharing origin has done it
	inService, gaveUp, closed bool
}

type simNode struct {
	gate    *Gate
	waiting []*call
}

// A simulation plays a scenario as discrete events, on a clock of its own.
type simulation struct {
	scenario
	now    time.Duration
	agenda agenda
	nodes  []*simNode

	busy    int
	backlog []*call

	// A sharing origin's runs, the nearest to its end first, and the work that a run begun at zero would have had.
	running  []*call
	progress float64
	shared   time.Duration // when progress was last brought up to date
	plans    int

	offered           []float64
	work              float64
	waits, refusals   []time.Duration
	protected, served float64
}

const warmUp = 5 * time.Second

func simulate(sc scenario, seed uint64) score {
	s := &simulation{scenario: sc, offered: make([]float64, int(sc.length)+1)}
	phase := time.Duration(rand.New(rand.NewPCG(seed, 99)).Int64N(int64(time.Hour)))
	for range max(sc.nodes, 1) {
		gate := Adaptive(1, 10000, 0)
		gate.now = func() time.Duration { return phase + s.now }
		s.nodes = append(s.nodes, &simNode{gate: gate})
	}
	for i := range sc.loads {
		s.generate(&sc.loads[i], rand.New(rand.NewPCG(seed, uint64(i))))
	}
	for len(s.agenda) > 0 {
		e := s.agenda.pop()
		s.now = e.at
		e.do()
	}
	var possible float64
	for second, work := range s.offered {
		possible += min(work, math.Floor(sc.workers(float64(second))))
	}
	return score{s.work / possible, percentile(s.waits, 99), percentile(s.refusals, 50), (s.served + 1e-9) / (s.protected + 1e-9)}
}

func percentile(all []time.Duration, p int) time.Duration {
	if len(all) == 0 {
		return 0
	}
	slices.Sort(all)
	return all[len(all)*p/100]
}

func (s *simulation) after(d time.Duration, do func()) { s.agenda.push(event{s.now + d, do}) }

func (s *simulation) second() float64 { return math.Floor(s.now.Seconds()) }

func (s *simulation) generate(l *load, rng *rand.Rand) {
	var arrive func()
	nextBurst := 3.0
	arrive = func() {
		if s.second() >= s.length {
			return
		}
		if l.perSecond(s.second()) == 0 {
			s.after(time.Second, arrive)
			return
		}
		n := 1
		if s.second() >= nextBurst {
			n, nextBurst = 1+l.burst, nextBurst+3
		}
		for range n {
			s.send(l, rng)
		}
		s.after(seconds(rng.ExpFloat64()/l.perSecond(s.second())), arrive)
	}
	s.after(0, arrive)
}

func (s *simulation) send(l *load, rng *rand.Rand) {
	mean, sigma := l.costMs(s.second())/1000, max(l.spread, 0.5)
	c := &call{load: l, node: s.nodes[rng.IntN(len(s.nodes))], sent: s.now}
	c.cost = seconds(mean * math.Exp(sigma*rng.NormFloat64()-sigma*sigma/2))
	if s.now >= warmUp && !l.fails {
		s.offered[int(s.second())] += c.cost.Seconds()
		if l.protected > 0 {
			s.protected++
		}
	}
	c.node.gate.Ask(&c.ticket, l.Request)
	c.node.waiting = append(c.node.waiting, c)
	if c.ticket.state == queued {
		s.after(c.ticket.place.patience, func() {
			if c.ticket.state == queued {
				c.ticket.leaveQueue(true)
				s.wake(c.node)
			}
		})
	}
	s.wake(c.node)
	timeout := seconds(max(1, 10*mean))
	if onTime := c.inService && s.kind == pooled && c.cost < timeout; !onTime && c.ticket.state != refused {
		s.after(timeout, func() { s.giveUp(c) })
	}
}

// wake moves on the calls that have left a node's queue.
func (s *simulation) wake(n *simNode) {
	if len(n.waiting) == len(n.gate.queue.waiters) {
		return
	}
	n.waiting = slices.DeleteFunc(n.waiting, func(c *call) bool {
		switch c.ticket.state {
		case queued:
			return false
		case working:
			s.backlog = append(s.backlog, c)
		default:
			s.refusals = append(s.refusals, s.now-c.sent)
		}
		return true
	})
	s.serve()
}

func (s *simulation) serve() {
	workers := math.Floor(s.workers(s.second()))
	for len(s.backlog) > 0 && (s.kind != pooled || float64(s.busy) < workers) {
		c := s.backlog[0]
		s.backlog = s.backlog[1:]
		if c.closed {
			continue
		}
		s.busy++
		c.inService = true
		switch s.kind {
		case pooled:
			s.after(c.cost, func() { s.end(c) })
		case thrashing:
			s.after(time.Duration(float64(c.cost)*math.Pow(max(float64(s.busy)/workers, 1), 1.3)), func() { s.end(c) })
		case sharing:
			s.share(func() {
				c.due = s.progress + c.cost.Seconds()
				i, _ := slices.BinarySearchFunc(s.running, c, func(a, b *call) int { return cmp.Compare(a.due, b.due) })
				s.running = slices.Insert(s.running, i, c)
			})
		}
	}
}

// share makes a change to a sharing origin's runs, and plans the next one's end anew.
func (s *simulation) share(change func()) {
	speed := func() float64 { return min(math.Floor(s.workers(s.second()))/float64(len(s.running)), 1) }
	s.progress, s.shared = s.progress+speed()*(s.now-s.shared).Seconds(), s.now
	change()
	s.plans++
	if plan := s.plans; len(s.running) > 0 {
		s.after(seconds(max(s.running[0].due-s.progress, 0)/speed()), func() {
			if plan == s.plans {
				s.end(s.running[0])
			}
		})
	}
}

// giveUp ends a call at once, unless a pool's worker has begun it.
func (s *simulation) giveUp(c *call) {
	c.gaveUp = true
	if !c.inService || s.kind != pooled {
		s.end(c)
	}
}

func (s *simulation) end(c *call) {
	if c.closed {
		return
	}
	c.closed = true
	if c.inService {
		s.busy--
	}
	if i := slices.Index(s.running, c); i >= 0 {
		s.share(func() { s.running = slices.Delete(s.running, i, i+1) })
	}
	failed := c.gaveUp || c.load.fails
	if !failed && c.sent >= warmUp {
		s.work += c.cost.Seconds()
		s.waits = append(s.waits, s.now-c.sent-c.cost)
		if c.load.protected > 0 {
			s.served++
		}
	}
	c.ticket.Done(failed)
	s.serve()
	s.wake(c.node)
}
