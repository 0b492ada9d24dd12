package middleware

import (
	"bytes"
	"cmp"
	"context"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/inval"
	"github.com/doorstep/doorstep/internal/rules"
	"github.com/doorstep/doorstep/internal/store"
)

// DryRun returns a view of the node under which [Cache], [Coalesce], [Limit] and
// [Ceiling] only foresee what they would do. The handler answers every request,
// unchanged, and the findings are in [Node.Stats].
//
// The view has a memory of its own, and stores nothing in Redis. A write is real
// whichever layer it meets, so it still invalidates.
func (n *Node) DryRun() *Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.shadow == nil {
		n.shadow = &Node{nodeState: n.nodeState, dry: true, memory: store.NewMemory(n.log, n.config.MaxMemory, n.config.MaxVariants)}
	}
	return n.shadow
}

// A Mismatch is a request to which a chain, had it been live, would have given
// another status or body than the handler did.
type Mismatch struct {
	Route string
	// Age is how old the stored response was.
	Age time.Duration
	// Headers names, never with their values, the request headers in which it differed
	// from the request that the stored response answered. If one of them identifies a
	// user, the route leaks. If none matters, the data changed without an invalidation.
	Headers []string
}

const (
	maxMismatches = 100
	// A client chooses its headers' names, so these bound a Mismatch.
	maxMismatchHeaders = 32
	maxMismatchName    = 64
	// dryDepth keeps a dry run's flights apart from live ones.
	dryDepth = 255
)

// shed refuses a request, or in a dry run foresees that and hands it on.
func (x exchange) shed(refusal Refusal) {
	if x.node.dry {
		x.visit.foresee(Refused)
		x.pass()
	} else {
		x.refuse(refusal)
	}
}

// spared reports whether a dry run has found that the request would not have come this far.
func (x exchange) spared() bool { return x.node.dry && x.visit.foreseen() != Miss }

// rehearse stands in for ServeHTTP in a dry run.
func (c *cache) rehearse(x exchange) {
	if !rules.IsSafe(x.r.Method) {
		x.write(func(*tap) {})
		return
	}
	t := c.node.traits.of(x.r.Header)
	key, bypass := c.appendKey(nil, x.r, t, dryDepth)
	if bypass != "" {
		x.pass()
		return
	}
	// The handler gets the request itself, and may change it.
	r := &rehearsal{cache: c, x: x, key: key, asked: c.shareable(x.r).Clone(context.Background()), began: time.Now()}
	ticket := c.node.log.Ticket()
	found := c.node.memory.Find(key, r.asked.Header)
	fills := x.r.Method == http.MethodGet && t&hasRange == 0
	switch reload := c.policy.AllowReload && rules.WantsReload(x.r.Header); {
	case !reload && found.Servable():
		x.visit.foresee(Hit)
	case fills && !reload && !found.Solo():
		if s := c.node.flights.Lead(variantKey(string(key), found.Vary(), r.asked.Header), flight.Limits{}); s != nil {
			defer s.Leave()
		} else {
			x.visit.foresee(Follower)
		}
	}

	if whole := r.watch(ticket); whole && fills {
		r.conclude(found, ticket)
	}
}

// A rehearsal is one read in a dry run.
type rehearsal struct {
	cache *cache
	x     exchange
	key   []byte
	asked *http.Request
	began time.Time
	notes notes

	tap
	outer, inner http.Header // set before the handler ran, and by it
	body         []byte
	tooLarge     bool
}

// watch runs the handler, and reports whether its answer stands for the resource.
func (r *rehearsal) watch(ticket uint64) (whole bool) {
	ctx, depth := r.x.r.Context(), 0
	if around := scopeOf(ctx).notes; around != nil {
		depth = around.depth // and no deeper, which would change the keys of a live chain inside
	}
	r.tap, r.outer = tap{client: r.x.w, watcher: r}, r.x.w.Header().Clone()
	r.x.call(r, r.x.r.WithContext(r.notes.attach(ctx, depth, ticket)))
	r.finish()
	return ctx.Err() == nil && r.second == 0 && r.status < http.StatusInternalServerError &&
		r.status != http.StatusNotModified && r.status != http.StatusTooManyRequests
}

func (r *rehearsal) leaving(*tap) {
	r.inner = http.Header{}
	for name, values := range r.Header() {
		if before := r.outer[name]; len(values) >= len(before) && slices.Equal(values[:len(before)], before) {
			values = values[len(before):]
		}
		for _, value := range values {
			r.inner.Add(name, value)
		}
	}
}

func (r *rehearsal) Write(p []byte) (int, error) {
	if r.tooLarge = r.tooLarge || len(r.body)+len(p) > r.x.node.config.MaxBody; r.tooLarge {
		r.body = nil
	} else {
		r.body = append(r.body, p...)
	}
	n, err := r.tap.Write(p)
	r.tooLarge = r.tooLarge || err != nil // the handler may stop short
	return n, err
}

// conclude compares the handler's answer with what the chain would have served,
// and stores it if the chain would have.
func (r *rehearsal) conclude(found store.Found, ticket uint64) {
	node, foreseen := r.x.node, r.x.visit.foreseen()
	if foreseen == Follower {
		found = node.memory.Find(r.key, r.asked.Header) // the leader may have stored its answer by now
	}
	if e := found.Entry; (foreseen == Hit || foreseen == Follower) && found.Servable() &&
		(e.Status != r.status || !r.tooLarge && !bytes.Equal(e.Body, r.body)) && node.log.Check(&e.Mark, e.Tags) != inval.Invalid {
		r.report(found)
	}
	if foreseen == Refused || foreseen != Miss && found.Fresh() {
		return
	}

	d := draft{status: r.status, header: r.inner, body: r.body, verdict: r.cache.judge(r.status, r.inner, r.began)}
	res, why := r.cache.compose(d, r.asked, &r.notes)
	change := store.Change{Request: r.asked.Header, Began: r.began, Solo: d.verdict.Unshareable != "" || why != "" || r.tooLarge}
	if change.Solo && foreseen == Follower {
		r.x.visit.foresee(Miss) // it would have been released
	}
	if !change.Solo && res.Keep > 0 {
		change.Entry = store.NewEntry(res, ticket, nil)
		change.Entry.Asked = hashHeader(r.asked.Header)
	}
	node.memory.Apply(string(r.key), change)
}

// headerSeed is secret, so that the hash of a credential tells nothing about it.
var headerSeed = maphash.MakeSeed()

func hashHeader(h http.Header) map[string]uint64 {
	hashes := make(map[string]uint64, len(h))
	for name := range h {
		hashes[name] = maphash.Bytes(headerSeed, appendHeaders(nil, h, name))
	}
	return hashes
}

func (r *rehearsal) report(found store.Found) {
	then, now := found.Entry.Asked, hashHeader(r.asked.Header)
	var names []string
	for _, side := range [...]map[string]uint64{then, now} {
		for name := range side {
			if then[name] != now[name] {
				names = append(names, strings.Clone(name[:min(len(name), maxMismatchName)]))
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	m := Mismatch{Route: cmp.Or(r.x.pattern, unmatched), Age: found.Age, Headers: slices.Clone(names[:min(len(names), maxMismatchHeaders)])}

	node := r.x.node
	node.routes.Route(r.x.pattern).Mismatches.Add(1)
	node.config.Logger.Warn("doorstep: in a dry run, the cache would have given another response than the handler",
		"route", m.Route, "age", m.Age, "differing_request_headers", m.Headers)
	node.mu.Lock()
	defer node.mu.Unlock()
	node.mismatches = append(node.mismatches[max(len(node.mismatches)-maxMismatches+1, 0):], m)
}
