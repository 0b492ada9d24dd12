package cachekey

import (
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/ctxvalue"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// Besides request headers, a response can vary by the inputs below, and by values in the
// context, whose names have [ctxvalue.Prefix]. No header can have such a name.
const (
	// OuterPrefix goes before the name of a header in [Request.Outer].
	OuterPrefix = "<"
	// Device is the class of the caller's device.
	Device = "(device)"
	// DeviceCookies are all cookies but the ignored ones, hidden or not.
	DeviceCookies = "(cookies)"
	// Peer is RemoteAddr.
	Peer = "(peer)"
)

// RequestNames returns those of names that are request headers.
func RequestNames(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !httpcache.IsToken(name) })
}

// Lines returns what a shared run for r sees of an input that responses vary by.
func (r *Request) Lines(name string) []string {
	switch {
	case strings.HasPrefix(name, OuterPrefix):
		return r.Outer[name[len(OuterPrefix):]]
	case strings.HasPrefix(name, ctxvalue.Prefix), name == Device:
		return []string{string(r.AppendVariant(nil, []string{name}))}
	case name == DeviceCookies:
		return r.deviceCookies()
	case name == Peer:
		return []string{r.RemoteAddr}
	}
	return r.visible(name, r.Header[name])
}

// AppendVariant appends a text that is equal for two requests exactly when they agree on the named inputs.
func (r *Request) AppendVariant(dst []byte, names []string) []byte {
	for _, name := range names {
		switch {
		case name == Device:
			dst = appendText(dst, deviceOf(r.Header))
		case strings.HasPrefix(name, ctxvalue.Prefix):
			dst = ctxvalue.AppendValue(r.Context(), dst, name)
		default:
			dst = httpcache.AppendVariant(dst, name, r.Lines(name))
		}
	}
	return dst
}

// SeesDevice reports whether a shared run can tell the class of a device by what is not in its key.
func (c *Classifier) SeesDevice() bool {
	return c.headers.of("User-Agent").has(hop) && c.UsesStandIns()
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

// CanCompare reports whether this node knows each of the inputs that another node's entry varies by.
func CanCompare(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, ctxvalue.Prefix) && !ctxvalue.Known(name) })
}

// OtherInputs returns those of names that are no request headers.
func OtherInputs(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), httpcache.IsToken)
}
