package cachekey

import (
	"net/http"
	"slices"
	"strings"
)

// Keyed returns the names of the headers in h that are part of its request's key.
func (c *Classifier) Keyed(h http.Header) (names []string) {
	for name := range h {
		if c.kinds.of(name).kind&c.inKey() != 0 {
			names = append(names, name)
		}
	}
	return names
}

// Credentials returns the names of the headers and of the cookies in h that identify a caller.
func (c *Classifier) Credentials(h http.Header) (headers, cookieNames []string) {
	for name := range h {
		if c.kinds.of(name).kind&credential != 0 {
			headers = append(headers, http.CanonicalHeaderKey(name))
		}
	}
	for pair := range cookies(h["Cookie"]) {
		if name := nameOf(pair); c.Identifies(name) && HasName(pair) {
			cookieNames = append(cookieNames, name)
		}
	}
	slices.Sort(cookieNames)
	return headers, slices.Compact(cookieNames)
}

// HasName reports whether a cookie or a parameter is a name and a value, and not a value alone, such as one in base64.
func HasName(pair string) bool {
	_, value := cutByte(pair, '=')
	return strings.Trim(value, "=") != ""
}
