package cachekey

import (
	"cmp"
	"net/http"
	"slices"
)

// A kind is what a request header means for sharing. A set of kinds is their union.
type kind uint16

const (
	// keyed is any header that we do not know.
	keyed kind = 1 << iota
	// pinned is in the key even where the handler's Vary decides.
	pinned
	credential
	hidden
	hop

	// The rest are read by the cache itself.
	cookie
	forwarded
	acceptEncoding
	condition
	precondition
	ranged
	upgrade
	control
)

func (k kind) has(kinds kind) bool { return k&kinds != 0 }

// A rule is what is known of one name.
type rule struct {
	kind
	// number, unless zero, is its place among the numbered headers. A key holds that, and not its name.
	number uint8
}

var (
	hopNames, hiddenNames = newNameSet(hopHeaders), newNameSet(hiddenHeaders)
	numberedHeaders       = slices.Concat(usualHeaders, targetHeaders)

	cacheHeaders = map[string]kind{
		"Forwarded": forwarded, "Accept-Encoding": acceptEncoding, "Range": ranged, "Upgrade": upgrade, "Cache-Control": control, "Pragma": control,
		"If-None-Match": condition, "If-Modified-Since": condition, "If-Match": precondition, "If-Unmodified-Since": precondition,
	}
)

func (c *Classifier) findHeader(name string) rule {
	r := rule{kind: c.kindOf(name), number: uint8(slices.Index(numberedHeaders, name) + 1)}
	if slices.Contains(c.KeyHeaders, name) {
		r.kind = r.kind&^(keyed|hidden|hop) | pinned
	}
	// Middleware further out can put any spelling into the map. The cache reads only
	// the canonical one, so another is either kept from the run or in its key.
	if canonical := http.CanonicalHeaderKey(name); r.kind == keyed && canonical != name {
		if k := c.findHeader(canonical).kind; k.has(credential | cookie) {
			r.kind = credential
		} else if k.has(hidden | hop | pinned) {
			r.kind = k & (hidden | hop | pinned)
		}
	}
	return r
}

func (c *Classifier) kindOf(name string) kind {
	switch {
	case name == "Authorization", c.credentialNames.has(name),
		slices.Contains(credentialHeaders, name) && !slices.Contains(c.IgnoreHeaders, name): // no prefix hides one
		return credential
	case name == "Cookie":
		return cookie
	case c.ignoredHeaders.has(name), hiddenNames.has(name):
		return hidden
	case slices.Contains(targetHeaders, name):
		return pinned
	case hopNames.has(name):
		return hop
	}
	return cmp.Or(cacheHeaders[name], keyed)
}
