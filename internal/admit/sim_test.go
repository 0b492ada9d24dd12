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
	perSecond  curve
	costMs     curve
	spread     float64 // sigma; 0.5 if zero
	burst      int     // further arrivals at once,
	burstEvery float64 // every so many seconds; 3 if zero
	fails      bool    // each run ends in an error
	protected  float64 // the share that must be answered

	first int   // arrivals at once, at the start
	users curve // in place of perSecond: clients that each pause for 0.2 s after an answer, and ask again

	own      *dependency // in place of the scenario's origin
	tail     curve       // the share of the runs that take tailMs instead
	tailMs   float64
	hangs    curve // the share of the runs that fail after hangMs
	hangMs   float64
	streams  bool    // each run leaves the gate when its work is done, and ends a minute later
	timeout  float64 // of its clients, in seconds; by default 1, or ten times the mean cost
	deadline bool    // the gate is told of the time-out
}

// An originKind says what an origin does with more runs than it has workers.
type originKind string

const (
	pooled    originKind = "pooled"    // queues them
	thrashing originKind = "thrashing" // slows each by more than the number that it found when it began
	sharing   originKind = "sharing"   // divides its time among those that run at each moment, as a CPU does
)

// A dependency is what a load's runs work on.
type dependency struct {
	kind    originKind
	workers curve
	// It stalls for the last stall seconds of each period. Only a pooled one can.
	stall, period float64
}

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

// warmUp is not counted, in a scenario that has an origin. One without has no goodput, and counts every request.
func (sc *scenario) warmUp() time.Duration {
	if sc.workers == nil {
		return 0
	}
	return 5 * time.Second
}

type score struct {
	goodput   float64       // work answered in time, as a share of what the origin could have done
	wait      time.Duration // the 99th percentile of an answer's latency beyond its cost
	refusal   time.Duration // the median time to a refusal
	protected float64       // the share of the protected requests that were answered
	answered  []float64     // the share of each load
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
	ticket                           Ticket
	load                             *load
	origin                           *origin
	node                             *simNode
	tally                            *tally
	sent, cost                       time.Duration
	due                              float64 // the progress at which a sharing origin has done it
	fails, inService, gaveUp, closed bool
	next                             func() // what its client does afterwards, or nil
}

type tally struct{ sent, answered float64 }

type simNode struct {
	gate    *Gate
	waiting []*call
}

// An origin is a dependency at work.
type origin struct {
	dependency
	busy    int
	backlog []*call

	// A sharing origin's runs, the nearest to its end first, and the work that a run begun at zero would have had.
	running  []*call
	progress float64
	shared   time.Duration // when progress was last brought up to date
	plans    int
}

// A simulation plays a scenario as discrete events, on a clock of its own.
type simulation struct {
	scenario
	now    time.Duration
	agenda agenda
	nodes  []*simNode
	main   *origin

	offered         []float64 // to the main origin, in each second
	work            float64
	waits, refusals []time.Duration
}

func simulate(sc scenario, seed uint64) score {
	return simulateWith(func() *Gate { return Adaptive(1, 10000, 0) }, sc, seed)
}

func simulateWith(newGate func() *Gate, sc scenario, seed uint64) score {
	s := &simulation{scenario: sc, offered: make([]float64, int(sc.length)+1)}
	s.main = &origin{dependency: dependency{kind: sc.kind, workers: sc.workers}}
	phase := time.Duration(rand.New(rand.NewPCG(seed, 99)).Int64N(int64(time.Hour)))
	spent := time.AfterFunc(0, func() {}) // a gate finds for itself that a wait is over
	for range max(sc.nodes, 1) {
		node := &simNode{gate: newGate()}
		node.gate.cpu.next = math.Inf(1)
		node.gate.now = func() float64 { return (phase + s.now).Seconds() }
		node.gate.afterFunc = func(d time.Duration, f func()) *time.Timer {
			s.after(d, func() { f(); s.wake(node) })
			return spent
		}
		s.nodes = append(s.nodes, node)
	}
	origins, tallies := map[*dependency]*origin{nil: s.main}, make([]tally, len(sc.loads))
	for i := range sc.loads {
		l := &sc.loads[i]
		if origins[l.own] == nil {
			origins[l.own] = &origin{dependency: *l.own}
		}
		s.generate(l, origins[l.own], &tallies[i], rand.New(rand.NewPCG(seed, uint64(i))))
	}
	for len(s.agenda) > 0 {
		e := s.agenda.pop()
		s.now = e.at
		e.do()
	}
	var possible float64
	for second, work := range s.offered {
		if work > 0 {
			possible += min(work, math.Floor(sc.workers(float64(second))))
		}
	}
	result := score{goodput: s.work / possible, wait: percentile(s.waits, 99), refusal: percentile(s.refusals, 50), protected: 1}
	for i, t := range tallies {
		result.answered = append(result.answered, t.answered/max(t.sent, 1))
		if sc.loads[i].protected > 0 {
			result.protected = min(result.protected, result.answered[i])
		}
	}
	return result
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

func (s *simulation) generate(l *load, o *origin, t *tally, rng *rand.Rand) {
	for range l.first {
		s.send(&call{load: l, origin: o, tally: t}, rng)
	}
	if l.users != nil {
		s.loop(l, o, t, rng)
		return
	}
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
			n, nextBurst = 1+l.burst, nextBurst+cmp.Or(l.burstEvery, 3)
		}
		for range n {
			s.send(&call{load: l, origin: o, tally: t}, rng)
		}
		s.after(duration(rng.ExpFloat64()/l.perSecond(s.second())), arrive)
	}
	s.after(0, arrive)
}

// loop plays clients that each wait for their last answer. They come during the second in which their number rises.
func (s *simulation) loop(l *load, o *origin, t *tally, rng *rand.Rand) {
	var ask func()
	ask = func() {
		if s.second() < s.length {
			s.send(&call{load: l, origin: o, tally: t, next: func() { s.after(200*ms, ask) }}, rng)
		}
	}
	for users, second := 0.0, 0.0; second < s.length; second++ {
		for ; users < l.users(second); users++ {
			s.after(duration(second+rng.Float64()), ask)
		}
	}
}

func (s *simulation) send(c *call, rng *rand.Rand) {
	l := c.load
	mean, sigma := l.costMs(s.second())/1000, max(l.spread, 0.5)
	c.node, c.sent, c.fails = s.nodes[rng.IntN(len(s.nodes))], s.now, l.fails
	c.cost = duration(mean * math.Exp(sigma*rng.NormFloat64()-sigma*sigma/2))
	timeout := duration(cmp.Or(l.timeout, max(1, 10*mean)))
	if l.tail != nil && rng.Float64() < l.tail(s.second()) {
		c.cost = duration(l.tailMs / 1000)
		timeout += c.cost
	}
	if l.hangs != nil && rng.Float64() < l.hangs(s.second()) {
		c.cost, c.fails = duration(l.hangMs/1000), true
	}
	if s.now >= s.warmUp() && !c.fails {
		c.tally.sent++
		if c.origin == s.main {
			s.offered[int(s.second())] += c.cost.Seconds()
		}
	}
	req := l.Request
	if l.deadline {
		req.Timeout = timeout
	}
	c.node.gate.Ask(&c.ticket, req)
	c.node.waiting = append(c.node.waiting, c)
	s.wake(c.node)
	if c.ticket.state != refused {
		s.after(timeout, func() { s.giveUp(c) })
	}
}

// wake moves on the calls that have left a node's queue.
func (s *simulation) wake(n *simNode) {
	if len(n.waiting) == len(n.gate.waiters) {
		return
	}
	n.waiting = slices.DeleteFunc(n.waiting, func(c *call) bool {
		switch c.ticket.state {
		case queued:
			return false
		case working:
			c.origin.backlog = append(c.origin.backlog, c)
			s.serve(c.origin)
		default:
			if c.close(); !c.fails {
				s.refusals = append(s.refusals, s.now-c.sent)
			}
		}
		return true
	})
}

func (s *simulation) serve(o *origin) {
	workers := math.Floor(o.workers(s.second()))
	for len(o.backlog) > 0 && (o.kind != pooled || float64(o.busy) < workers) {
		c := o.backlog[0]
		o.backlog = o.backlog[1:]
		if c.closed {
			continue
		}
		o.busy++
		c.inService = true
		switch o.kind {
		case pooled:
			s.after(c.cost+o.stalledFor(s.now+c.cost), func() { s.end(c) })
		case thrashing:
			s.after(time.Duration(float64(c.cost)*math.Pow(max(float64(o.busy)/workers, 1), 1.3)), func() { s.end(c) })
		case sharing:
			s.share(o, func() {
				c.due = o.progress + c.cost.Seconds()
				i, _ := slices.BinarySearchFunc(o.running, c, func(a, b *call) int { return cmp.Compare(a.due, b.due) })
				o.running = slices.Insert(o.running, i, c)
			})
		}
	}
}

// stalledFor returns what is left of a stall at that time.
func (d *dependency) stalledFor(at time.Duration) time.Duration {
	if left := d.period - math.Mod(at.Seconds(), d.period); left < d.stall {
		return duration(left)
	}
	return 0
}

// share makes a change to a sharing origin's runs, and plans the next one's end anew.
func (s *simulation) share(o *origin, change func()) {
	speed := func() float64 { return min(math.Floor(o.workers(s.second()))/float64(len(o.running)), 1) }
	o.progress, o.shared = o.progress+speed()*(s.now-o.shared).Seconds(), s.now
	change()
	o.plans++
	if plan := o.plans; len(o.running) > 0 {
		s.after(duration(max(o.running[0].due-o.progress, 0)/speed()), func() {
			if plan == o.plans {
				s.end(o.running[0])
			}
		})
	}
}

// giveUp ends a call at once, unless a pool's worker has begun it.
func (s *simulation) giveUp(c *call) {
	c.gaveUp = true
	if !c.inService || c.origin.kind != pooled {
		s.end(c)
	}
}

// close reports whether the call was still open.
func (c *call) close() bool {
	if c.closed {
		return false
	}
	if c.closed = true; c.next != nil {
		c.next()
	}
	return true
}

func (s *simulation) end(c *call) {
	if !c.close() {
		return
	}
	o := c.origin
	if c.inService {
		o.busy--
	}
	if i := slices.Index(o.running, c); i >= 0 {
		s.share(o, func() { o.running = slices.Delete(o.running, i, i+1) })
	}
	failed := c.gaveUp || c.fails
	if !failed && c.sent >= s.warmUp() {
		c.tally.answered++
		if o == s.main {
			s.work += c.cost.Seconds()
			s.waits = append(s.waits, s.now-c.sent-c.cost)
		}
	}
	if c.ticket.when(queued, c.ticket.refuse); c.load.streams && !failed {
		c.ticket.Leave()
		s.after(time.Minute, func() { c.ticket.Done(false) })
	} else {
		c.ticket.Done(failed)
	}
	s.serve(o)
	s.wake(c.node)
}
