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

// A Cookie is one of a request's.
type Cookie struct{ Name, Value string }

// Credentials returns the names of the headers in h that identify a caller, and the cookies that do.
func (c *Classifier) Credentials(h http.Header) (headers []string, identifying []Cookie) {
	for name := range h {
		if c.kinds.of(name).kind&credential != 0 {
			headers = append(headers, http.CanonicalHeaderKey(name))
		}
	}
	for pair := range cookies(h["Cookie"]) {
		if name := nameOf(pair); c.Identifies(name) && HasName(pair) {
			_, value := cutByte(pair, '=')
			identifying = append(identifying, Cookie{name, value})
		}
	}
	slices.SortFunc(identifying, func(a, b Cookie) int { return strings.Compare(a.Name, b.Name) })
	return headers, slices.CompactFunc(identifying, func(a, b Cookie) bool { return a.Name == b.Name })
}

// HasName reports whether a cookie or a parameter is a name and a value, and not a value alone, such as one in base64.
func HasName(pair string) bool {
	_, value := cutByte(pair, '=')
	return strings.Trim(value, "=") != ""
}
