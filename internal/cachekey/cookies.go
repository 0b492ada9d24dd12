package cachekey

import (
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// cookies yields the name=value pairs in the lines of a Cookie header.
func cookies(lines []string) iter.Seq[string] { return httpcache.Split(lines, ';') }

// Identifies reports whether the named cookie is a credential. Any other is hidden from a shared run.
func (c *Classifier) Identifies(name string) bool { return c.cookies.of(name).has(credential) }

func (c *Classifier) findCookie(name string) rule {
	if c.sessionCookies.has(name) || len(c.SessionCookies) == 0 && !c.ignoredCookies.has(name) {
		return rule{kind: credential}
	}
	return rule{kind: hidden}
}

func (c *Classifier) hasIdentifyingCookie(lines []string) bool {
	for pair := range cookies(lines) {
		if c.Identifies(nameOf(pair)) {
			return true
		}
	}
	return false
}

// identifyingCookies returns the Cookie header without the others, or nil.
func (c *Classifier) identifyingCookies(lines []string) []string {
	var kept []string
	for pair := range cookies(lines) {
		if c.Identifies(nameOf(pair)) {
			kept = append(kept, pair)
		}
	}
	if kept == nil {
		return nil
	}
	return []string{strings.Join(kept, "; ")}
}

// SetsCookie reports whether a response header sets a cookie that is not known to
// be harmless. Its maker may have left the same secret in the request's context.
func (c *Classifier) SetsCookie(response http.Header) bool {
	return slices.ContainsFunc(response["Set-Cookie"], func(line string) bool {
		name := nameOf(line)
		return !c.ignoredCookies.has(name) || c.sessionCookies.has(name)
	})
}

// UnderSession reports whether outer middleware says that it has read the cookies of a request that many users share.
func (r *Request) UnderSession() bool {
	return r.User == "" && httpcache.Lists(r.Outer["Vary"], "Cookie")
}

// mayHaveToken reports whether such middleware may have put a token into the context. It may if one of the cookies
// guards against CSRF, hidden or not; or if the response is held back, so that a new session's cookie would go unseen.
func (r *Request) mayHaveToken(held bool) bool {
	for pair := range cookies(r.Header["Cookie"]) {
		name := nameOf(pair)
		if lower := strings.ToLower(name); (strings.Contains(lower, "csrf") || strings.Contains(lower, "xsrf")) && !r.Keys.ignoredCookies.has(name) {
			return true
		}
	}
	return held
}
