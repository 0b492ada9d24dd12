package cachekey

import (
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// cookies yields the name=value pairs in the lines of a Cookie header.
func cookies(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for line != "" {
				var pair string
				pair, line = cutByte(line, ';')
				if pair = strings.TrimSpace(pair); pair != "" && !yield(pair) {
					return
				}
			}
		}
	}
}

// Identifies reports whether the named cookie is a credential. Any other is hidden from a shared run.
func (c *Classifier) Identifies(name string) bool { return c.identifying.get(name, c.identifies) }

func (c *Classifier) identifies(name string) bool {
	if len(c.SessionCookies) > 0 {
		return c.sessionCookies.has(name)
	}
	return !c.ignoredCookies.has(name)
}

func (c *Classifier) hasIdentifyingCookie(lines []string) bool {
	for pair := range cookies(lines) {
		if c.Identifies(nameOf(pair)) {
			return true
		}
	}
	return false
}

// SetsCookie reports whether a response header sets a cookie that is not known to
// be harmless. Its maker may have left the same secret in the request's context.
func (c *Classifier) SetsCookie(response http.Header) bool {
	return slices.ContainsFunc(response["Set-Cookie"], func(line string) bool {
		name := nameOf(line)
		return !c.ignoredCookies.has(name) || c.sessionCookies.has(name)
	})
}

// MayHaveToken reports whether outer middleware says that it has read the request's
// cookies, and may have put a token into the context. It may if one of them guards
// against CSRF, hidden or not; or if the response is held back, so that a new session's cookie would go unseen.
func (c *Classifier) MayHaveToken(response, request http.Header, held bool) bool {
	if !httpcache.VariesOnCookie(response) {
		return false
	}
	for pair := range cookies(request["Cookie"]) {
		name := nameOf(pair)
		if lower := strings.ToLower(name); (strings.Contains(lower, "csrf") || strings.Contains(lower, "xsrf")) && !c.ignoredCookies.has(name) {
			return true
		}
	}
	return held
}
