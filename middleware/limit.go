package middleware

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/doorstep/doorstep/bucket"
)

// A Rate describes the token buckets in front of a handler. There is one for
// each route pattern and method, and one for all requests that match no route.
type Rate struct {
	// PerSecond is how fast a bucket refills. It is required.
	PerSecond float64
	// Burst is how many tokens a bucket holds. The default is one second's worth.
	Burst int
	// Tenant, if set, gives each of its values buckets of its own. It must not
	// return what a client can choose freely, or each request gets a new bucket.
	Tenant func(*http.Request) string
	// Fleet makes all nodes share the buckets, at one Redis round trip for each
	// request that reaches them. Without Redis each node uses its own.
	Fleet bool
	// MaxBuckets bounds the buckets in memory that are not full. While there are
	// so many, a request that needs another gets 429. The default is 100,000.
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
	l.tokens = bucket.NewTokens(l.interval, rate.Burst, rate.MaxBuckets)
	if l.Fleet {
		l.name = node.name(fmt.Sprint("rate ", rate.PerSecond, " ", rate.Burst))
	}
	return wrapper(node, l.serve)
}

type limiter struct {
	Rate
	name     string
	interval time.Duration
	tokens   *bucket.Tokens
}

func (l *limiter) serve(x exchange) {
	d := l.take(x.r.Context(), x.node, l.key(x))
	if d.OK {
		x.pass()
		return
	}
	refusal := Refusal{Status: http.StatusTooManyRequests, Layer: "bucket", RetryAfter: d.Wait,
		Detail: "This route's request rate is exceeded."}
	if d.Crowded {
		refusal.Detail = "Too many callers are being rate limited at once (Rate.MaxBuckets)."
	}
	x.refuse(refusal)
}

func (l *limiter) take(ctx context.Context, node *Node, key string) bucket.Decision {
	if !l.Fleet || node.conn() == nil {
		return l.tokens.Take(key)
	}
	d, err := node.fleet.Take(ctx, l.name+key, l.interval, l.Burst)
	return orLocal(d, err, l.tokens, key)
}

// orLocal returns the fleet's decision, or the node's own if the fleet made none.
func orLocal(d bucket.Decision, err error, local interface{ Take(string) bucket.Decision }, key string) bucket.Decision {
	if err != nil {
		return local.Take(key)
	}
	if d.OK {
		local.Take(key) // so that an outage does not begin with a fresh allowance
	}
	return d
}

func (l *limiter) key(x exchange) string {
	var method, tenant string
	if x.pattern != "" {
		method = knownMethod(x.r.Method)
	}
	if l.Tenant != nil {
		tenant = bounded(l.Tenant(x.r))
	}
	return method + " " + x.pattern + "\x00" + tenant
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
