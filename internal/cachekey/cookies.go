package cachekey

import (
	"iter"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// cookies yields the name=value pairs in the lines of a Cookie header.
func cookies(lines []string) iter.Seq[string] { return httpcache.Split(lines, ';') }

// Identifies reports whether the named cookie is a credential. Any other is hidden from a shared run.
func (c *Classifier) Identifies(name string) bool { return c.cookies.of(name).has(credential) }

func (c *Classifier) findCookie(name string) rule {
	switch {
	case c.sessionCookies.has(name):
		return rule{kind: credential}
	case c.ignoredCookies.has(name), amplitudeCookie.MatchString(name):
		return rule{kind: hidden | hop}
	case len(c.SessionCookies) > 0:
		return rule{kind: hidden}
	}
	return rule{kind: credential}
}

// amplitudeCookie is too short a prefix for the list.
var amplitudeCookie = regexp.MustCompile(`^AMP_[0-9a-f]{10}$`)

// isIgnored reports whether the named cookie is known to have no bearing on any response.
func (c *Classifier) isIgnored(name string) bool { return c.cookies.of(name).has(hop) }

func (c *Classifier) hasIdentifyingCookie(lines []string) bool {
	for pair := range cookies(lines) {
		if c.Identifies(nameOf(pair)) {
			return true
		}
	}
	return false
}

// cookiesOf returns the Cookie header with only the cookies whose names pass the test, or nil.
func cookiesOf(lines []string, keep func(name string) bool) []string {
	var kept []string
	for pair := range cookies(lines) {
		if keep(nameOf(pair)) {
			kept = append(kept, pair)
		}
	}
	if kept == nil {
		return nil
	}
	return []string{strings.Join(kept, "; ")}
}

// deviceCookies returns the cookies by which session or CSRF middleware may tell one user's devices apart.
func (r *Request) deviceCookies() []string {
	return cookiesOf(r.Header["Cookie"], func(name string) bool { return !r.Keys.isIgnored(name) })
}

// SetsCookie reports whether a response header sets a cookie that is not known to
// be harmless. Its maker may have left the same secret in the request's context.
func (c *Classifier) SetsCookie(response http.Header) bool {
	return slices.ContainsFunc(response["Set-Cookie"], func(line string) bool { return !c.isIgnored(nameOf(line)) })
}
