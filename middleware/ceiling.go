package middleware

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/admit"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// Adaptive holds the settings of [Adapt]. All are optional.
type Adaptive struct {
	// Min bounds each route's limit from below, though not the CPU's, and Max all routes' runs together.
	// The defaults are 1 and 10,000. Set Max if something breaks past a certain number without slowing down first.
	Min, Max int
	// MaxWait is the longest that a request waits for a slot. It is then refused if Max has been reached, the
	// process is out of CPU or its route is overloaded, and otherwise admitted. If MaxWait is set, a route that
	// seems congested and whose queue outgrows it counts as overloaded. The default is a second, or five times
	// the route's latency if that is longer; and four times that while the route seems congested.
	MaxWait time.Duration
	// Tenant names whose request this is. When some must wait or be refused, tenants get
	// equal shares of the origin's time. It should return an identity that was verified
	// further out: a client that can invent names gets a share for each.
	Tenant func(*http.Request) string
}

// A Priority says whose requests [Adapt] refuses last.
type Priority int

// The priorities. Normal is the zero value.
const (
	Low Priority = iota - 1
	Normal
	High
)

// Adapt returns middleware that limits how many requests work at once to what it finds that
// the origin, or this process's CPU, can take. It limits only the routes that become slower
// as their concurrency rises, and refuses only if their backlog grows until clients give up or past MaxWait.
//
// A burst waits. In a lasting overload it refuses, with 503, what costs least: background
// refreshes and requests that have a stale answer, then those of lower [Priority], then
// those of the tenant that uses most time and with the fewest followers.
//
// Slots are counted as under [Ceiling]. node may be nil.
func Adapt(node *Node, settings Adaptive) func(http.Handler) http.Handler {
	least := cmp.Or(settings.Min, 1)
	most := cmp.Or(settings.Max, max(least, 10_000))
	must(
		require(least > 0, fmt.Sprintf("Adaptive.Min is %d; give 1 or more, or 0 for the default", least)),
		require(most >= least, fmt.Sprintf("Adaptive.Max is %d; give at least Adaptive.Min, which is %d, or 0 for the default", most, least)),
		require(settings.MaxWait == 0 || settings.MaxWait >= time.Millisecond,
			fmt.Sprintf("Adaptive.MaxWait is %v; give a millisecond or more, with its unit, as in 500 * time.Millisecond", settings.MaxWait)),
	)
	return ceiling{
		gate: admit.Adaptive(least, most, settings.MaxWait), tenant: settings.Tenant,
		detail: "The origin has more requests than it can take (Adapt).",
	}.middleware(node)
}

// Ceiling returns middleware that lets at most limit requests work at once, over
// all handlers that it wraps. Others get 503 at once, or within 20 ms if a slot may be about to come free.
// node may be nil.
//
// A response that is flushed, hijacked or blocked on its client gives up its slot for good.
// A slow upload gives it up until the body has arrived, and is then counted again without
// waiting. A request that a handler makes to its own router, with its own context, uses
// that handler's slot.
func Ceiling(node *Node, limit int) func(http.Handler) http.Handler {
	must(require(limit > 0, fmt.Sprintf("Ceiling is %d; give the most requests that may run at once, 1 or more", limit)))
	return ceiling{gate: admit.Fixed(limit), detail: "Too many requests are in progress (Ceiling)."}.middleware(node)
}

// Prioritize returns middleware that shares the slots of adapt, a result of [Adapt],
// and gives its requests the priority. On any other middleware it has no effect.
func Prioritize(priority Priority, adapt func(http.Handler) http.Handler) func(http.Handler) http.Handler {
	must(require(Low <= priority && priority <= High, fmt.Sprintf("Priority is %d; give Low, Normal or High", priority)))
	return func(next http.Handler) http.Handler {
		h := adapt(next)
		if l, ok := h.(*ceilingLayer); ok && h != next {
			l.priority = priority
		}
		return h
	}
}

type ceiling struct {
	gate     *admit.Gate
	tenant   func(*http.Request) string
	detail   string
	priority Priority
}

type ceilingLayer struct {
	*layer
	ceiling
}

func (c ceiling) middleware(node *Node) func(http.Handler) http.Handler {
	if node != nil {
		node.track(&node.gates, c.gate)
	}
	return func(next http.Handler) http.Handler {
		l := &ceilingLayer{ceiling: c}
		l.layer = newLayer(node, next, l.admit)
		return l
	}
}

// describe returns what the gate is told of a request.
func (c *ceiling) describe(x exchange, demand request.Demand) admit.Request {
	r := admit.Request{
		Route: admit.Route{Pattern: x.pattern, Write: !httpcache.IsSafe(x.r.Method)}, Priority: int(c.priority),
		Refresh: x.state.Background || demand.Check, NoWait: demand.Check, HasStale: demand.HasStale, Others: demand.Waiting,
	}
	if !demand.Since.IsZero() {
		r.Waited = time.Since(demand.Since)
	}
	if deadline, ok := x.r.Context().Deadline(); ok {
		r.Timeout = time.Until(deadline)
	}
	if c.tenant != nil {
		r.Tenant = c.tenant(x.caller())
	}
	return r
}

func (c *ceiling) admit(x exchange) {
	if c.isHeldFor(x) {
		x.pass()
		return
	}
	s := new(slot)
	c.gate.Ask(&s.ticket, c.describe(x, request.DemandOf(x.r.Context())))
	if !s.ticket.Wait(x.r.Context()) {
		x.refuse(overloaded("ceiling", c.detail))
		return
	}
	failed := true // if it panics
	defer func() { s.ticket.Done(failed) }()
	failed = s.run(c.gate, x, exchange.pass)
}

// isHeldFor reports that the request was made by a handler that this ceiling has admitted and that
// is still running. It would otherwise wait for a slot while holding one. A background refresh
// that such a request has caused is work of its own.
func (c *ceiling) isHeldFor(x exchange) bool {
	s, ok := x.r.Context().Value(slotKey{c.gate}).(*slot)
	return ok && s.background == x.state.Background && !s.ended.Load()
}

// CeilingStats gives the limit, the use and the waits of some ceilings, added up.
type CeilingStats struct {
	// CeilingUsed is the handler runs at work, and CeilingSize the present limit on
	// them. CeilingPeak is the most that there have been at once under each ceiling.
	CeilingUsed, CeilingSize, CeilingPeak int
	// CeilingWaiting is the requests that wait for a slot now.
	CeilingWaiting int
	// CeilingWaits counts those that have waited, whether or not they got one, and
	// CeilingWaited is the sum of their waits.
	CeilingWaits  uint64
	CeilingWaited time.Duration
}

// A CeilingState is one [Adapt] or [Ceiling] by itself.
type CeilingState struct {
	// Adaptive is true for an Adapt, and false for a Ceiling.
	Adaptive bool
	// Limit is the present limit, Used the handler runs that hold a slot, and Waiting the requests that wait for one.
	Limit, Used, Waiting int
	// Refusals counts the runs refused since the start, under the names of [Stats.Routes]. It has
	// every route that has met this ceiling. A refusal counts even if a stale answer replaced it.
	Refusals map[string]uint64
}

func listGates(gates []*admit.Gate) (list []CeilingState) {
	for _, gate := range gates {
		s := gate.Stats()
		state := CeilingState{Adaptive: s.Adaptive, Limit: s.Limit, Used: s.Used, Waiting: s.Waiting, Refusals: map[string]uint64{}}
		for pattern, n := range s.Refusals {
			state.Refusals[cmp.Or(pattern, route.Unmatched)] = n
		}
		list = append(list, state)
	}
	return list
}

func sumGates(gates []*admit.Gate) (sum CeilingStats) {
	for _, gate := range gates {
		s := gate.Stats()
		sum.CeilingUsed += s.Used
		sum.CeilingSize += s.Limit
		sum.CeilingPeak += s.Peak
		sum.CeilingWaiting += s.Waiting
		sum.CeilingWaits += s.Waits
		sum.CeilingWaited += s.Waited
	}
	return sum
}

// track adds a gate to one of the node's lists, for Stats.
func (n *Node) track(gates *[]*admit.Gate, gate *admit.Gate) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Contains(*gates, gate) {
		*gates = append(*gates, gate)
	}
}
