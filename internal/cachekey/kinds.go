package cachekey

import (
	"cmp"
	"net/http"
	"slices"
)

// A kind is what a request header, a cookie or a parameter means for sharing. A set of kinds is their union.
type kind uint32

const (
	// keyed is any header that we do not know.
	keyed kind = 1 << iota
	// pinned is in the key even where the handler's Vary decides.
	pinned
	credential
	hidden
	hop

	// These refine the kinds above.
	identifier  // a hop header that a response must not repeat
	certificate // pinned
	target      // pinned, and holds a query
	language    // keyed, as its best match
	probe       // User-Agent, whatever its other kind

	// A shared run gets stand-ins for these.
	address
	forwarded
	referer

	// The rest are read by the cache itself.
	cookie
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
	hopNames, idNames, hiddenNames = newNameSet(hopHeaders), newNameSet(idHeaders), newNameSet(hiddenHeaders)
	// numberedHeaders has room for 63.
	numberedHeaders = slices.Concat(usualHeaders, targetHeaders, urlHeaders, addressHeaders, certificateHeaders)

	singleHeaders = map[string]kind{
		"User-Agent": hop | identifier, "Referer": referer, "Forwarded": forwarded,
		"Accept-Encoding": acceptEncoding, "Range": ranged, "Upgrade": upgrade, "Cache-Control": control, "Pragma": control,
		"If-None-Match": condition, "If-Modified-Since": condition, "If-Match": precondition, "If-Unmodified-Since": precondition,
	}
)

func (c *Classifier) findHeader(name string) rule {
	r := rule{kind: c.kindOf(name), number: uint8(slices.Index(numberedHeaders, name) + 1)}
	if slices.Contains(c.KeyHeaders, name) {
		r.kind = r.kind&^(keyed|hidden|hop|identifier|target|language|address|forwarded|referer) | pinned
	}
	if name == "User-Agent" {
		r.kind |= probe
	}
	// Middleware further out can put any spelling into the map. The cache reads only
	// the canonical one, so another is either kept from the run or in its key.
	if canonical := http.CanonicalHeaderKey(name); r.kind == keyed && canonical != name {
		if k := c.findHeader(canonical).kind; k.has(credential | cookie) {
			r.kind = credential
		} else if k.has(hidden | hop | pinned) {
			r.kind = k & (hidden | hop | identifier | pinned | certificate)
		}
	}
	return r
}

func (c *Classifier) kindOf(name string) kind {
	named := slices.Contains(c.IgnoreHeaders, name) // only an exact name can hide a credential, and a prefix cannot
	switch {
	case name == "Authorization", c.credentialNames.has(name), slices.Contains(credentialHeaders, name) && !named:
		return credential
	case slices.Contains(certificateHeaders, name) && !named:
		if c.Audience == Everyone {
			return credential
		}
		return pinned | certificate
	case name == "Cookie":
		return cookie
	case slices.Contains(addressHeaders, name) && c.UsesStandIns(): // even if it is to be ignored: without it, a request passes for a local one
		return address
	case c.ignoredHeaders.has(name), hiddenNames.has(name):
		return hidden
	case slices.Contains(addressHeaders, name): // of which a run sees the real value
		return address | hop | identifier
	case name == "Accept-Language" && len(c.Languages) > 0:
		return keyed | language
	case slices.Contains(targetHeaders, name):
		return pinned
	case slices.Contains(urlHeaders, name):
		return pinned | target
	case hopNames.has(name):
		return hop
	case idNames.has(name), name == "Referer" && !c.UsesStandIns():
		return hop | identifier
	}
	return cmp.Or(singleHeaders[name], keyed)
}

// IsID reports whether a header names one request or trace.
func IsID(name string) bool { return idNames.has(name) }
