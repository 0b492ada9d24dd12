package cachekey

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/intercept"
)

// Keep takes copies of the request that came and of what outer middleware has set in w, and leaves
// r Alone if that may have made a secret for its response. The variant and the tags must not follow a later
// change: a time-out handler gives the request back to outer middleware while the run goes on.
func (r *Request) Keep(w http.ResponseWriter, came *http.Request) {
	r.Request = came.Clone(came.Context())
	var held bool
	r.Outer, held = intercept.Outer(w)
	if r.Alone == "" && (r.Keys.SetsCookie(r.Outer) || r.UnderSession() && r.mayHaveToken(held)) {
		r.Alone = BypassOuterCookie
	}
}

// Shared returns a copy of r, under ctx, as a shared run may see it. Whatever could choose
// the response and is neither in the key nor a credential that the key stands for is gone.
// Its URL and its header's values are its own, so the handler may change them.
func (r *Request) Shared(ctx context.Context) *http.Request {
	c, shared := r.Keys, r.WithContext(ctx)
	shared.URL, shared.Header = new(*r.URL), make(http.Header, len(r.Header))
	values := make([]string, 0, len(r.Header))
	for name, lines := range r.Header {
		if visible := r.visible(name, lines); visible != nil {
			values = append(values, visible...)
			shared.Header[name] = slices.Clip(values[len(values)-len(visible):])
		} else if lines == nil { // which tells a reverse proxy not to add one
			shared.Header[name] = nil
		}
	}
	if r.AsGet {
		shared.Method = http.MethodGet
	}
	if r.Content != nil {
		shared.Body = io.NopCloser(bytes.NewReader(r.Content))
	}
	if len(c.IgnoreQuery) > 0 {
		shared.URL.RawQuery, shared.Form = c.VisibleQuery(r.URL.RawQuery), nil // outer middleware may have parsed the query
		if path, query, _ := strings.Cut(r.RequestURI, "?"); query != "" {
			shared.RequestURI = path
			if kept := c.VisibleQuery(query); kept != "" {
				shared.RequestURI += "?" + kept
			}
		}
	}
	if c.Audience == Everyone {
		shared.URL.User = nil
		if r.TLS != nil {
			shared.TLS = new(*r.TLS)
			shared.TLS.PeerCertificates, shared.TLS.VerifiedChains = nil, nil
		}
	}
	return shared
}

// VisibleQuery returns what a shared run sees of a raw query.
func (c *Classifier) VisibleQuery(query string) string {
	if len(c.IgnoreQuery) == 0 {
		return query
	}
	return string(c.ignoredQuery.appendWithout(nil, query))
}

// visible returns what a shared run sees of one header's lines.
func (r *Request) visible(name string, lines []string) []string {
	c := r.Keys
	switch k := c.headers.of(name).kind; {
	case k.has(pinned):
	// A 304 that was meant for one client would be all that the followers have.
	case k.has(hidden | condition | upgrade),
		// With "Connection: Upgrade", chi's Recoverer would not even write its 500.
		name == "Connection",
		k == control && !c.VaryDecides && !r.Reload,
		k.has(credential|cookie) && c.Audience == Everyone,
		k == acceptEncoding && c.Compress && !r.Gzip:
		return nil
	case k == cookie:
		return c.identifyingCookies(lines)
	case k == acceptEncoding && c.Compress:
		return []string{"gzip"} // the one coding that we can undo
	}
	return lines
}

// IsHead reports whether a shared run for r is a HEAD, to which the handler may leave out the body.
func (r *Request) IsHead() bool { return r.Method == http.MethodHead && !r.AsGet }
