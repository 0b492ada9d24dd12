package middleware

import (
	"net/http"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// DryRun returns middleware that predicts what the given layers would do, and puts
// its findings in [Node.Stats]. The handler answers every request, unchanged.
//
// reads is a [Cache], a [Coalesce], the one around the other, or an [Invalidate].
// Only its settings are used: the dry run has a memory of its own, and stores nothing
// in Redis. limit is a [Limit], and ceiling an [Adapt] or a [Ceiling], each made with a nil
// node and used for nothing else; either may be middleware that does nothing. A write is
// real, so it still invalidates.
func DryRun(node *Node, reads, limit, ceiling func(http.Handler) http.Handler) func(http.Handler) http.Handler {
	d := &dryLayer{limit: limit}
	if l, ok := ceiling(http.NotFoundHandler()).(*ceilingLayer); ok {
		d.ceiling = &l.ceiling
		node.track(&node.dryGates, l.gate)
	}
	return func(next http.Handler) http.Handler {
		d := *d
		d.reader, _ = reads(next).(*reader)
		return newLayer(node, next, d.serve)
	}
}

type dryLayer struct {
	reader  *reader // nil for a chain that shares nothing
	limit   func(http.Handler) http.Handler
	ceiling *ceiling // nil for a chain without one
}

func (d *dryLayer) serve(x exchange) {
	if x.state.Notes().Reason == counters.Uncached { // keep the outcome of a live chain further out
		x.state.SetOutcome(counters.Bypass, counters.DryRun)
	}
	if d.reader == nil {
		d.passOn(x)
		return
	}
	var in classified
	in.outer, in.outerRun = request.Find(x.r.Context())
	defer in.end(x.r)
	key := in.classify(nil, d.reader, x.w, x.r)
	x.r = in.req.Request
	if in.req.Bypass != "" {
		var sampled func()
		x.w, sampled = x.sampleBypass(&in.req)
		defer sampled()
		d.passOn(x)
		return
	}
	d.serveRead(x, key, &in)
}

// predict notes how the request would have ended. A Miss does not replace the prediction of a dry chain further in.
func (x exchange) predict(outcome counters.Outcome) {
	x.state.Note(func(n *request.Notes) {
		if outcome != counters.Miss || n.Predicted == "" {
			n.Predicted = outcome
		}
	})
}

// passOn serves a request that would have shared nothing.
func (d *dryLayer) passOn(x exchange) {
	run := exchange.pass
	if !httpcache.IsSafe(x.r.Method) {
		// Nothing is held back, or a panic would take back what the handler had written.
		run = func(x exchange) { x.write(0, nil) }
	}
	x.predict(d.admit(x, request.Demand{}, func() {}, run))
}

// admit calls run, whatever the bucket and the ceiling say, and without waiting. It
// calls refuse as soon as it knows that one of them would have. It returns Miss or Refused.
func (d *dryLayer) admit(x exchange, demand request.Demand, refuse func(), run func(exchange)) counters.Outcome {
	if !d.takeToken(x, demand) {
		refuse()
		run(x)
		return counters.Refused
	}
	if d.ceiling == nil || d.ceiling.isHeldFor(x) {
		run(x)
		return counters.Miss
	}
	s := new(slot)
	d.ceiling.gate.Ask(&s.ticket, d.ceiling.describe(x, demand))
	if s.ticket.Refused() {
		refuse()
		run(x)
		return counters.Refused
	}
	began, failed := time.Now(), true // if it panics
	defer func() {
		// A queued run did not really wait, so it would have ended later. Hold its slot until then.
		took, done := time.Since(began), func() { s.ticket.Done(failed) }
		if !s.ticket.AfterQueue(func(waited time.Duration) { time.AfterFunc(min(waited, took), done) }) {
			done()
		}
	}()
	failed = s.run(d.ceiling.gate, x, run)
	if s.ticket.Refused() { // it would have waited, and lost its place
		refuse()
		return counters.Refused
	}
	return counters.Miss
}

// takeToken sends a stand-in for the request through the bucket.
func (d *dryLayer) takeToken(x exchange, demand request.Demand) (taken bool) {
	ctx := request.NewBackground(route.Outlive(x.r.Context()), x.r, nil, x.pattern).Context()
	standIn := x.r.WithContext((&request.Run{Demand: demand, Dry: true}).Attach(ctx))
	d.limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { taken = true })).ServeHTTP(intercept.NoClient(), standIn)
	return taken
}
