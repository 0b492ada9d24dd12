package cachekey

import (
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// OuterPrefix marks a name, among those that a response varies on, as one of [Request.Outer].
// No header's name can begin with it.
const OuterPrefix = "<"

// RequestNames returns those of names that are request headers.
func RequestNames(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.HasPrefix(name, OuterPrefix) })
}

// Lines returns what a shared run for r sees of a header that responses vary on.
func (r *Request) Lines(name string) []string {
	if outer, ok := strings.CutPrefix(name, OuterPrefix); ok {
		return r.Outer[outer]
	}
	return r.visible(name, r.Header[name])
}

// AppendVariant appends a text that is equal for two requests exactly when they agree on the named headers.
func (r *Request) AppendVariant(dst []byte, names []string) []byte {
	for _, name := range names {
		dst = httpcache.AppendVariant(dst, name, r.Lines(name))
	}
	return dst
}

// VariantKey narrows a key to one variant of the responses that vary on the named headers.
func VariantKey(key string, vary []string, variant string) string {
	if len(vary) == 0 {
		return key
	}
	return string(appendText([]byte(key), strings.Join(vary, ","))) + variant
}

// AppendVary appends the names by which caches further on must tell responses apart,
// as our key does. For a response to anonymous callers, they need the credentials too.
//
// The names follow from the settings. Only a response to a request with an unknown header also
// names that header, or such a cache would give the response to requests that lack it.
func (r *Request) AppendVary(names []string, credentials bool) []string {
	c, start := r.Keys, len(names)
	names = append(names, c.KeyHeaders...)
	for _, name := range usualHeaders {
		if c.headers.of(name).has(c.inKey) {
			names = append(names, name)
		}
	}
	if r.unknown && !c.VaryDecides {
		for name := range r.Header {
			if c.headers.of(name) == (rule{kind: keyed}) && httpcache.IsToken(name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names[start:])
	if credentials {
		names = append(append(names, "Authorization", "Cookie"), c.CredentialHeaders...)
	}
	return names
}
