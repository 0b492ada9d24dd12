package doorstep

import (
	"context"
	"net/http"

	"github.com/doorstep/doorstep/middleware"
)

// Stats is what a door has done: its Counts in all and by route, its use of memory
// and of the ceiling, the breaker's state, and the latest Mismatches.
// See [middleware.Stats].
type Stats = middleware.Stats

// Counts says how requests ended, and has the method LoadMultiple: the requests
// per handler run. See [middleware.Counts].
type Counts = middleware.Counts

// RunTimes is a histogram of the times of handler runs. See [middleware.RunTimes].
type RunTimes = middleware.RunTimes

// DryRunCounts says what a dry chain would have done. See [middleware.DryRunCounts].
type DryRunCounts = middleware.DryRunCounts

// A Mismatch is a request for which the cache had another response than the handler gave, as a dry
// run or a check has found: its Route and Path, and the Headers that set it apart. See [middleware.Mismatch].
type Mismatch = middleware.Mismatch

// A Result is what the door did with one request: its Outcome, the Reason, its
// Route, and whether the HandlerRan. See [middleware.Result].
type Result = middleware.Result

// An Outcome is how a request ended at the door. Each request has exactly one.
type Outcome = middleware.Outcome

// The outcomes, and what a [Result]'s Reason then is.
const (
	Hit      Outcome = middleware.Hit      // a fresh stored response; "memory" or "redis"
	Stale    Outcome = middleware.Stale    // an expired one; "stale-while-revalidate" or "stale-if-error"
	Miss     Outcome = middleware.Miss     // it ran the handler; why, such as "cold", "invalidated" or "set-cookie"
	Follower Outcome = middleware.Follower // it waited for another request's handler run; "gave-up" if it ended first
	Bypass   Outcome = middleware.Bypass   // it ran the handler without the cache; why, such as "credentials"
	Skipped  Outcome = middleware.Skipped  // a write that would have changed nothing
	Refused  Outcome = middleware.Refused  // it was turned away; the layer, such as "bucket"
)

// Stats returns a copy of the door's statistics. Package metrics exports them to Prometheus.
func (d *Door) Stats() Stats { return d.node.Stats() }

// Observe lets middleware outside the chain learn what the door did, for an
// access log or a trace. Serve the request that it returns, and then call result.
func Observe(r *http.Request) (observed *http.Request, result func() Result) {
	return middleware.Observe(r)
}

// Advice names one thing that costs a Route hits, and has the Problem as a sentence
// and the Fix as a line of Go. See [middleware.Advice].
type Advice = middleware.Advice

// Advice returns, for each route, up to three things that cost it most hits. It rests on a sample
// of the last five to ten minutes, dry runs included, and holds names but no values. It changes nothing.
func (d *Door) Advice() []Advice { return d.node.Advice() }

// Hooks are called at points on a request's way, for a tracer. See [middleware.Hooks].
type Hooks = middleware.Hooks

// WithHooks returns a context whose requests call hooks, and those of ctx for which hooks has nil.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	return middleware.WithHooks(ctx, hooks)
}
