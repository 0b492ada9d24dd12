package middleware

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// Invalidate outdates every response that has one of the tags. Once it returns,
// no later request on this node gets such a response. An error means that the
// fleet has not heard yet; it will when Redis is back.
func (n *Node) Invalidate(ctx context.Context, tags ...string) error {
	return n.invalidate(ctx, invalidation.AppendNamed(nil, tags))
}

// InvalidateURL is [Node.Invalidate] for the responses to one path and query,
// such as "/products?page=2", and to that path alone. It covers all hosts,
// users and variants.
func (n *Node) InvalidateURL(ctx context.Context, target string) error {
	u, err := url.Parse(target)
	if err != nil || u.Host == "" && !strings.HasPrefix(u.Path, "/") {
		return errors.New(`doorstep: InvalidateURL needs a URL or a path, such as "/products/42"`)
	}
	return n.invalidate(ctx, n.appendWritten(nil, u))
}

// InvalidateAll is [Node.Invalidate] for every response.
func (n *Node) InvalidateAll(ctx context.Context) error {
	return n.invalidate(ctx, []invalidation.Tag{invalidation.All})
}

func (n *Node) invalidate(ctx context.Context, tags []invalidation.Tag) error {
	switch {
	case len(tags) == 0:
	case n.fleet != nil:
		return n.fleet.Invalidate(ctx, tags)
	default:
		n.log.Add(tags...)
	}
	return nil
}

// Invalidate returns middleware under which an unsafe request, such as a PUT,
// invalidates its own URL, the Location of its response, and the groups in its
// response's Cache-Group-Invalidation. [Cache] and [Coalesce] include it.
func Invalidate(node *Node) func(http.Handler) http.Handler {
	must(require(node != nil, "Invalidate needs a Node; get one from NewNode"))
	return wrapper(node, func(x exchange) {
		if httpcache.IsSafe(x.r.Method) {
			x.pass()
		} else {
			x.write(writeHold, nil)
		}
	})
}

// writeHold lets a usual answer to a write wait for its handler's return, so
// that one invalidation does. net/http would buffer about as much itself.
const writeHold = 4 << 10

// write runs an unsafe request, and invalidates its URLs.
func (x exchange) write(hold int, beforeSend func(*intercept.Writer)) {
	ctx := x.r.Context()
	tags := x.node.appendWritten(nil, x.r.URL) // now, since a handler may rewrite the URL
	if received := cachekey.ReceivedURL(x.r); received != nil {
		tags = x.node.appendWritten(tags, received)
	}
	// The store logs an outage once, and the write stands either way.
	invalidate := func(tags []invalidation.Tag) { _ = x.node.invalidate(context.WithoutCancel(ctx), tags) }

	done := false
	t := &intercept.Writer{Client: x.w, Hold: hold, BeforeSend: func(t *intercept.Writer) {
		if beforeSend != nil {
			beforeSend(t)
		}
		tags = appendAnnounced(tags, x.r, t.Header())
		// A write that was cancelled or timed out may have been committed all the same.
		if t.Status < 400 || t.Status == http.StatusGatewayTimeout || ctx.Err() != nil {
			invalidate(tags)
			done = t.Finished
		} else {
			invalidate(appendGroups(nil, t.Header()))
		}
	}}
	defer func() {
		// The handler panicked, or answered before it had finished.
		if !done && (!t.Finished || t.Status < 400 || t.Status == http.StatusGatewayTimeout || ctx.Err() != nil) {
			invalidate(tags)
		}
	}()
	x.call(t, x.r)
	t.Finish()
}

// learnIgnored tells the node of a policy's IgnoreQuery. That policy's entries
// are tagged without those parameters, and a write may come through any chain.
func (n *Node) learnIgnored(patterns []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(patterns) > 0 && !slices.ContainsFunc(n.ignored, func(p []string) bool { return slices.Equal(p, patterns) }) {
		n.ignored = append(n.ignored, patterns)
	}
}

// appendWritten covers the bare path too: PUT /p/1?force=1 changes /p/1.
func (n *Node) appendWritten(tags []invalidation.Tag, u *url.URL) []invalidation.Tag {
	if u.RawQuery != "" {
		tags = append(tags, invalidation.URL(u.Path, u.RawQuery))
		n.mu.Lock()
		ignored := n.ignored
		n.mu.Unlock()
		for _, patterns := range ignored {
			tags = append(tags, invalidation.URL(u.Path, cachekey.StripQuery(u.RawQuery, patterns)))
		}
	}
	return append(tags, invalidation.URL(u.Path, ""))
}

// appendAnnounced adds what the response to a write says that it changed.
func appendAnnounced(tags []invalidation.Tag, r *http.Request, h http.Header) []invalidation.Tag {
	for _, name := range [...]string{"Location", "Content-Location"} {
		if ref := h.Get(name); ref != "" {
			if u, err := r.URL.Parse(ref); err == nil && (u.Host == "" || strings.EqualFold(u.Host, r.Host)) {
				tags = append(tags, invalidation.URL(u.Path, u.RawQuery))
			}
		}
	}
	return appendGroups(tags, h)
}

func appendGroups(tags []invalidation.Tag, h http.Header) []invalidation.Tag {
	groups, ok := httpcache.Groups(h["Cache-Group-Invalidation"])
	if !ok {
		// Something changed, and there is no telling what.
		return append(tags, invalidation.All)
	}
	return invalidation.AppendNamed(tags, groups)
}
