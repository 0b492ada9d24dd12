package middleware

import (
	"fmt"

	"github.com/doorstep/doorstep/internal/advice"
)

// Advice names one thing that costs a Route hits: its Cause, the Name of the cookie,
// header, parameter, context value or write behind it, and the Share of recent requests that it has cost.
// Problem says it in a sentence. Fix is a line of Go, if the responses so far show one to be safe and to help.
type Advice = advice.Advice

// Advice returns, for each route, up to three things that cost it most hits. It rests
// on a sample of the last five to ten minutes, dry runs included, and holds no value from a request.
func (n *Node) Advice() []Advice { return n.advisor.Advice() }

// Suspend makes the reads of a route, spelt as in [Stats], bypass the cache and the
// single-flight on this node. They still meet the bucket and the ceiling, and
// writes still invalidate. It fails for a route that has had no request.
func (n *Node) Suspend(route string) error { return n.setSuspended(route, true) }

// Resume undoes [Node.Suspend]. The route's entries are served again, unless they
// have expired or been invalidated.
func (n *Node) Resume(route string) error { return n.setSuspended(route, false) }

func (n *Node) setSuspended(name string, suspended bool) error {
	for _, route := range n.routes.All() {
		if route.Name() == name {
			route.Suspended.Store(suspended)
			return nil
		}
	}
	return fmt.Errorf("doorstep: no request has had the route %q; spell it as Stats does", name)
}
