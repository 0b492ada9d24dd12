package middleware

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/doorstep/doorstep/bucket"
	"github.com/doorstep/doorstep/internal/client"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// A Quota allows each client so many requests in a sliding window: each request
// counts for one Window after it was admitted.
type Quota struct {
	// Name is the quota's identity, such as "exports". Quotas with one name count
	// together, and a fleet keeps their counts when Requests or Window changes.
	// Without a name, a fleet knows a quota by those two, so only one may have them.
	Name string
	// Requests and Window are required.
	Requests int
	Window   time.Duration
	// Key names the client. The default is [ByPeer], which also counts any
	// request for which Key returns "".
	//
	// An IP address, in any spelling and with or without a port, is the client that
	// ByPeer would make of it. The value of X-Forwarded-For or Forwarded is its last
	// public address. If clients choose their own keys, put a prefix such as "user:"
	// before them, so that nobody can use up an address's quota.
	Key func(*http.Request) string
	// MaxClients is how many clients this node is sure to keep in memory. Past it,
	// those that have used the least are forgotten. The default is 100,000.
	MaxClients int
}

// ByPeer names a client by the address that its connection comes from, and an
// IPv6 client by its /64. Behind a load balancer that is the balancer's.
func ByPeer(r *http.Request) string { return client.Peer(r) }

// ByHeader names a client by a request header. Use one that was verified further
// out, such as an API key: a client that may invent values has no quota. Behind a
// load balancer, use the header that gives the client's address, or [ByForwardedFor].
func ByHeader(name string) func(*http.Request) string {
	must(require(httpcache.IsToken(name), fmt.Sprintf("ByHeader was given %q; give a header's name", name)))
	name = http.CanonicalHeaderKey(name)
	return func(r *http.Request) string { return client.Header(r.Header, name) }
}

// ByForwardedFor names a client by its address in X-Forwarded-For, behind proxies that
// append public addresses of their own, as Google Cloud's load balancer and Fly's do.
// proxies is how many such addresses follow the client's. Private ones do not count.
// If it is too high, a client can choose its own name.
func ByForwardedFor(proxies int) func(*http.Request) string {
	must(require(proxies >= 0, "ByForwardedFor was given a negative number; give how many public addresses follow the client's"))
	return func(r *http.Request) string { return client.Behind(r.Header, proxies) }
}

// newNamer returns a Namer for the function in the given field. node may be nil.
func newNamer(node *Node, field string) *client.Namer {
	if node == nil {
		return new(client.Namer)
	}
	return &client.Namer{Warn: func() {
		node.config.Logger.Warn("doorstep: nearly all X-Forwarded-For or Forwarded lists end in one address, so their visitors count as one client; "+
			"if that is your load balancer's, use doorstep.ByForwardedFor(1)", "field", field)
	}}
}

// Enforce returns middleware that answers 429 to a client past its quota, and
// gives every response X-RateLimit-Limit, -Remaining and -Reset (in Unix seconds,
// when Remaining next rises). Put it outside the cache, so that hits count. node may be nil.
//
// All the handlers that it wraps draw on one quota. A fleet counts together, and
// without Redis each node counts alone.
func Enforce(node *Node, quota Quota) func(http.Handler) http.Handler {
	must(
		require(quota.Requests > 0, "Quota.Requests is not positive; give how many a client may make in a window"),
		require(time.Millisecond <= quota.Window && quota.Window <= longest, "Quota.Window is not usable; give a duration such as time.Minute"),
		orDefault("Quota.MaxClients", &quota.MaxClients, 100_000),
	)
	e := &enforcer{Quota: quota, limit: strconv.Itoa(quota.Requests), name: "quota " + strconv.Quote(quota.Name) + " "}
	settings := fmt.Sprint("quota ", quota.Requests, " ", quota.Window)
	if quota.Name == "" {
		e.name = settings + " #1 "
	}
	e.clients = newNamer(node, "Quota.Key")
	e.windows = bucket.NewWindows(quota.Requests, quota.Window, quota.MaxClients)
	if node != nil && (quota.Name != "" || node.fleet != nil) {
		e.register(&node.limits)
		_, place := node.limits.join(settings)
		e.formerName = fmt.Sprint(settings, " #", place, " ")
	}
	return wrapper(node, e.serve)
}

type enforcer struct {
	Quota
	name       string // among the node's quotas, and in the fleet
	formerName string // under which the first release has left its counts
	limit      string
	clients    *client.Namer
	windows    *bucket.Windows
}

// register has e count together with the node's first quota of the same name.
func (e *enforcer) register(all *limits) {
	known, repeated := all.quotas.LoadOrStore(e.name, e)
	if !repeated {
		return
	}
	first := known.(*enforcer)
	must(
		require(e.Name != "", fmt.Sprintf(
			"two quotas of %d requests in %v have no Quota.Name, so a fleet cannot tell them apart; give each a name", e.Requests, e.Window)),
		require(first.Requests == e.Requests && first.Window == e.Window,
			fmt.Sprintf("Quota.Name %q is in use with other Requests or another Window; give each quota its own", e.Name)),
	)
	e.windows = first.windows
}

func (e *enforcer) serve(x exchange) {
	d := e.take(x)
	reset := time.Now().Add(d.Wait + time.Second - 1).Unix()
	values := []string{e.limit, strconv.Itoa(d.Remaining), strconv.FormatInt(reset, 10)}
	h := x.w.Header()
	h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[0:1:1], values[1:2:2], values[2:]
	if d.OK {
		x.pass()
		return
	}
	x.refuse(Refusal{Status: http.StatusTooManyRequests, Layer: "quota", RetryAfter: d.Wait,
		Detail: fmt.Sprintf("The quota of %d requests in %v is used up.", e.Requests, e.Window)})
}

func (e *enforcer) take(x exchange) bucket.Decision {
	who, asSpelt := e.client(x)
	conn := x.node.conn()
	if conn == nil {
		return e.windows.Take(who)
	}
	return e.windows.TakeShared(who, func(groupSize int) (bucket.Decision, error) {
		return conn.Count(x.r.Context(), fleet.Quota{
			Key: e.name + who, FormerKey: e.formerName + asSpelt, Requests: e.Requests, Window: e.Window, GroupSize: groupSize,
		})
	})
}

// client returns the name of the request's client, and its name in the first release, which did not normalise keys.
func (e *enforcer) client(x exchange) (who, asSpelt string) {
	r := x.caller()
	var key string
	if e.Key != nil {
		key = e.Key(r)
	}
	if key == "" {
		who = client.Peer(r)
		return who, who
	}
	asSpelt = "key " + bounded(key)
	if address, ok := e.clients.Address(r, key); ok {
		return address, asSpelt
	}
	return asSpelt, asSpelt
}
