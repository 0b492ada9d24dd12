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
		// Text without "=" is a value that has no name.
		if name := nameOf(pair); c.Identifies(name) && strings.Contains(pair, "=") {
			cookieNames = append(cookieNames, name)
		}
	}
	slices.Sort(cookieNames)
	return headers, slices.Compact(cookieNames)
}
