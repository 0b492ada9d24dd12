package middleware

import (
	"cmp"
	"net/http"

	"github.com/doorstep/doorstep/internal/dryrun"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// A Mismatch is a request to which a chain, had it been live, would have given another
// status, Location or body than the handler did. It has the Route, the Age of the stored
// response, and the names of the request Headers in which the two requests differed. If one
// of those identifies a user, the route leaks. If none matters, the data changed without
// an invalidation.
type Mismatch = dryrun.Mismatch

// DryRun returns middleware that predicts what the given layers would do, and puts
// its findings in [Node.Stats]. The handler answers every request, unchanged.
//
// reads is a [Cache], a [Coalesce], the one around the other, or an [Invalidate].
// Only its settings are used: the dry run has a memory of its own, and stores nothing
// in Redis. limits is a [Limit], a [Ceiling] or both, made with a nil node and used for
// nothing else. A write is real, so it still invalidates.
func DryRun(node *Node, reads, limits func(http.Handler) http.Handler) func(http.Handler) http.Handler {
	d := &dryLayer{limits: limits}
	switch l := reads(http.NotFoundHandler()).(type) {
	case *cacheLayer:
		d.rules, d.flight = l.rules, l.joiner.settings()
	case *coalesceLayer:
		d.rules, d.flight = l.rules, l.flight
	}
	return wrapper(node, d.serve)
}

type dryLayer struct {
	*rules // nil for a chain that shares nothing
	flight Flight
	limits func(http.Handler) http.Handler
}

func (d *dryLayer) serve(x exchange) {
	if x.state.Result().Reason == "uncached" { // and not what a live chain outside has found
		x.state.SetOutcome(Bypass, "dry-run")
	}
	_, around := request.Find(x.r.Context())
	if d.rules != nil {
		d.guard(around) // or making this chain dry would make a live one leak
	}
	switch {
	case !httpcache.IsSafe(x.r.Method):
		// Nothing is held back, or a panic would take back what the handler had written.
		x.state.Predict(d.admit(x, request.Demand{}, func() {}, func() { x.write(0, nil) }))
	case d.rules == nil:
		x.state.Predict(d.admit(x, request.Demand{}, func() {}, x.pass))
	default:
		d.read(x)
	}
}

func (d *dryLayer) read(x exchange) {
	key, class := d.keys.Classify(nil, x.r, 0)
	if class.Bypass != "" {
		x.state.Predict(d.admit(x, request.Demand{}, func() {}, x.pass))
		return
	}
	fills := x.r.Method == http.MethodGet && !class.Ranged
	rd := x.node.shadow().Begin(dryrun.Read{
		Settings: &d.origin, Route: x.node.routes.Route(x.pattern), Key: string(key), Owner: x.state,
		Request: x.r, Shared: d.keys.Shared(x.r), Fills: fills, Reload: d.reloads(class), MaxFollowers: d.flight.MaxFollowers,
	})
	defer func() { x.state.Predict(rd.End()) }()
	run := func() { rd.Watch(x.call, x.w, x.r) }
	if rd.NeedsRun() {
		d.admit(x, rd.Demand(), rd.Refuse, run)
	} else {
		run()
	}
}

// admit sends a stand-in for the request through the limits, and calls run: inside
// them if they admit it, and otherwise after refuse. It returns Miss or Refused.
func (d *dryLayer) admit(x exchange, demand request.Demand, refuse, run func()) (predicted Outcome) {
	ctx := request.NewBackground(route.Outlive(x.r.Context()), x.r, nil, x.pattern).Context()
	standIn := x.r.WithContext((&request.Run{Demand: demand, Dry: true}).Attach(ctx))
	d.limits(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		predicted = Miss
		run()
	})).ServeHTTP(intercept.NoClient(), standIn)
	if predicted == "" {
		refuse()
		run()
	}
	return cmp.Or(predicted, Refused)
}
