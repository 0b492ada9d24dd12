package cachekey

import (
	"net/http"
	"slices"
	"strings"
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

// A rule is what the table knows of one name.
type rule struct {
	kind
	// number, unless zero, is its place among the usual and the target headers. A key holds that, and not its name.
	number uint8
	// watch is its index in Classifier.watched, or zero.
	watch uint8
}

type prefixRule struct {
	prefix string
	kind   kind
}

// A kindTable gives each header name its kind.
type kindTable struct {
	byName   map[string]rule
	prefixes []prefixRule // of two that fit, the later counts
	watched  []string
}

// newKindTable adds the lists in rising order of precedence.
func newKindTable(s *Settings) *kindTable {
	t := &kindTable{byName: map[string]rule{}, watched: []string{""}}
	t.add(hop, hopHeaders...)
	t.add(hidden, hiddenHeaders...)
	t.add(pinned, targetHeaders...)
	t.add(credential, credentialHeaders...)
	t.add(forwarded, "Forwarded")
	t.add(acceptEncoding, "Accept-Encoding")
	t.add(condition, "If-None-Match", "If-Modified-Since")
	t.add(precondition, "If-Match", "If-Unmodified-Since")
	t.add(ranged, "Range")
	t.add(upgrade, "Upgrade")
	t.add(control, "Cache-Control", "Pragma")
	t.add(keyed, usualHeaders...)
	t.add(hidden, s.IgnoreHeaders...)
	t.add(cookie, "Cookie")
	t.add(credential, "Authorization")
	t.add(credential, s.CredentialHeaders...)
	for _, name := range s.KeyHeaders {
		r, known := t.byName[name]
		if !known || r.has(keyed|hidden|hop) {
			r.kind = 0
		}
		t.byName[name] = rule{kind: r.kind | pinned}
	}
	for _, name := range slices.Concat(usualHeaders, credentialHeaders) {
		if r := t.byName[name]; r.kind == credential || r.kind == keyed && !s.VaryDecides {
			t.byName[name] = rule{kind: r.kind, watch: uint8(len(t.watched))}
			t.watched = append(t.watched, name)
		}
	}
	for i, name := range slices.Concat(usualHeaders, targetHeaders) {
		r := t.byName[name]
		r.number = uint8(i + 1)
		t.byName[name] = r
	}
	return t
}

func (t *kindTable) add(k kind, names ...string) {
	for _, name := range names {
		prefix, open := strings.CutSuffix(name, "*")
		if !open {
			t.byName[name] = rule{kind: k}
			continue
		}
		t.prefixes = append(t.prefixes, prefixRule{prefix, k})
		for known, r := range t.byName {
			if strings.HasPrefix(known, prefix) && r.kind != credential { // a credential is hidden only by name
				t.byName[known] = rule{kind: k}
			}
		}
	}
}

func (t *kindTable) find(name string) rule {
	if r, ok := t.byName[name]; ok {
		return r
	}
	for _, p := range slices.Backward(t.prefixes) {
		if strings.HasPrefix(name, p.prefix) {
			return rule{kind: p.kind}
		}
	}
	// Middleware further out can put any spelling into the map. The cache reads only
	// the canonical one, so another is either kept from the run or in its key.
	if canonical := http.CanonicalHeaderKey(name); canonical != name {
		switch k := t.find(canonical).kind; {
		case k.has(credential | cookie):
			return rule{kind: credential}
		case k.has(hidden | hop | pinned):
			return rule{kind: k & (hidden | hop | pinned)}
		}
	}
	return rule{kind: keyed}
}
