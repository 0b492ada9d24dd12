package middleware

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// A read takes eight steps, and each hands the next a value:
//
//	cache.go     1. Classify  2. Look up
//	coalesce.go  3. Join
//	read.go      4. Recheck   5. Admit  6. Fetch  7. Publish  8. Respond

// Cache returns middleware that answers reads from stored responses. It includes
// [Invalidate] for the writes. Alone, it runs the handler for each miss; put
// [Coalesce] directly inside it, and overlapping misses share one run.
func Cache(node *Node, audience Audience, policy Policy) func(http.Handler) http.Handler {
	rules := newRules(node, audience, policy, true)
	return func(next http.Handler) http.Handler {
		c := &cacheLayer{rules: rules, joiner: noFlights{}}
		if inner, ok := next.(*coalesceLayer); ok && inner.node == node && inner.audience == audience {
			c.joiner, next = inner, inner.next
		}
		c.layer = newLayer(node, next, c.serveRead)
		return c
	}
}

type cacheLayer struct {
	*layer
	*rules
	joiner joiner
}

// A joiner answers the reads that the cache cannot. It is the single-flight layer,
// if the cache finds that directly inside. The two must work as one, since an entry
// has to be stored before the run's followers are released.
type joiner interface {
	settings() Flight
	join(*read, cache.Found) answer
}

// noFlights is the joiner of a cache that has no [Coalesce] inside.
type noFlights struct{}

func (noFlights) settings() Flight { return defaultFlight }

func (noFlights) join(rd *read, found cache.Found) answer {
	return rd.lead(rd.r.Context(), nobody{}, fleet.Search{Key: rd.VariantKey(found.Vary())})
}

// ServeHTTP takes a short cut through steps 1, 2 and 8 for a fresh hit that no other
// layer has to hear of. That needs no lock, no route and no copy of the request.
func (c *cacheLayer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if state, _ := request.Find(r.Context()); state == nil {
		var buf [512]byte
		if key, class := c.keys.Classify(buf[:0], r, 0); class.Bypass == "" && !c.reloads(class) {
			if found := c.node.memory.Find(key, r.Header); found.Fresh() {
				e := found.Entry
				e.Route.Count(counters.MemoryHit, false, e.Serve(w, r, c.delivery(class, found.Age, "doorstep; hit")))
				showPattern(r, e.Route.Pattern)
				return
			}
		}
	}
	c.layer.ServeHTTP(w, r)
}

func (c *cacheLayer) serveRead(x exchange) {
	// Step 1, Classify.
	rd, ok := c.classify(x, c.joiner.settings())
	if !ok {
		return
	}
	// Step 2, Look up. On a miss the joiner takes steps 3 to 7.
	found := rd.lookUp()
	a := fromCache(found, counters.FromMemory)
	if rd.reload || !found.CanServeStale() {
		a = rd.miss(found, c.joiner)
	}
	if a.cached() && !a.found.Fresh() && rd.fills() {
		rd.refresh(a.found.Entry, rd.VariantKey(a.found.Vary()))
	}
	rd.respond(a)
}

// refresh starts a background run to replace e, if one is due. It is steps 4 to 7
// with a writer that discards.
func (rd *read) refresh(e *entry.Entry, key string) {
	refresher := rd.node.refresher
	if !refresher.Begin(e) {
		return
	}
	member := rd.node.flights.Lead(key, rd.flight.limits())
	if member == nil { // a run is in progress already
		refresher.End(e)
		return
	}
	// All that the run needs of the request is copied now, while it is still ours.
	task := *rd
	task.state = request.NewBackground(route.Outlive(rd.r.Context()), rd.r, nil, rd.pattern)
	ctx, cancel := refresher.Bound(task.state.Context(), rd.policy.RefreshTimeout)
	task.shared = rd.shared.Clone(ctx)
	task.shared.Body = http.NoBody
	task.w, task.r, task.Header, task.Refreshing = intercept.NoClient(), task.shared, task.shared.Header, true
	go func() {
		defer refresher.End(e)
		defer cancel()
		defer member.Leave()
		defer task.endRefresh()
		task.lead(ctx, member, task.search(key))
	}()
}

// endRefresh takes the place of the server's recoverer. It must be deferred.
func (rd *read) endRefresh() {
	if rd.state.Result().HandlerRan {
		rd.Route.Runs.Add(1)
		rd.Route.Refreshes.Add(1)
	}
	v := recover()
	if err, _ := v.(error); v != nil && !errors.Is(err, http.ErrAbortHandler) {
		rd.node.config.Logger.Error("doorstep: a background refresh panicked",
			"route", rd.pattern, "panic", fmt.Sprint(v), "stack", string(debug.Stack()))
	}
}
