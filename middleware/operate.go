package middleware

import "fmt"

// Advice names one thing that costs a route hits, and how to mend it.
type Advice struct {
	// Route is the route's pattern, as [Stats] spells it.
	Route string
	// Cause is the reason of a miss or a bypass, or "cookie", "header", "parameter", "context-value" or "unique-header".
	Cause string
	// Name is the cookie, header, parameter, context value, status or writing route behind
	// the Cause, if there is one. Several are joined by ", ".
	Name string
	// Share estimates the part of the route's requests that it has cost, over the last five to ten minutes.
	Share float64
	// Problem says what happens, in a sentence.
	Problem string
	// Fix is a line of Go. It is empty unless the responses so far show that it is safe and would help.
	Fix string
}

// Advice returns, for each route, up to three things that cost it most hits. It rests
// on a sample of the last five to ten minutes, dry runs included, and holds no value from a request.
func (n *Node) Advice() []Advice {
	var all []Advice
	for _, a := range n.advisor.Advice() {
		all = append(all, Advice(a))
	}
	return all
}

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
