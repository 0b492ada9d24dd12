package cachekey

import "net/http"

// headerKinds are the kinds of header that a request has.
type headerKinds uint16

const (
	hasForwardedProto headerKinds = 1 << iota
	hasForwardedHost
	hasForwarded
	hasRewrite
	hasCredential
	hasCookie
	hasCondition
	hasPrecondition
	hasRange
	hasUpgrade
	hasControl

	// forwarding are the headerKinds that go into the key. They fit one byte.
	forwarding = hasForwardedProto | hasForwardedHost | hasForwarded | hasRewrite
)

// credentialHeaders identify a caller, besides Cookie.
var credentialHeaders = []string{
	"Authorization", "Proxy-Authorization", "Authentication",
	"Api-Key", "Apikey", "X-Api-Key", "X-Apikey", "X-Api-Token", "Api-Token", "X-Api-Secret",
	"X-Auth-Token", "Auth-Token", "X-Auth-Key", "X-Authorization", "X-Access-Token", "Access-Token",
	"X-Token", "Token", "Private-Token", "X-Session-Token", "X-Session-Id", "X-Client-Secret",
	"X-Amz-Security-Token", "X-Goog-Api-Key", "X-Functions-Key", "Ocp-Apim-Subscription-Key", "X-Vault-Token",
	// What authenticating proxies put in place of the credentials that they checked.
	"Client-Cert", "X-Client-Cert", "X-Forwarded-Client-Cert", "X-Ssl-Client-Cert", "Ssl-Client-Cert",
	"Remote-User", "X-Remote-User", "X-Forwarded-User", "X-Forwarded-Email", "X-Forwarded-Access-Token",
	"X-Auth-Request-User", "X-Auth-Request-Email", "X-Amzn-Oidc-Identity",
	"X-Goog-Iap-Jwt-Assertion", "Cf-Access-Jwt-Assertion",
}

// rewriteHeaders are the rarer ways for a proxy to say what was really asked
// for. A handler that heeds one could otherwise be made to poison an entry.
var rewriteHeaders = []string{
	"X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Scheme", "X-Forwarded-Ssl",
	"X-Original-Url", "X-Rewrite-Url", "X-Http-Method-Override",
}

// A kindTable finds a request's headerKinds in one pass over its header, which is
// the largest cost of a hit.
type kindTable struct {
	byName map[string]headerKinds
	// maybe has a bit for the length and the first and last letters of each name
	// in byName. It rules out a browser's usual headers without hashing them.
	maybe [32][32]uint32
}

func newKindTable(moreCredentials []string) *kindTable {
	t := &kindTable{byName: map[string]headerKinds{}}
	t.add(hasForwardedProto, "X-Forwarded-Proto")
	t.add(hasForwardedHost, "X-Forwarded-Host")
	t.add(hasForwarded, "Forwarded")
	t.add(hasRewrite, rewriteHeaders...)
	t.add(hasCredential, credentialHeaders...)
	t.add(hasCredential, moreCredentials...)
	t.add(hasCookie, "Cookie")
	t.add(hasCondition, "If-None-Match", "If-Modified-Since")
	t.add(hasPrecondition, "If-Match", "If-Unmodified-Since")
	t.add(hasRange, "Range")
	t.add(hasUpgrade, "Upgrade")
	t.add(hasControl, "Cache-Control", "Pragma")
	return t
}

func (t *kindTable) add(kind headerKinds, names ...string) {
	for _, name := range names {
		t.byName[name] |= kind
		t.maybe[len(name)%32][name[0]%32] |= 1 << (name[len(name)-1] % 32)
	}
}

func (t *kindTable) of(h http.Header) (found headerKinds) {
	left := len(h)
	for name := range h {
		if name != "" && t.maybe[len(name)%32][name[0]%32]&(1<<(name[len(name)-1]%32)) != 0 {
			// Middleware further out can put any spelling into the map.
			kind, ok := t.byName[name]
			if !ok {
				kind = t.byName[http.CanonicalHeaderKey(name)] & hasCredential
			}
			found |= kind
		}
		if left--; left == 0 {
			break // the iterator would search the rest of the map for more
		}
	}
	return found
}
