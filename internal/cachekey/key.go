// Package cachekey decides which requests may be given the same response. It
// turns a request into a key and the request that a shared run sees, or says
// why it may share nothing.
package cachekey

import (
	"encoding/binary"
	"net/http"
	"net/url"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// Settings decide who shares. Package middleware describes them.
type Settings struct {
	// User is nil if responses are public.
	User   func(*http.Request) string
	Stores bool
	MaxKey int

	Version                                                   string
	CredentialHeaders, KeyHeaders, IgnoreQuery, IgnoreCookies []string
}

// A Classifier classifies requests under one set of Settings.
type Classifier struct {
	Settings
	kinds     *kindTable
	keySuffix string
}

// New returns a Classifier.
func New(s Settings) *Classifier {
	return &Classifier{s, newKindTable(s.CredentialHeaders), keySuffix(s)}
}

// A Class is what the layers need to know of a request, besides its key.
type Class struct {
	// Bypass is why the request has no key, or "".
	Bypass string
	// Conditional and Ranged report that it has such headers, and Reload that it asks for a new response.
	Conditional, Ranged, Reload bool
}

// Classify appends to buf the key of the responses that r may be given. depth is
// the number of shared runs around r. It keeps a chain that is nested in itself
// from waiting for its own flight.
func (c *Classifier) Classify(buf []byte, r *http.Request, depth int) (key []byte, _ Class) {
	t := c.kinds.of(r.Header)
	key, bypass := c.appendKey(buf, r, t, depth+1)
	return key, Class{bypass, t&hasCondition != 0, t&hasRange != 0, t&hasControl != 0 && httpcache.WantsReload(r.Header)}
}

// Why a request goes past the cache, as Cache-Status and the statistics name it.
const (
	BypassMethod       = "method"
	bypassCredentials  = "credentials"
	bypassNoUser       = "no-user"
	bypassUpgrade      = "upgrade"
	bypassBody         = "request-body"
	bypassPrecondition = "precondition"
	bypassKeyLimit     = "key-limit"
	BypassHead         = "head"
	BypassRange        = "range"
)

// appendKey appends the key of the responses that r may be given, or returns
// why it may be given none.
func (c *Classifier) appendKey(key []byte, r *http.Request, t headerKinds, depth int) (_ []byte, bypass string) {
	var user string
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return nil, BypassMethod
	case r.ContentLength != 0:
		return nil, bypassBody
	case t&hasPrecondition != 0:
		return nil, bypassPrecondition
	case t&hasUpgrade != 0 && r.Header.Get("Upgrade") != "h2c": // Java offers h2c on every request
		return nil, bypassUpgrade
	case c.User == nil:
		if c.identifiesCaller(r, t) {
			return nil, bypassCredentials
		}
	default:
		if user = c.User(r); user == "" {
			return nil, bypassNoUser
		}
	}

	u := r.URL
	rewritten := isRewritten(r)
	unusual := len(u.RawPath)|len(u.Scheme)|len(u.Host)|len(u.Opaque) != 0
	t &= forwarding
	// The head says which fields follow, and every field has a length, so no two
	// keys read alike. MaxKey keeps these lengths within 16 bits.
	flags := flag(r.TLS != nil, 1) | flag(u.ForceQuery, 2) | flag(rewritten, 4) | flag(unusual, 8) |
		flag(c.Stores, 16) | flag(c.keySuffix != "", 32)
	key = append(key, make([]byte, keyHead)...)
	if user != "" {
		key = append(key, user...)
	}
	key = append(key, r.Host...)
	targetAt := len(key)
	if !rewritten && r.RequestURI != "" && len(c.IgnoreQuery) == 0 {
		key = append(key, r.RequestURI...) // what appendTarget would make, in one copy
	} else {
		key = c.appendTarget(key, u.Path, u.RawQuery)
	}
	head := key[:keyHead]
	head[0], head[1], head[2] = flags, byte(t), byte(depth)
	putLength(head[4:], len(user))
	putLength(head[6:], len(r.Host))
	putLength(head[8:], len(u.Path))
	putLength(head[10:], len(key)-targetAt)
	if rewritten {
		var buf [128]byte
		path, query, _ := strings.Cut(r.RequestURI, "?")
		key = appendField(key, c.appendTarget(buf[:0], path, query))
	}
	if unusual {
		key = appendField(appendField(appendField(appendField(key, u.RawPath), u.Scheme), u.Host), u.Opaque)
	}
	if t != 0 {
		key = appendForwarding(key, r.Header, t)
	}
	if c.keySuffix != "" {
		key = appendHeaders(append(key, c.keySuffix...), r.Header, c.KeyHeaders...)
	}
	if len(key) > c.MaxKey {
		return nil, bypassKeyLimit
	}
	return key, ""
}

// isRewritten reports whether the target that r arrived with reads otherwise than its URL.
func isRewritten(r *http.Request) bool {
	target, path, query := r.RequestURI, r.URL.Path, r.URL.RawQuery
	if query == "" {
		return target != path && target != ""
	}
	n := len(path)
	return target != "" && (len(target) <= n || target[n] != '?' || target[:n] != path || target[n+1:] != query)
}

func (c *Classifier) identifiesCaller(r *http.Request, t headerKinds) bool {
	return t&hasCredential != 0 || r.URL.User != nil || r.TLS != nil && len(r.TLS.PeerCertificates) > 0 ||
		t&hasCookie != 0 && !allIgnored(r.Header["Cookie"], c.IgnoreCookies)
}

const keyHead = 12

func putLength(b []byte, n int) { binary.LittleEndian.PutUint16(b, uint16(n)) }

func (c *Classifier) appendTarget(key []byte, path, query string) []byte {
	key = append(key, path...)
	if kept := appendKept(append(key, '?'), query, "&", c.IgnoreQuery); len(kept) > len(key)+1 {
		return kept
	}
	return key
}

func appendForwarding(key []byte, h http.Header, t headerKinds) []byte {
	if t&hasForwardedProto != 0 {
		key = appendHeaders(key, h, "X-Forwarded-Proto")
	}
	if t&hasForwardedHost != 0 {
		key = appendHeaders(key, h, "X-Forwarded-Host")
	}
	if t&hasForwarded != 0 {
		var buf [128]byte
		key = appendField(key, httpcache.AppendForwardedTarget(buf[:0], h["Forwarded"]))
	}
	if t&hasRewrite != 0 {
		key = appendHeaders(key, h, rewriteHeaders...)
	}
	return key
}

// appendHeaders keeps lines apart, since whoever reads these headers may read only the first.
func appendHeaders(key []byte, h http.Header, names ...string) []byte {
	for _, name := range names {
		lines := h[name]
		key = binary.AppendUvarint(key, uint64(len(lines)))
		for _, line := range lines {
			key = appendField(key, line)
		}
	}
	return key
}

func appendField[T string | []byte](key []byte, field T) []byte {
	return append(binary.AppendUvarint(key, uint64(len(field))), field...)
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// keySuffix holds the parts of a key that the policy fixes.
func keySuffix(p Settings) string {
	if p.Version == "" && len(p.KeyHeaders) == 0 {
		return ""
	}
	return string(appendField(appendField(nil, p.Version), strings.Join(p.KeyHeaders, ",")))
}

// VariantKey narrows a key to the variant that a request selects.
func VariantKey(key string, vary []string, request http.Header) string {
	if len(vary) == 0 {
		return key
	}
	return string(httpcache.AppendVariant(appendField([]byte(key), strings.Join(vary, ",")), vary, request))
}

// ReceivedURL returns the request's target as it arrived, if outer middleware has rewritten it.
func ReceivedURL(r *http.Request) *url.URL {
	if !isRewritten(r) {
		return nil
	}
	u, _ := url.ParseRequestURI(r.RequestURI) // nil if it is no URL
	return u
}
