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

// AppendVariant appends a text that is equal for two requests exactly when they agree on the
// lines of the named header. Repeated lines count as one list. An absent header differs from an empty one.
func AppendVariant(dst []byte, name string, lines []string) []byte {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0)
	if len(lines) == 0 {
		return dst
	}
	// Only where the grammar is known are case and spacing known not to matter.
	if name == "Accept-Encoding" || name == "Accept-Language" || name == "Accept-Charset" {
		for member := range members(lines) {
			dst = append(appendLower(dst, member), ',')
		}
	} else {
		dst = append(dst, strings.Join(lines, ", ")...)
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// appendLower spares a hit the allocation in [strings.ToLower].
func appendLower(dst []byte, text string) []byte {
	for _, b := range []byte(text) {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		dst = append(dst, b)
	}
	return dst
}

// JoinVary returns the members of a Vary header as one line, each once.
func JoinVary(lines []string) string {
	names := make([]string, 0, 8)
	seen := map[string]bool{}
	for name := range members(lines) {
		if canonical := http.CanonicalHeaderKey(name); !seen[canonical] {
			seen[canonical] = true
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}
