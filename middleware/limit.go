package middleware

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/doorstep/doorstep/bucket"
	"github.com/doorstep/doorstep/internal/client"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// A Rate describes the token buckets in front of a handler. There is one for
// each route pattern and method, and one for all requests that match no route.
//
// While requests for new URLs keep finding a bucket empty, most of its burst is
// kept for the route's pages that are in use, if it has any.
//
// The runs of [Config.Check] take none of these tokens. They have a tenth as many of
// their own, and stop while the route's bucket is less than half full.
type Rate struct {
	// PerSecond is how fast a bucket refills. It is required.
	PerSecond float64
	// Burst is how many tokens a bucket holds. The default is one second's worth.
	Burst int
	// Tenant, if set, gives each of its values buckets of its own. It must not
	// return what a client can choose freely, or each request gets a new bucket.
	// An address is read as a [Quota]'s Key is.
	Tenant func(*http.Request) string
	// Fleet makes all nodes share the buckets, at one Redis round trip for each
	// request that may get a token. Without Redis each node uses its own.
	Fleet bool
	// MaxBuckets is how many buckets this node is sure to keep. Past it, the fullest
	// are forgotten, and so start full again. The default is 100,000.
	MaxBuckets int
}

// Limit returns middleware that spends one token a request, and answers 429
// with the true Retry-After when there is none. All handlers that it wraps share
// one table of buckets. node may be nil.
func Limit(node *Node, rate Rate) func(http.Handler) http.Handler {
	must(require(1e-9 < rate.PerSecond && rate.PerSecond <= 1e9,
		fmt.Sprintf("Rate.PerSecond is %v; give a positive rate, at most 1e9", rate.PerSecond)))
	must(
		orDefault("Rate.Burst", &rate.Burst, int(math.Ceil(rate.PerSecond))),
		orDefault("Rate.MaxBuckets", &rate.MaxBuckets, 100_000),
		require(float64(rate.Burst)/rate.PerSecond < 2e9, "Rate.Burst would take over 60 years to refill; lower it"),
	)
	l := &limiter{Rate: rate, interval: time.Duration(float64(time.Second) / rate.PerSecond)}
	l.tenants = newNamer(node, "Rate.Tenant")
	l.tokens = bucket.NewTokens(l.interval, rate.Burst, rate.MaxBuckets)
	l.checks = bucket.NewTokens(10*min(l.interval, 365*24*time.Hour), max(rate.Burst/10, 1), rate.MaxBuckets)
	if rate.Fleet && node.conn() != nil {
		l.equals, l.place = node.limits.join(fmt.Sprint("rate ", rate.PerSecond, " ", rate.Burst))
	}
	return wrapper(node, l.serve)
}

type limiter struct {
	Rate
	interval time.Duration
	tokens   *bucket.Tokens
	checks   *bucket.Tokens // apart, so that no request lacks a token that a check took
	tenants  *client.Namer

	equals *equalRates // nil unless the fleet shares the buckets
	place  int

	routes route.Table // used only if there is no node

	// Of the requests that have no route:
	firstPath               atomic.Pointer[string]
	shared, refused, warned atomic.Bool
}

func (l *limiter) serve(x exchange) {
	if x.again {
		x.pass()
		return
	}
	d := l.take(x)
	if x.pattern == "" {
		l.warnOfUnknownRouter(x, !d.OK)
	}
	if d.OK {
		x.pass()
	} else {
		x.refuse(Refusal{Status: http.StatusTooManyRequests, Layer: "bucket", RetryAfter: d.Wait,
			Detail: "This route's request rate is exceeded."})
	}
}

func (l *limiter) take(x exchange) bucket.Decision {
	route := x.state.Route()
	if route == nil || x.node == nil {
		route = l.routes.Route(x.pattern)
	}
	name := l.name(x)
	if request.DemandOf(x.r.Context()).Check {
		if 2*l.tokens.Left(name.key()) < l.Burst {
			return bucket.Decision{}
		}
		return l.checks.Take(name.key())
	}
	key, priority := name.key(), priorityOf(x.r, route)
	if l.equals == nil {
		return l.tokens.TakeAt(key, priority)
	}
	return l.tokens.TakeShared(key, priority, func(burst int) (bucket.Decision, error) {
		return x.node.fleet.Take(request.Unwatched(x.r.Context()), l.equals.nameOn(route.Pattern, l.place)+name.String(), l.interval, burst)
	})
}

// priorityOf gives a read of a new URL a low priority, if its route has pages that are read repeatedly.
// Those reach the bucket only when they expire, so a cache hit sets Route.InUse too.
func priorityOf(r *http.Request, route *route.Route) bucket.Priority {
	_, run := request.Find(r.Context())
	switch {
	case run != nil && run.Demand.InUse:
		route.InUse.Store(true)
	case route.InUse.Load() && (run != nil || httpcache.IsSafe(r.Method)):
		return bucket.Low
	}
	return bucket.Normal
}

// A bucketName tells one limiter's buckets apart.
type bucketName struct{ method, pattern, tenant string }

// String is the name that other nodes know it by.
func (n bucketName) String() string { return n.method + " " + n.pattern + "\x00" + n.tenant }

// key is the name in this node's table. The usual one needs no new string.
func (n bucketName) key() string {
	if n.tenant == "" && (n.method == http.MethodGet || n.pattern == "") {
		return n.pattern
	}
	return n.String()
}

func (l *limiter) name(x exchange) bucketName {
	var method, tenant string
	if x.pattern != "" {
		method = knownMethod(x.r.Method)
	}
	if l.Tenant != nil {
		caller := x.caller()
		tenant = l.Tenant(caller)
		if address, ok := l.tenants.Address(caller, tenant); ok {
			tenant = address
		}
	}
	return bucketName{method, x.pattern, bounded(tenant)}
}

// warnOfUnknownRouter logs, once, that two paths have shared a bucket because their routes are unknown.
// A plain function is seldom a router, so there it waits until a request has been refused.
func (l *limiter) warnOfUnknownRouter(x exchange, refused bool) {
	_, isMux := x.router.(*http.ServeMux)
	_, isChi := x.router.(chi.Routes)
	if x.node == nil || l.warned.Load() || isMux || isChi || chi.RouteContext(x.r.Context()) != nil {
		return
	}
	if l.firstPath.Load() == nil {
		l.firstPath.CompareAndSwap(nil, new(strings.Clone(x.r.URL.Path)))
	}
	if !l.shared.Load() && *l.firstPath.Load() != x.r.URL.Path {
		l.shared.Store(true)
	}
	if refused {
		l.refused.Store(true)
	}
	_, isFunc := x.router.(http.HandlerFunc)
	if l.shared.Load() && (!isFunc || l.refused.Load()) && !l.warned.Swap(true) {
		x.node.config.Logger.Warn("doorstep: all paths share one token bucket, since their routes are unknown; set Config.Route to give each route its own")
	}
}

// knownMethod keeps a client from getting new buckets by inventing methods.
func knownMethod(method string) string {
	switch method = cmp.Or(method, http.MethodGet); method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodOptions, "QUERY":
		return method
	}
	return "OTHER"
}

// bounded shortens a name that may come from a client, so that a table's limit
// on keys is also one on bytes.
func bounded(name string) string {
	if len(name) < sha256.Size {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return string(sum[:])
}

// limits are a node's quotas and fleet-wide rates, which other nodes must know by the same names.
type limits struct {
	rates  sync.Map // *equalRates by their settings; quotas take a place there too
	quotas sync.Map // the first *enforcer of each name
}

// equalRates are a node's fleet-wide rates that have the same settings.
type equalRates struct {
	settings string
	count    atomic.Int64

	mu    sync.Mutex     // guards first
	first map[string]int // for each route, the lowest place that has served it
}

// join adds a rate. It returns the rates with the same settings, and its place among them, from 1.
func (l *limits) join(settings string) (_ *equalRates, place int) {
	known, _ := l.rates.LoadOrStore(settings, &equalRates{settings: settings, first: map[string]int{}})
	equals := known.(*equalRates)
	return equals, int(equals.count.Add(1))
}

// nameOn returns the fleet's name for the rate at the given place, on one route. A deploy
// that adds an equal rate moves the others' places. So the first rate on each route is
// always number 1, and the place counts only for a further rate on that route.
func (e *equalRates) nameOn(pattern string, place int) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	if first := e.first[pattern]; pattern != "" && (first == 0 || place <= first) {
		e.first[pattern], place = place, 1
	}
	return e.settings + " #" + strconv.Itoa(place) + " "
}
