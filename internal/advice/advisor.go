// Package advice finds what costs each route most hits, from a bounded sample of the
// requests that did not hit. It keeps names and hashes, never values, and steers nothing.
package advice

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/route"
)

const (
	// period is how long a window is added to. Advice rests on the latest two.
	period = 5 * time.Minute
	// A window takes its first requests, and then one in sampleEvery.
	first       = 256
	sampleEvery = 32
	// A client chooses names, so these bound a window.
	maxCauses = 32
	maxName   = 64
)

// An Advisor watches one node. Set Logger before use. It is safe for concurrent use.
type Advisor struct {
	Logger *slog.Logger

	routes  sync.Map // of *route.Route to *notes
	writers writers
	warned  warned
}

// notes are what is known of one route.
type notes struct {
	route *route.Route
	seen  atomic.Int64 // in the current window

	mu                sync.Mutex // guards the fields below
	current, previous window
	misses, bypasses  recent
}

type window struct {
	began  time.Time
	before uint64 // the route's requests until then
	causes map[cause]tally
}

// A cause is a reason for which requests do not hit, and the name of what is behind it.
type cause struct{ kind, name string }

// The kinds of cause, besides the reasons of misses and bypasses.
const (
	cookie       = "cookie"
	header       = "header"
	parameter    = "parameter"
	uniqueHeader = "unique-header"
)

type tally struct {
	cost    int // the requests that the samples stand for
	samples int
	against int  // samples which show that it is no mere waste
	size    int  // the largest body
	risky   bool // the easy fix could give wrong answers
}

func (t tally) plus(u tally) tally {
	return tally{t.cost + u.cost, t.samples + u.samples, t.against + u.against, max(t.size, u.size), t.risky || u.risky}
}

// sample calls note for some requests, under the route's lock, with what one such request counts for.
func (a *Advisor) sample(route *route.Route, note func(n *notes, one tally)) {
	v, ok := a.routes.Load(route)
	if !ok {
		v, _ = a.routes.LoadOrStore(route, &notes{route: route, current: window{began: time.Now(), before: route.Total()}})
	}
	n, one := v.(*notes), tally{cost: 1, samples: 1}
	if n.seen.Add(1) > first {
		if rand.N(sampleEvery) != 0 {
			return
		}
		one.cost = sampleEvery
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rotateLocked()
	note(n, one)
}

func (n *notes) rotateLocked() {
	age := time.Since(n.current.began)
	if age < period {
		return
	}
	n.previous, n.current = n.current, window{began: time.Now(), before: n.route.Total()}
	if age >= 2*period {
		n.previous = window{}
	}
	n.seen.Store(0)
}

// addLocked counts t for a cause. In a full window, that takes the place of the cheapest.
func (n *notes) addLocked(c cause, t tally) {
	if len(c.name) > maxName && c.kind != counters.Invalidated || strings.ContainsFunc(c.name, func(r rune) bool { return r < ' ' || r > '~' }) {
		return
	}
	w := &n.current
	if w.causes == nil {
		w.causes = map[cause]tally{}
	}
	if _, known := w.causes[c]; !known && len(w.causes) >= maxCauses {
		var cheapest cause
		for other, u := range w.causes {
			if cheapest.kind == "" || u.cost < w.causes[cheapest].cost {
				cheapest = other
			}
		}
		delete(w.causes, cheapest)
	}
	w.causes[cause{c.kind, strings.Clone(c.name)}] = w.causes[c].plus(t)
}

func (n *notes) tallyLocked(c cause) tally { return n.current.causes[c].plus(n.previous.causes[c]) }

// shareLocked returns the part of the route's recent requests that t stands for.
func (n *notes) shareLocked(t tally) float64 {
	before := n.current.before
	if !n.previous.began.IsZero() {
		before = n.previous.before
	}
	return min(float64(t.cost)/float64(max(n.route.Total()-before, 1)), 1)
}

// A Miss is a request that had a key, and has run the handler.
type Miss struct {
	Route   *route.Route
	Reason  string
	Request *cachekey.Request
	// Sent is the header that has left with the response, as outer middleware has made it.
	Sent     http.Header
	Response *entry.Draft
	// Size is that of the response's body, even if it was not recorded.
	Size int
}

// Missed notes a miss.
func (a *Advisor) Missed(m Miss) {
	if unknown := m.Response.Reads.Unknown; m.Reason == string(httpcache.Context) && a.warned.add(unknown) {
		a.Logger.Warn("doorstep: a route is not cached, since its handler reads a value from the context that may be one caller's. "+
			"If it is a user, cache for each with PerUser. Only if no response depends on it, call it harmless",
			"route", m.Route.Name(), "fix", fmt.Sprintf("Config{HarmlessContext: []string{%q}}", unknown))
	}
	var unique []string
	a.sample(m.Route, func(n *notes, one tally) {
		switch m.Reason {
		case counters.Cold, counters.Variant:
			unique = n.compareLocked(&m, one)
		case counters.Invalidated:
			var writer string
			writer, one.risky = a.writers.latest(m.Response.Tags)
			n.addLocked(cause{m.Reason, writer}, one)
		case string(httpcache.SetCookie):
			n.addCookiesLocked(&m, m.Response.Header, one)
		case string(httpcache.OuterCookie):
			if m.Request.Alone != "" { // it was known before the run
				m.Sent = m.Request.Outer
			}
			n.addCookiesLocked(&m, m.Sent, one)
		default:
			one.size = m.Size
			n.addLocked(cause{kind: m.Reason}, one)
		}
	})
	for _, name := range unique {
		if a.warned.add(name) {
			problem, fix := explain(cause{uniqueHeader, name}, tally{})
			a.Logger.Warn("doorstep: a header keeps a route from hitting", "route", m.Route.Name(), "problem", problem, "fix", fix)
		}
	}
}

func (n *notes) addCookiesLocked(m *Miss, response http.Header, one tally) {
	if len(response["Set-Cookie"]) == 0 {
		n.addLocked(cause{kind: m.Reason}, one)
	}
	for _, line := range response["Set-Cookie"] {
		if c, err := http.ParseSetCookie(line); err == nil {
			one.risky = isSession(m.Request.Keys, c.Name)
			n.addLocked(cause{m.Reason, c.Name}, one)
		}
	}
}

// warned holds the headers that have been logged, up to a bound.
type warned struct {
	mu    sync.Mutex
	names map[string]bool
}

func (w *warned) add(name string) (added bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.names[name] || len(w.names) >= maxCauses {
		return false
	}
	if w.names == nil {
		w.names = map[string]bool{}
	}
	w.names[strings.Clone(name)] = true
	return true
}
