// Package cachekey decides which requests may be given the same response. It turns
// a request into a key and the request that a shared run sees, or says why it may
// share nothing.
//
// The rule is that what a shared run can see is in its key. A request header is in
// the key, or a credential, or hidden from the run, or on the list of those that
// describe only the hop or the client program.
package cachekey

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// An Audience is who may be given the same response. Package middleware describes them.
type Audience uint8

// The audiences. The zero value is none.
const (
	Public Audience = iota + 1
	PerUser
	PerUserOrPublic
	Everyone
)

// Sharing holds the settings that decide who shares. They are part of every key.
type Sharing struct {
	Audience Audience
	// Stores is false where responses only go to followers.
	Stores bool
	// VaryDecides leaves unknown headers out of the key, as RFC 9111 does.
	VaryDecides       bool
	Compress, HeedCDN bool
	Version           string

	CredentialHeaders, KeyHeaders, IgnoreHeaders []string
	IgnoreQuery, IgnoreCookies, SessionCookies   []string
}

// Settings are all that a Classifier needs.
type Settings struct {
	Sharing
	User        func(*http.Request) string // for the per-user audiences
	AllowReload bool
	MaxKey      int
}

// A Classifier classifies requests under one set of Settings.
type Classifier struct {
	Settings
	digest [digestSize]byte // of Sharing and of the built-in lists
	kinds  *kindTable
	seen   atomic.Uint64 // which of kinds.watched some client has sent

	ignoredQuery, ignoredCookies, sessionCookies nameSet
	identifying                                  memo[bool]
}

const digestSize = 16

// keyFormat changes with the layout of a key, and with any rule that the lists do not show.
const keyFormat = 2

var listDigest = sha256.Sum256(fmt.Append(nil, keyFormat, hopHeaders, hiddenHeaders, credentialHeaders, usualHeaders, targetHeaders, ignoredCookies))

// New returns a Classifier.
func New(s Settings) *Classifier {
	for _, list := range []*[]string{&s.CredentialHeaders, &s.KeyHeaders, &s.IgnoreHeaders, &s.IgnoreQuery, &s.IgnoreCookies, &s.SessionCookies} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list))) // their order decides nothing
	}
	c := &Classifier{Settings: s, kinds: newKindTable(&s)}
	sum := sha256.Sum256(fmt.Appendf(listDigest[:], "%#v", s.Sharing))
	copy(c.digest[:], sum[:])
	c.ignoredQuery, c.ignoredCookies = newNameSet(s.IgnoreQuery), newNameSet(ignoredCookies, s.IgnoreCookies)
	c.sessionCookies = newNameSet(s.SessionCookies)
	return c
}

// Why a request goes past the cache, as Cache-Status and the statistics name it.
const (
	BypassMethod       = "method"
	BypassCredentials  = "credentials"
	BypassNoUser       = "no-user"
	BypassUpgrade      = "upgrade"
	BypassBody         = "request-body"
	BypassPrecondition = "precondition"
	BypassKeyLimit     = "key-limit"
	// These requests use the cache, but do not fill it.
	BypassHead        = "head"
	BypassRange       = "range"
	BypassOuterCookie = "outer-cookie"
	BypassAudience    = "audience"
)

// A Class is what the layers need to know of a request, besides its key.
type Class struct {
	// Bypass is why the request has no key, or "".
	Bypass string
	// User is whose response it is to get, or "".
	User string
	// Private reports that no cache further on may give its response to others.
	Private bool
	// Conditional and Ranged report that it has such headers.
	Conditional, Ranged bool
	// Reload reports that it asks for a new response, and may.
	Reload bool
	httpcache.Codings

	unusual bool // its key names a header
}

// Classify appends to buf the key of the responses that r may be given. depth is the
// number of shared runs around r. It keeps a chain that is nested in itself from
// waiting for its own flight.
func (c *Classifier) Classify(buf []byte, r *http.Request, body Body, depth int) (key []byte, class Class) {
	if body.Unread && !httpcache.IsSafe(r.Method) {
		return nil, Class{Bypass: BypassMethod}
	}
	if c.Audience == Public && !body.Unread && !body.Unfit && len(r.Header["Authorization"]) > 0 { // which spares the scan
		return nil, Class{Bypass: BypassCredentials, Private: true}
	}
	var found headers
	var room [4]field
	others := c.scan(&found, room[:0], r.Header)
	has := found.kinds
	class = Class{Private: c.Audience == PerUser || c.Audience == Everyone || body.Content != nil, unusual: len(others) > 0}
	switch {
	case c.Audience == Everyone:
	case c.Audience != Public:
		if class.User = c.User(r); class.User != "" {
			class.Private = true
			break
		}
		class.Bypass = BypassNoUser
		if c.Audience == PerUser {
			break
		}
		fallthrough
	default:
		class.Bypass = ""
		if c.identifiesCaller(r, &found) {
			class.Bypass, class.Private = BypassCredentials, true
		}
	}
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead && body.Content == nil && !body.Unfit:
		class.Bypass = BypassMethod
	case body.Unread || body.Unfit:
		class.Bypass = BypassBody
	case has&precondition != 0:
		class.Bypass = BypassPrecondition
	case has&upgrade != 0 && r.Header.Get("Upgrade") != "h2c": // Java offers h2c on every request
		class.Bypass = BypassUpgrade
	}
	if class.Bypass != "" {
		return nil, class
	}

	// A condition or a range on a POST is not about the response (RFC 9110, sections 13.1.2 and 14.2).
	class.Conditional = has&condition != 0 && r.Method != http.MethodPost
	class.Ranged = has&ranged != 0 && r.Method != http.MethodPost
	class.Reload = has&control != 0 && c.AllowReload && httpcache.WantsReload(r.Header)
	if has&acceptEncoding != 0 {
		class.Codings = httpcache.ParseCodings(found.codings)
	}
	key = appendFields(found.appendPlaced(c.appendKey(buf, r, &class, has, body, depth)), others)
	if len(key) > c.MaxKey {
		return nil, Class{Bypass: BypassKeyLimit, Private: class.Private}
	}
	return key, class
}

func (c *Classifier) identifiesCaller(r *http.Request, found *headers) bool {
	return found.kinds&credential != 0 || r.URL.User != nil || r.TLS != nil && len(r.TLS.PeerCertificates) > 0 ||
		c.hasIdentifyingCookie(found.cookies)
}

// Vary returns the names by which caches further on must tell responses apart, as
// our key does: keys always, and credentials if the response is for anonymous callers.
//
// A response to a request that lacked a header must name it too, or such a cache would
// give that response to everyone. So the usual headers are named once any client has sent them.
func (c *Classifier) Vary(h http.Header, class Class) (keys, credentials []string) {
	const usual = 6
	keys = append(make([]string, 0, usual), c.KeyHeaders...)
	credentials = append([]string{"Authorization", "Cookie"}, c.CredentialHeaders...)
	seen := c.seen.Load()
	for i, name := range c.kinds.watched {
		switch {
		case seen&(1<<i) == 0:
		case c.kinds.byName[name].kind == credential:
			credentials = append(credentials, name)
		default:
			keys = append(keys, name)
		}
	}
	if class.unusual && !c.VaryDecides {
		for name := range h {
			if c.kinds.of(name) == (rule{kind: keyed}) && httpcache.IsToken(name) {
				keys = append(keys, name)
			}
		}
	}
	slices.Sort(keys)
	return keys, credentials
}
