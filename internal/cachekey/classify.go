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
	BypassProbe        = "probe"
	BypassVary         = "vary"
	// These are for [Request.Alone].
	BypassHead        = "head"
	BypassRange       = "range"
	BypassOuterCookie = "outer-cookie"
	BypassAudience    = "audience"
	BypassStream      = "stream"
	BypassStandIn     = "stand-in"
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
	// Alone is the reason why the handler must answer it as it came, and for no other request, or "". It may still get an entry.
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
	// language is its best match among the Languages.
	language int
	// Nested reports that it comes from a shared run, which may have hidden its credentials.
	Nested bool
	// tokens holds the values of its credential headers.
	tokens []string
}

// A Place is where a request meets the cache.
type Place struct {
	// Scope stands for the settings and the handler.
	Scope Scope
	// Depth is the number of shared runs around the request. It keeps a chain that is nested in itself from waiting for its own flight.
	Depth int
	// Outer is the response's header so far.
	Outer http.Header
}

// Classify fills in req, and appends to buf the key of the responses that r may be given.
// With a nil fits, only GET and HEAD are reads. Otherwise any method is, if fits allows each size that its body reaches.
func (c *Classifier) Classify(buf []byte, req *Request, r *http.Request, at *Place, fits func(size int) bool) (key []byte) {
	req.Keys, req.Outer, req.Nested = c, at.Outer, at.Depth > 0
	req.Request, req.Content, req.Bypass = readBody(r, fits)
	switch { // these spare the scan
	case req.Bypass == BypassMethod && !httpcache.IsSafe(r.Method):
		return nil
	case req.Bypass == "" && c.Audience == Public && len(r.Header["Authorization"]) > 0:
		req.Bypass, req.Private = BypassCredentials, true
		return nil
	}
	var room [12]field
	var found headers
	fields := req.scan(room[:0], &found)
	if c.User != nil {
		req.User = c.User(req.Request)
	}
	identified := c.Audience != Everyone && req.User == "" &&
		(found.has(credential) || r.URL.User != nil || c.hasIdentifyingCookie(found.cookies) || c.hasQueryCredential(r.URL.RawQuery))
	req.Private = identified || req.User != "" || c.Audience == PerUser || c.Audience == Everyone || req.Content != nil ||
		found.has(certificate) || req.certificate() != nil
	switch {
	case req.Bypass != "":
	case found.has(precondition):
		req.Bypass = BypassPrecondition
	case found.has(upgrade) && r.Header.Get("Upgrade") != "h2c": // Java offers h2c on every request
		req.Bypass = BypassUpgrade
	case isProbe(found.agent):
		req.Bypass = BypassProbe
	case c.Audience == PerUser && req.User == "":
		req.Bypass = BypassNoUser
	case identified:
		req.Bypass = BypassCredentials
	case len(at.Outer) > 0 && httpcache.Lists(at.Outer["Vary"], "*"):
		req.Bypass = BypassVary
	}
	if req.Bypass != "" {
		return nil
	}

	// A condition or a range on a POST is not about the response (RFC 9110, sections 13.1.2 and 14.2).
	req.Conditional = found.has(condition) && r.Method != http.MethodPost
	if found.has(ranged) && r.Method != http.MethodPost {
		req.Ranged, req.Alone = true, BypassRange
	}
	req.Reload = found.has(control) && c.AllowReload && httpcache.WantsReload(r.Header)
	req.Codings = httpcache.ParseCodings(found.codings)
	key = req.appendKey(buf, at, fields)
	if len(key) > c.MaxKey {
		key, req.Bypass = nil, BypassKeyLimit
	}
	return key
}

// certificate returns the client's, if a shared run sees it.
func (r *Request) certificate() []byte {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || r.Keys.Audience == Everyone {
		return nil
	}
	if raw := r.TLS.PeerCertificates[0].Raw; len(raw) > 0 {
		return raw
	}
	return []byte(r.TLS.PeerCertificates[0].Subject.String()) // one that a test has made by hand
}

// headers is what one pass over a request's header has found.
type headers struct {
	kind
	cookies, codings, agent []string
}

// scan is that pass. It appends to fields those that go into the key.
func (r *Request) scan(fields []field, found *headers) []field {
	c, left := r.Keys, len(r.Header)
	for name, lines := range r.Header {
		rule := c.headers.of(name)
		found.kind |= rule.kind
		switch {
		case rule.kind&^(hop|identifier|referer|hidden) == 0: // about half of all headers
		case rule.has(language):
			r.language = c.languageOf(lines)
		case rule.kind == address: // the key holds only that it is present
			if lines != nil {
				fields = append(fields, field{rule.number, name, nil})
			}
		case rule.has(target):
			fields = append(fields, field{rule.number, name, r.visible(name, lines)})
		case rule.has(forwarded):
			fields = append(fields, field{rule.number, name, []string{visibleForwarded(lines)}})
		case rule.has(c.inKey):
			fields = append(fields, field{rule.number, name, lines})
			r.unknown = r.unknown || rule.number == 0
		}
		switch {
		case !rule.has(cookie | acceptEncoding | probe | credential):
		case rule.has(cookie):
			found.cookies = lines
		case rule.has(acceptEncoding):
			found.codings = lines
		case rule.has(probe):
			found.agent = lines
		case r.tokens == nil:
			r.tokens = slices.Clip(lines)
		default:
			r.tokens = append(r.tokens, lines...)
		}
		if left--; left == 0 {
			break // the iterator would search the rest of the map for more
		}
	}
	return fields
}
