// Package advice finds what costs each route most hits, from a bounded sample of the
// requests that did not hit. It keeps names and hashes, never values, and changes no response.
package advice

import (
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/route"
)

const (
	// period is the length of a window. Shares are of the latest two.
	period = 5 * time.Minute
	// A window samples its first requests, and then one in sampleEvery. Past many, it has enough
	// samples, and a busy route pays for only one in sampleRarely.
	first, sampleEvery = 256, 32
	many, sampleRarely = 1 << 15, 512
	// goldenRatio is that ratio's fraction, in 64 bits. Its multiples are spread evenly, and keep in step with no pattern in the traffic.
	goldenRatio = 0x9e3779b97f4a7c15
	// maxNames bounds what is kept by names, since clients choose them.
	maxNames = 128
)

// An Advisor watches one node. Set its fields before use. It is safe for concurrent use.
type Advisor struct {
	Logger *slog.Logger
	Log    *invalidation.Log

	routes  sync.Map // of *route.Route to *notes
	writers writers

	mu     sync.Mutex // guards warned
	warned []string
}

// A Miss is a read that has run the handler.
type Miss struct {
	// Reason is that of the miss, or of the bypass.
	Reason  string
	Request *cachekey.Request
	// Sent is the header that has left with the response, as outer middleware has made it.
	Sent     http.Header
	Response *entry.Draft
	// Size is that of the response's body, even if it was not recorded.
	Size int
}

// A Sampling says whether the advisor wants to see one request's response. If so, give it to [Sampling.Note].
type Sampling struct {
	Wanted bool

	notes  *notes
	page   uint64
	weight float64 // how many requests it stands for; zero if it is wanted only for a comparison
}

// Sample counts a read that does not hit.
func (a *Advisor) Sample(route *route.Route, r *cachekey.Request) Sampling {
	n, ok := a.routes.Load(route)
	if !ok {
		n, _ = a.routes.LoadOrStore(route, &notes{advisor: a, route: route, tallies: map[cause]*tally{}, random: rand.New(rand.NewPCG(0, 0))})
	}
	s := Sampling{notes: n.(*notes)}
	seen := &s.notes.misses
	if r.Bypass != "" { // counted apart, or many bypasses would crowd the few misses out of the sample
		seen = &s.notes.bypasses
	}
	count, every := seen.Add(1), uint64(sampleEvery)
	if count <= first {
		every = 1
	} else if count > many {
		every = sampleRarely
	}
	if count*goldenRatio <= math.MaxUint64/every {
		s.weight = float64(every)
	}
	s.page = s.notes.pageKey(r)
	s.Wanted = s.weight > 0 || s.notes.byPage.awaits(s.page)
	return s
}

// Missed notes a miss. For most it only makes two hashes, and takes no lock.
func (a *Advisor) Missed(route *route.Route, m Miss) {
	if unknown := m.Response.Reads.Unknown; m.Reason == string(httpcache.Context) && unknown != "" {
		fix := fmt.Sprintf(harmless, unknown)
		if m.Response.Reads.Session {
			fix = perUser + " // since it reads a " + unknown
		}
		a.warnOnce(route, unknown, "a route is not cached, since its handler reads a value from the context that may be one caller's. "+
			"If it is a user, cache for each with PerUser. Call it harmless only if no response depends on it", fix)
	}
	s, key := a.Sample(route, m.Request), responseKey(&m)
	if s.Wanted || s.notes.byResponse.awaits(key) || isCompared(m.Reason) && s.notes.byPage.contradicts(s.page, key) {
		s.Note(m)
	}
}

// Note takes in the response of a request that was wanted.
func (s Sampling) Note(m Miss) {
	n, c := s.notes, cause{kind: m.Reason}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rotateLocked()
	switch reason := httpcache.Reason(m.Reason); {
	case m.Response.Status >= http.StatusBadRequest && (reason == httpcache.StandIn || m.Request.Bypass != ""), reason == httpcache.Status:
		c = cause{string(httpcache.Status), strconv.Itoa(m.Response.Status)}
	case reason == httpcache.SetCookie:
		c.name = firstCookie(m.Response.Header, m.Request)
	case reason == httpcache.OuterCookie:
		c.name = firstCookie(m.Sent, m.Request)
	case reason == httpcache.Context && m.Response.Reads.Session:
		c = cause{sessionValue, m.Response.Reads.Unknown}
	case reason == httpcache.Context:
		c.name = m.Response.Reads.Unknown
	case reason == counters.Invalidated:
		c = n.advisor.writers.latest(m.Response.Tags)
	}
	t := n.tallyLocked(c)
	t.lost[0], t.size = t.lost[0]+s.weight, max(t.size, m.Size)
	if isCompared(m.Reason) && c.kind != string(httpcache.Status) && !m.Request.IsHead() && m.Size <= len(m.Response.Body) {
		n.compareLocked(s, &m, c)
	}
	if n.noted++; n.noted%minSeen == 0 {
		n.adviseLocked() // for what it logs
	}
}

func firstCookie(response http.Header, r *cachekey.Request) string {
	for _, line := range response["Set-Cookie"] {
		if c, err := http.ParseSetCookie(line); err == nil && r.Keys.Identifies(c.Name) {
			return printable(c.Name)
		}
	}
	return ""
}

func (a *Advisor) warnOnce(route *route.Route, name, problem, fix string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.Contains(a.warned, name) && len(a.warned) < maxNames {
		a.warned = append(a.warned, name)
		a.Logger.Warn("doorstep: "+problem, "route", route.Name(), "fix", fix)
	}
}

// notes are what is known of one route.
type notes struct {
	advisor            *Advisor
	route              *route.Route
	misses, bypasses   atomic.Uint64                  // in the current window
	choosers           atomic.Pointer[map[cause]bool] // the inputs that seem to choose the response
	byResponse, byPage pending

	mu       sync.Mutex // guards the fields below, and the samples that are pending
	began    time.Time  // the current window
	before   [2]uint64  // the route's count of requests when this window began, and when the one before did
	noted    int
	random   *rand.Rand // with a fixed seed, so that the same traffic gives the same advice
	tallies  map[cause]*tally
	differed [][]cause // the smallest sets in which requests with different responses have differed
}

func (n *notes) rotateLocked() {
	// After a silence of two periods, both windows are over.
	for range min(time.Since(n.began)/period, 2) {
		n.began, n.before = time.Now(), [2]uint64{n.route.Total(), n.before[0]}
		n.misses.Store(0)
		n.bypasses.Store(0)
		for _, t := range n.tallies {
			t.lost, t.blocked = windows{0, t.lost[0]}, windows{0, t.blocked[0]}
		}
	}
}
