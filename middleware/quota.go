package middleware

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/doorstep/doorstep/bucket"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// A Quota allows each client so many requests in a window, which opens at the
// client's first request.
type Quota struct {
	// Requests and Window are required.
	Requests int
	Window   time.Duration
	// Key names the client. The default is [ByPeer], which also counts any
	// request for which Key returns "".
	Key func(*http.Request) string
	// MaxClients bounds the open windows in this node's memory. While there are
	// so many, a new client gets 429. The default is 100,000.
	MaxClients int
}

// ByPeer names a client by the address that its connection comes from, and an
// IPv6 client by its /64. Behind a load balancer that is the balancer's.
func ByPeer(r *http.Request) string {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	addr := peer.Addr()
	if err != nil { // middleware that sets RemoteAddr often leaves out the port
		if addr, err = netip.ParseAddr(r.RemoteAddr); err != nil {
			return r.RemoteAddr
		}
	}
	if addr = addr.Unmap(); addr.Is4() {
		return addr.String()
	}
	return netip.PrefixFrom(addr.WithZone(""), 64).Masked().String()
}

// ByHeader names a client by a request header. Use one that was verified further
// out, such as an API key: a client that may invent values has no quota.
func ByHeader(name string) func(*http.Request) string {
	must(require(httpcache.IsToken(name), fmt.Sprintf("ByHeader was given %q; give a header's name", name)))
	name = http.CanonicalHeaderKey(name)
	return func(r *http.Request) string { return strings.TrimSpace(r.Header.Get(name)) }
}

// Enforce returns middleware that answers 429 to a client past its quota, and
// gives every response X-RateLimit-Limit, -Remaining and -Reset (in Unix seconds).
// Put it outside the cache, so that hits count. node may be nil.
//
// Each call makes a quota of its own, which all the handlers that it wraps draw
// on. A fleet counts together, and without Redis each node counts alone.
func Enforce(node *Node, quota Quota) func(http.Handler) http.Handler {
	must(
		require(quota.Requests > 0, "Quota.Requests is not positive; give how many a client may make in a window"),
		require(time.Millisecond <= quota.Window && quota.Window <= longest, "Quota.Window is not usable; give a duration such as time.Minute"),
		orDefault("Quota.MaxClients", &quota.MaxClients, 100_000),
	)
	e := &enforcer{Quota: quota, limit: strconv.Itoa(quota.Requests), name: node.name(fmt.Sprint("quota ", quota.Requests, " ", quota.Window))}
	e.windows = bucket.NewWindows(quota.Requests, quota.Window, quota.MaxClients)
	return wrapper(node, e.serve)
}

type enforcer struct {
	Quota
	limit, name string
	windows     *bucket.Windows
}

func (e *enforcer) serve(x exchange) {
	d := e.take(x.r.Context(), x.node, e.client(x.r))
	reset := time.Now().Add(d.Wait + time.Second - 1).Unix()
	values := []string{e.limit, strconv.Itoa(d.Remaining), strconv.FormatInt(reset, 10)}
	h := x.w.Header()
	h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[0:1:1], values[1:2:2], values[2:]
	if d.OK {
		x.pass()
		return
	}
	refusal := Refusal{Status: http.StatusTooManyRequests, Layer: "quota", RetryAfter: d.Wait,
		Detail: fmt.Sprintf("The quota of %d requests in %v is used up.", e.Requests, e.Window)}
	if d.Crowded {
		refusal.Detail = "Too many clients are being counted at once (Quota.MaxClients)."
	}
	x.refuse(refusal)
}

func (e *enforcer) client(r *http.Request) string {
	if e.Key != nil {
		if key := e.Key(r); key != "" {
			return "key " + bounded(key) // so that a key cannot pass for an address
		}
	}
	return ByPeer(r)
}

func (e *enforcer) take(ctx context.Context, node *Node, client string) bucket.Decision {
	if node.conn() == nil {
		return e.windows.Take(client)
	}
	d, err := node.fleet.Count(ctx, e.name+client, e.Requests, e.Window)
	return orLocal(d, err, e.windows, client)
}
