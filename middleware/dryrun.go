package middleware

import (
	"context"
	"net/http"
	"slices"
	"time"

	tier "github.com/doorstep/doorstep/internal/cache"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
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
		n.shadow = &Node{nodeState: n.nodeState, dry: true, memory: tier.NewMemory(n.log, n.config.MaxMemory, n.config.MaxVariants)}
	}
	return n.shadow
}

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
	c.guardOuter(scopeOf(x.r.Context()).notes) // or making this chain dry would make a live one leak
	if !httpcache.IsSafe(x.r.Method) {
		x.write(func(*tap) {})
		return
	}
	t := c.node.traits.of(x.r.Header)
	key, bypass := c.appendKey(nil, x.r, t, 0)
	if bypass != "" {
		x.pass()
		return
	}
	// The handler gets the request itself, and may change it.
	r := &rehearsal{cache: c, x: x, key: string(key), asked: c.shareable(x.r).Clone(context.Background()), began: time.Now()}
	r.sample = sample{pattern: x.pattern, asked: hashHeader(x.r.Header)}
	seq := c.node.log.Seq()
	found := c.node.memory.Find(key, r.asked.Header)
	fills := x.r.Method == http.MethodGet && t&hasRange == 0

	var made *entry.Entry
	switch reload := c.policy.AllowReload && httpcache.WantsReload(x.r.Header); {
	case !reload && found.CanServeStale():
		x.visit.foresee(Hit)
	case fills && !reload && !found.Solo():
		f, role := c.node.dryFlights.join(variantKey(r.key, found.Vary(), r.asked.Header), x.visit, r.asked.Header, c.flight.MaxFollowers)
		if role == Miss {
			defer func() { c.node.dryFlights.land(f, made) }()
		} else {
			r.followed = f
			x.visit.foresee(role)
		}
	}

	if whole := r.watch(seq); whole && fills {
		made = r.conclude(found, seq)
	}
	switch foreseen := x.visit.foreseen(); {
	case foreseen == Refused && found.CanServeOnError():
		x.visit.foresee(Hit)
	case foreseen == Follower && r.status == http.StatusTooManyRequests: // which nobody shares
		x.visit.foresee(Miss)
	}
}

// A rehearsal is one read in a dry run.
type rehearsal struct {
	cache *cache
	x     exchange
	key   string
	asked *http.Request // as a shared run would have seen it
	began time.Time
	notes notes

	sample   sample
	followed *dryFlight

	tap
	outer, inner http.Header // set before the handler ran, and by it
	body         []byte
	tooLarge     bool
	cutOff       bool // a write failed, so the handler may have stopped short
}

// watch runs the handler, and reports whether its answer stands for the resource.
func (r *rehearsal) watch(seq uint64) (whole bool) {
	ctx, depth := r.x.r.Context(), 0
	if around := scopeOf(ctx).notes; around != nil {
		depth = around.depth // and no deeper, which would change the keys of a live chain inside
	}
	r.tap, r.outer = tap{client: r.x.w, watcher: r}, r.x.w.Header().Clone()
	r.x.call(r, r.x.r.WithContext(r.notes.attach(ctx, depth, seq)))
	r.finish()
	return ctx.Err() == nil && !r.cutOff && r.second == 0 && r.status < http.StatusInternalServerError &&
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
	r.cutOff = r.cutOff || err != nil
	return n, err
}

// conclude compares the handler's answer with what the chain would have served,
// and stores it if the chain would have. It returns what followers would have got.
func (r *rehearsal) conclude(found tier.Found, seq uint64) *entry.Entry {
	node, foreseen := r.x.node, r.x.visit.foreseen()
	r.sample.status, r.sample.location = r.status, hashLocation(r.inner["Location"])
	if !r.tooLarge {
		r.sample.body = hashBody(r.body)
	}
	sample, request := r.sample, r.asked.Header // a pending check must not hold on to the body
	check := func(e *entry.Entry, age time.Duration) {
		if e.Matches(request) && node.log.Check(&e.Checkpoint, e.Tags) != invalidation.Invalid {
			node.compare(sample, e, age)
		}
	}
	switch {
	case foreseen == Refused:
		return nil
	case r.followed != nil:
		node.dryFlights.offer(r.followed, func(e *entry.Entry) { check(e, 0) })
	case foreseen == Hit && found.Entry != nil:
		if check(found.Entry, found.Age); found.Fresh() {
			return nil
		}
	}

	d := draft{status: r.status, header: r.inner, body: r.body, verdict: r.cache.judge(r.status, r.inner, r.began)}
	res, why := r.cache.compose(d, r.asked, &r.notes)
	change := tier.Change{Request: request, Began: r.began, Solo: d.verdict.Unshareable != "" || why != "" || r.tooLarge}
	if r.followed != nil {
		if !change.Solo && res.Variant == string(httpcache.AppendVariant(nil, res.Vary, r.followed.asked)) {
			return nil
		}
		r.x.visit.foresee(Miss) // it would have been released, or have led its own variant
	}
	var e *entry.Entry
	if !change.Solo {
		e = entry.New(res, seq, nil)
		if e.Asked = sample.asked; e.EvictAfter > 0 {
			change.Entry = e
		}
	}
	node.memory.Apply(r.key, change)
	return e
}
