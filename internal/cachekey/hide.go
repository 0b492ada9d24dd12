package cachekey

import (
	"bytes"
	"context"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
)

// Keep prepares r for a handler run. It copies what outer middleware has set in the response's
// header, and leaves r Alone if no other request could use the response.
func (r *Request) Keep() {
	// A time-out handler gives the request back to outer middleware while the run goes on.
	// The variant and the tags must not follow what that then does to it.
	if _, bounded := r.Context().Deadline(); bounded {
		r.Request = r.Clone(r.Context())
	}
	if len(r.Outer) == 0 {
		r.Outer = nil
	}
	r.Outer = r.Outer.Clone()
	switch accept := r.Header["Accept"]; {
	case r.Alone != "":
	case r.Keys.SetsCookie(r.Outer):
		r.Alone = BypassOuterCookie
	case len(accept) == 1 && accept[0] == "text/event-stream": // as EventSource asks. A stream cannot be run again.
		r.Alone = BypassStream
	}
}

// A Copy is the memory for the request that a shared run gets.
type Copy struct {
	request http.Request
	url     url.URL
	values  [24]string // of its header, unless that has more
}

// Shared returns a copy of r, under ctx, as a shared run may see it. Whatever could choose the response
// and is neither in the key nor a credential that the key stands for is gone, or has a stand-in.
// Its URL and its header's values are its own, so the handler may change them.
func (r *Request) Shared(ctx context.Context, room *Copy) *http.Request {
	c, shared := r.Keys, &room.request
	room.request, room.url = *r.WithContext(ctx), *r.URL
	shared.URL, shared.RemoteAddr = &room.url, r.visiblePeer()
	shared.Header = r.sharedHeader(room.values[:0])
	shared.Form, shared.PostForm = cloneValues(r.Form), cloneValues(r.PostForm)
	if r.AsGet {
		shared.Method = http.MethodGet
	}
	if r.Content != nil {
		shared.Body = io.NopCloser(bytes.NewReader(r.Content))
	}
	shared.RequestURI = c.visibleTarget(r.RequestURI)
	if query := c.VisibleQuery(r.URL.RawQuery); query != r.URL.RawQuery {
		shared.URL.RawQuery, shared.Form = query, nil // outer middleware may have parsed the whole query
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

func cloneValues(v url.Values) url.Values { return url.Values(http.Header(v).Clone()) }

func (r *Request) sharedHeader(values []string) http.Header {
	h := make(http.Header, len(r.Header)+2)
	values = slices.Grow(values, len(r.Header)+2)
	set := func(name string, lines []string) {
		if visible := r.visible(name, lines); visible != nil {
			values = append(values, visible...)
			h[name] = slices.Clip(values[len(values)-len(visible):])
		}
	}
	for name, lines := range r.Header {
		if lines == nil { // which tells a reverse proxy not to add one
			h[name] = nil
		} else {
			set(name, lines)
		}
	}
	for _, name := range [...]string{"Referer", "Accept-Language"} { // which may be there for the run even if the client sent none
		if r.Header[name] == nil {
			set(name, nil)
		}
	}
	return h
}

// visible returns what a shared run sees of one header's lines. The caller must not change them.
func (r *Request) visible(name string, lines []string) []string {
	c := r.Keys
	switch k := c.headers.of(name).kind; {
	case k == keyed:
	case k.has(language):
		return c.Languages[r.language : r.language+1]
	case k == referer:
		return refererLines
	case lines == nil:
	case k.has(target) && c.filtersQuery():
		lines = slices.Clone(lines)
		for i := range lines {
			lines[i] = c.visibleTarget(lines[i])
		}
	case k.has(pinned):
	case k == address && name == "Cloudfront-Viewer-Address": // the one that always has a port
		return peerLines
	case k == address:
		return addressLines
	case k == forwarded && c.UsesStandIns():
		return []string{visibleForwarded(lines)}
	// The handler would answer a condition with a 304, which is of no use to followers.
	case k.has(hidden | condition | upgrade),
		// With "Connection: Upgrade", chi's Recoverer would not even write its 500.
		name == "Connection",
		k == control && !c.VaryDecides && !r.Reload,
		k.has(credential|cookie) && c.Audience == Everyone,
		k == acceptEncoding && c.Compress && !r.Gzip:
		return nil
	case k == cookie:
		return cookiesOf(lines, c.Identifies)
	case k == acceptEncoding && c.Compress:
		return gzipLines // the one coding that we can undo
	}
	return lines
}

var gzipLines = []string{"gzip"}

// Identifiers yields the headers that a shared run sees although they tell requests apart: User-Agent, and request and trace IDs.
func (r *Request) Identifiers() iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		for name, lines := range r.Header {
			if r.Keys.headers.of(name).has(identifier) && !yield(name, lines) {
				return
			}
		}
	}
}

// UnkeyedPeer returns what a shared run sees of RemoteAddr that is in no key, or "". For a
// peer on this machine that is its host and its port, since the host alone is keyed.
func (r *Request) UnkeyedPeer() string {
	switch local := localPeer(r.RemoteAddr); {
	case local != "" && local != r.RemoteAddr:
		return r.RemoteAddr
	case local == "" && !r.Keys.UsesStandIns():
		return hostOf(r.RemoteAddr)
	}
	return ""
}

// IsHead reports whether a shared run for r is a HEAD, to which the handler may leave out the body.
func (r *Request) IsHead() bool { return r.Method == http.MethodHead && !r.AsGet }
