package cachekey

import (
	"maps"
	"slices"
	"strings"
)

// Keyed returns the names of the headers that are part of r's key.
func (r *Request) Keyed() []string { return r.namesOf(r.Keys.inKey) }

// Credentials returns the names of the headers that identify a caller, and the name=value pairs of the cookies that do.
func (r *Request) Credentials() (headers, pairs []string) {
	for pair := range cookies(r.Header["Cookie"]) {
		if r.Keys.Identifies(nameOf(pair)) && HasName(pair) {
			pairs = append(pairs, pair)
		}
	}
	return r.namesOf(credential), pairs
}

func (r *Request) namesOf(k kind) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Header)), func(name string) bool { return !r.Keys.headers.of(name).has(k) })
}

// HasName reports whether a cookie or a parameter is a name and a value, and not a value alone, such as one in base64.
func HasName(pair string) bool {
	_, value, _ := strings.Cut(pair, "=")
	return strings.Trim(value, "=") != ""
}
