package httpcache

import (
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
)

// varyNames returns the request headers that select a response, or false if no
// other request can be known to match.
func varyNames(h http.Header) (names []string, ok bool) {
	for name := range members(h["Vary"]) {
		if name == "*" || !IsToken(name) {
			return nil, false
		}
		names = append(names, http.CanonicalHeaderKey(name))
	}
	// Handlers that compress, or reflect Origin, often forget to say so.
	if len(h["Content-Encoding"]) > 0 {
		names = append(names, "Accept-Encoding")
	}
	if origin := h["Access-Control-Allow-Origin"]; len(origin) > 0 && origin[0] != "*" {
		names = append(names, "Origin")
	}
	slices.Sort(names)
	return slices.Compact(names), true
}

// VariesOnCookie reports whether a response header's Vary names Cookie, as that of session middleware does.
func VariesOnCookie(h http.Header) bool {
	for name := range members(h["Vary"]) {
		if strings.EqualFold(name, "Cookie") {
			return true
		}
	}
	return false
}

// A Selector is all that chooses among the responses under one key.
type Selector struct {
	Request http.Header
	// Outer is the response header as middleware outside the chain has set it.
	Outer http.Header
}

// OuterPrefix marks a name, among those that a response varies on, as one of [Selector.Outer].
// No header's name can begin with it.
const OuterPrefix = "<"

// RequestNames returns those of names that are request headers.
func RequestNames(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.HasPrefix(name, OuterPrefix) })
}

// AppendVariant appends a text that is equal for two requests exactly when they
// agree on the named headers. Repeated lines count as one list. An absent
// header differs from an empty one.
func (s Selector) AppendVariant(dst []byte, names []string) []byte {
	for _, name := range names {
		lines := s.Request[name]
		if outer, ok := strings.CutPrefix(name, OuterPrefix); ok {
			lines = s.Outer[outer]
		}
		if len(lines) == 0 {
			dst = append(dst, 0, 0, 0, 0)
			continue
		}
		start := len(dst)
		dst = append(dst, 0, 0, 0, 0)
		// Only where the grammar is known are case and spacing known not to matter.
		fold := name == "Accept-Encoding" || name == "Accept-Language" || name == "Accept-Charset"
		for i, line := range lines {
			if i > 0 {
				dst = append(dst, ", "...)
			}
			dst = append(dst, line...)
		}
		if fold {
			dst = dst[:start+4+foldList(dst[start+4:])]
		}
		binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	}
	return dst
}

// foldList lowers the case of list and drops the spaces around its commas, in
// place, and returns its new length.
func foldList(list []byte) int {
	n := 0
	for _, b := range list {
		switch {
		case 'A' <= b && b <= 'Z':
			b += 'a' - 'A'
		case b == ' ' || b == '\t':
			if n == 0 || list[n-1] == ',' {
				continue
			}
		case b == ',':
			for n > 0 && (list[n-1] == ' ' || list[n-1] == '\t') {
				n--
			}
		}
		list[n] = b
		n++
	}
	return n
}

// MergeVary returns the members of both headers as one line, each once.
func MergeVary(outer, inner []string) string {
	names := make([]string, 0, 8)
	seen := map[string]bool{}
	for _, lines := range [...][]string{outer, inner} {
		for name := range members(lines) {
			if canonical := http.CanonicalHeaderKey(name); !seen[canonical] {
				seen[canonical] = true
				names = append(names, name)
			}
		}
	}
	return strings.Join(names, ", ")
}
