package cachekey

import (
	"net/http"
	"slices"
	"strings"
)

// Keyed returns the names of the headers that are part of r's key.
func (r *Request) Keyed() (names []string) {
	for name := range r.Header {
		if r.Keys.headers.of(name).has(r.Keys.inKey) {
			names = append(names, name)
		}
	}
	return names
}

// A Cookie is one of a request's.
type Cookie struct{ Name, Value string }

// Credentials returns the names of the headers that identify a caller, and the cookies that do.
func (r *Request) Credentials() (headers []string, identifying []Cookie) {
	for name := range r.Header {
		if r.Keys.headers.of(name).has(credential) {
			headers = append(headers, http.CanonicalHeaderKey(name))
		}
	}
	for pair := range cookies(r.Header["Cookie"]) {
		if name := nameOf(pair); r.Keys.Identifies(name) && HasName(pair) {
			_, value, _ := strings.Cut(pair, "=")
			identifying = append(identifying, Cookie{name, value})
		}
	}
	slices.SortFunc(identifying, func(a, b Cookie) int { return strings.Compare(a.Name, b.Name) })
	return headers, slices.CompactFunc(identifying, func(a, b Cookie) bool { return a.Name == b.Name })
}

// HasName reports whether a cookie or a parameter is a name and a value, and not a value alone, such as one in base64.
func HasName(pair string) bool {
	_, value, _ := strings.Cut(pair, "=")
	return strings.Trim(value, "=") != ""
}
