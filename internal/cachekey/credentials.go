package cachekey

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	// maxCredentials bounds how many credentials a write is recorded under.
	maxCredentials = 32
	// secretSize is the shortest value that is taken to belong to one caller alone.
	secretSize = 16
)

// A Credential is one thing that identifies a caller. Two requests that have one in
// common are the same caller's.
type Credential struct {
	Hash uint64

	cookie, certificate bool
	secret              bool // its value is too long for two callers to share by chance
}

// AppendCredentials appends every credential of a request that has not been classified.
func (c *Classifier) AppendCredentials(all []Credential, r *http.Request) []Credential {
	for name, lines := range r.Header {
		if c.headers.of(name).has(credential) {
			all = appendTokens(all, lines)
		}
	}
	return c.appendOtherCredentials(all, r)
}

// AppendCredentials appends every credential of r.
func (r *Request) AppendCredentials(all []Credential) []Credential {
	return r.Keys.appendOtherCredentials(appendTokens(all, r.tokens), r.Request)
}

func appendTokens(all []Credential, values []string) []Credential {
	for _, value := range values {
		all = appendToken(all, value)
	}
	return all
}

// appendOtherCredentials appends those in the URL, the client's certificate and the cookies.
func (c *Classifier) appendOtherCredentials(all []Credential, r *http.Request) []Credential {
	if r.URL.User != nil {
		all = appendToken(all, r.URL.User.String())
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		all = append(all, Credential{Hash: xxhash.Sum64(r.TLS.PeerCertificates[0].Raw), certificate: true})
	}
	for pair := range c.queryCredentials(r.URL.RawQuery) {
		_, value, _ := strings.Cut(pair, "=")
		value, _ = url.QueryUnescape(value) // as the handler would read it
		all = appendToken(all, value)
	}
	lines := r.Header["Cookie"]
	for _, line := range lines {
		if strings.Count(line, ";") >= maxCredentials/2 { // a write may be recorded under only some of these cookies
			all = append(all, Credential{Hash: xxhash.Sum64String(line)})
		}
	}
	for pair := range cookies(lines) {
		all = c.appendCookie(all, pair)
	}
	return all
}

// AppendIssued appends the credentials that a response's header sets. A session
// that is kept in its cookie has a new value after each write.
func (c *Classifier) AppendIssued(all []Credential, response http.Header) []Credential {
	for _, line := range response["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		all = c.appendCookie(all, strings.TrimSpace(pair))
	}
	return all
}

// Distinctive returns the credentials to record a write under, and overwrites all. It leaves out
// those that many callers may share, if there is a better one: short cookies such as
// lang=en, and the client's certificate, which may be a proxy's.
func (c *Classifier) Distinctive(all []Credential) []Credential {
	if len(all) > 1 {
		all = slices.DeleteFunc(all, func(c Credential) bool { return c.certificate })
	}
	if len(c.SessionCookies) == 0 && slices.ContainsFunc(all, func(c Credential) bool { return c.secret }) {
		all = slices.DeleteFunc(all, func(c Credential) bool { return c.cookie && !c.secret })
	}
	return all[:min(len(all), maxCredentials)]
}

// appendToken leaves out a scheme such as "Bearer", which clients spell in several ways.
func appendToken(all []Credential, value string) []Credential {
	value = strings.TrimSpace(value)
	if _, token, ok := strings.Cut(value, " "); ok {
		value = strings.TrimSpace(token)
	}
	if value == "" {
		return all
	}
	return append(all, Credential{Hash: xxhash.Sum64String(value), secret: len(value) >= secretSize})
}

func (c *Classifier) appendCookie(all []Credential, pair string) []Credential {
	_, value, _ := strings.Cut(pair, "=")
	if value == "" || !c.Identifies(nameOf(pair)) {
		return all
	}
	return append(all, Credential{Hash: xxhash.Sum64String(pair), cookie: true, secret: len(value) >= secretSize})
}
