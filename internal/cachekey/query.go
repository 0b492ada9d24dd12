package cachekey

import (
	"iter"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// VisibleQuery returns what a shared run sees of a raw query.
func (c *Classifier) VisibleQuery(query string) string {
	if !c.filtersQuery() || query == "" {
		return query
	}
	var buf [128]byte
	if visible := c.appendVisibleQuery(buf[:0], query); len(visible) < len(query) {
		return string(visible)
	}
	return query
}

func (c *Classifier) filtersQuery() bool { return len(c.IgnoreQuery) > 0 || c.Audience == Everyone }

func (c *Classifier) appendVisibleQuery(dst []byte, query string) []byte {
	first := true
	for pair := range strings.SplitSeq(query, "&") {
		name := nameOf(pair)
		if k := c.parameters.of(name).kind; k == hidden || k == credential && c.Audience == Everyone {
			continue
		}
		if !first {
			dst = append(dst, '&')
		}
		dst, first = append(dst, pair...), false
	}
	return dst
}

// visibleTarget is VisibleQuery for a path with its query.
func (c *Classifier) visibleTarget(target string) string {
	path, query, _ := strings.Cut(target, "?")
	switch visible := c.VisibleQuery(query); visible {
	case query:
		return target
	case "":
		return path
	default:
		return path + "?" + visible
	}
}

// queryCredentials yields the name=value pairs of a raw query that identify a caller.
func (c *Classifier) queryCredentials(query string) iter.Seq[string] {
	return func(yield func(string) bool) {
		// Some servers still take a semicolon for an ampersand.
		for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
			if _, value, _ := strings.Cut(pair, "="); value != "" && c.parameters.of(nameOf(pair)).kind == credential && !yield(pair) {
				return
			}
		}
	}
}

func (c *Classifier) hasQueryCredential(query string) bool {
	for range c.queryCredentials(query) {
		return true
	}
	return false
}

func (c *Classifier) findParameter(name string) rule {
	var buf [64]byte
	switch {
	case slices.Contains(c.IgnoreQuery, name): // only an exact name can hide a credential, and a prefix cannot
		return rule{kind: hidden}
	case c.credentialParameters[string(appendFolded(buf[:0], name))]:
		return rule{kind: credential}
	case c.ignoredQuery.has(name):
		return rule{kind: hidden}
	}
	return rule{kind: keyed}
}

// appendFolded appends a parameter's name without its escapes, its letter case or its
// punctuation, so that access_token, accessToken and ACCESS%2DTOKEN read alike.
func appendFolded(dst []byte, name string) []byte {
	if unescaped, err := url.QueryUnescape(name); err == nil {
		name = unescaped
	}
	for _, b := range []byte(name) {
		if lower := b | 0x20; 'a' <= lower && lower <= 'z' {
			dst = append(dst, lower)
		} else if '0' <= b && b <= '9' || b >= utf8.RuneSelf {
			dst = append(dst, b)
		}
	}
	return dst
}
