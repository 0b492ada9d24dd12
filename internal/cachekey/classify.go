package cachekey

import (
	"net/http"
	"slices"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// Why a request goes past the cache, as Cache-Status and the statistics name it.
const (
	BypassMethod       = "method"
	BypassCredentials  = "credentials"
	BypassNoUser       = "no-user"
	BypassUpgrade      = "upgrade"
	BypassBody         = "request-body"
	BypassPrecondition = "precondition"
	BypassKeyLimit     = "key-limit"
	// These are for [Request.Alone].
	BypassHead        = "head"
	BypassRange       = "range"
	BypassOuterCookie = "outer-cookie"
	BypassAudience    = "audience"
)

// A Request is a classified request: all that the later steps need to know of it, besides its key.
type Request struct {
	// Request is the one that came, with its body whole again if that had to be read, or a copy: see [Request.Keep].
	*http.Request
	Keys *Classifier
	// Content is the body of a POST or a QUERY that is a read, and otherwise nil.
	Content []byte
	// Outer is the response header as middleware outside the chain has set it.
	Outer http.Header

	// Bypass is why the request has no key, or "".
	Bypass string
	// Alone is why the handler's answer to it would be for no other request, or "". It may still get an entry.
	Alone string
	// User is whose response it is to get, or "".
	User string
	// Private reports that no cache further on may give its response to others.
	Private bool
	// Conditional and Ranged report that it has such headers.
	Conditional, Ranged bool
	// Reload reports that it asks for a new response, and may.
	Reload bool
	// AsGet reports a HEAD whose shared run is a GET.
	AsGet bool
	httpcache.Codings
	// unknown reports that its key holds a header that is on no list.
	unknown bool
	// Nested reports that it comes from a shared run, which may have hidden its credentials.
	Nested bool
	// tokens holds the values of its credential headers.
	tokens []string
}

// Classify appends to buf the key of the responses that r may be given.
//
// depth is the number of shared runs around r. It keeps a chain that is nested in itself
// from waiting for its own flight. With a nil fits, only GET and HEAD are reads. Otherwise
// any method is, if fits allows each size that its body reaches.
func (c *Classifier) Classify(buf []byte, r *http.Request, depth int, fits func(size int) bool) (key []byte, req Request) {
	req.Keys = c
	req.Request, req.Content, req.Bypass = readBody(r, fits)
	switch { // these spare the scan
	case req.Bypass == BypassMethod && !httpcache.IsSafe(r.Method):
		return nil, req
	case req.Bypass == "" && c.Audience == Public && len(r.Header["Authorization"]) > 0:
		req.Bypass, req.Private = BypassCredentials, true
		return nil, req
	}
	var room [8]field
	found, fields := c.scan(room[:0], r.Header)
	req.tokens, req.Nested = found.tokens, depth > 0
	if c.User != nil {
		req.User = c.User(req.Request)
	}
	identified := c.Audience != Everyone && req.User == "" && c.identifiesCaller(r, &found)
	req.Private = identified || req.User != "" || c.Audience == PerUser || c.Audience == Everyone || req.Content != nil
	switch {
	case req.Bypass != "":
	case found.has(precondition):
		req.Bypass = BypassPrecondition
	case found.has(upgrade) && r.Header.Get("Upgrade") != "h2c": // Java offers h2c on every request
		req.Bypass = BypassUpgrade
	case c.Audience == PerUser && req.User == "":
		req.Bypass = BypassNoUser
	case identified:
		req.Bypass = BypassCredentials
	}
	if req.Bypass != "" {
		return nil, req
	}

	// A condition or a range on a POST is not about the response (RFC 9110, sections 13.1.2 and 14.2).
	req.Conditional = found.has(condition) && r.Method != http.MethodPost
	if found.has(ranged) && r.Method != http.MethodPost {
		req.Ranged, req.Alone = true, BypassRange
	}
	req.Reload = found.has(control) && c.AllowReload && httpcache.WantsReload(r.Header)
	req.Codings = httpcache.ParseCodings(found.codings)
	req.unknown = slices.ContainsFunc(fields, func(f field) bool { return f.number == 0 })
	key = req.appendKey(buf, depth, found.has(forwarded), fields)
	if len(key) > c.MaxKey {
		key, req.Bypass = nil, BypassKeyLimit
	}
	return key, req
}

func (c *Classifier) identifiesCaller(r *http.Request, found *headers) bool {
	return found.has(credential) || r.URL.User != nil || r.TLS != nil && len(r.TLS.PeerCertificates) > 0 ||
		c.hasIdentifyingCookie(found.cookies)
}

// headers is what one pass over a request's header has found.
type headers struct {
	kind
	cookies, codings, tokens []string
}

// scan is that pass. It appends to fields those that go into the key.
func (c *Classifier) scan(fields []field, h http.Header) (found headers, _ []field) {
	left := len(h)
	for name, lines := range h {
		r := c.headers.of(name)
		found.kind |= r.kind
		if r.has(c.inKey) {
			if len(fields) == cap(fields) {
				fields = slices.Grow(fields, left) // once
			}
			fields = append(fields, field{r.number, name, lines})
		}
		switch {
		case r.has(cookie):
			found.cookies = lines
		case r.has(acceptEncoding):
			found.codings = lines
		case r.has(credential) && found.tokens == nil:
			found.tokens = slices.Clip(lines)
		case r.has(credential):
			found.tokens = append(found.tokens, lines...)
		}
		if left--; left == 0 {
			break // the iterator would search the rest of the map for more
		}
	}
	return found, fields
}
