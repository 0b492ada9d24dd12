package origin

import (
	"bytes"
	"net/http"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// Outer middleware makes values for one response, such as a nonce or a request ID.
// It shows them in that response's header, and hands them to the handler through the
// context, which no key can cover. So a body is searched for what that header holds.

const (
	// minPiece is the shortest part of a header's value that is searched for alone.
	minPiece = 8
	// maxSearches bounds the work for one header, whose value a client may choose. One that needs more counts as found.
	maxSearches = 32
)

// A text is a response as a client would read it.
type text struct {
	header http.Header
	body   []byte
	opaque bool // the body is in a coding that we cannot undo
}

func (t text) contains(s string) bool {
	for _, values := range t.header {
		if slices.ContainsFunc(values, func(v string) bool { return strings.Contains(v, s) }) {
			return true
		}
	}
	return bytes.Contains(t.body, []byte(s))
}

// pieces returns the runs of letters and digits in s. No escaping changes those.
func pieces(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return (r|0x20 < 'a' || r|0x20 > 'z') && (r < '0' || r > '9') })
}

// hasNonce reports whether t holds a nonce of a Content-Security-Policy that outer middleware set.
func (t text) hasNonce(outer http.Header) bool {
	for _, name := range [...]string{"Content-Security-Policy", "Content-Security-Policy-Report-Only"} {
		for _, line := range outer[name] {
			if slices.Contains(t.header[name], line) { // the handler's own
				continue
			}
			for _, after := range strings.Split(line, "'nonce-")[1:] {
				nonce, _, _ := strings.Cut(after, "'")
				longest := slices.MaxFunc(append(pieces(nonce), ""), func(a, b string) int { return len(a) - len(b) })
				if t.opaque || longest != "" && t.contains(longest) {
					return true
				}
			}
		}
	}
	return false
}

// echoed returns, as names for Vary, the outer headers whose values t holds. The response
// then fits only requests to which outer middleware gives the same values: all of them
// for a version number, and none for a request ID.
func (t text) echoed(outer http.Header) (names []string) {
	for name, lines := range outer {
		if !saysNothingOfCaller(name) && t.holds(lines) {
			names = append(names, cachekey.OuterPrefix+name)
		}
	}
	slices.Sort(names)
	return names
}

func (t text) holds(lines []string) bool {
	searches := 0
	for _, line := range lines {
		if searches++; searches > maxSearches || line != "" && t.containsWord(line) {
			return true
		}
		for _, piece := range pieces(line) {
			if random := len(piece) >= 2*minPiece || len(piece) >= minPiece && strings.ContainsAny(piece, "0123456789"); !random {
				continue
			}
			if searches++; searches > maxSearches || t.opaque || t.contains(piece) {
				return true
			}
		}
	}
	return false
}

// containsWord reports whether the body holds s with no letter or digit on either side.
// A number alone, such as a counter's, would be found in most bodies by chance.
func (t text) containsWord(s string) bool {
	if len(s) < minPiece && strings.Trim(s, "0123456789.") == "" {
		return false
	}
	for rest := t.body; ; {
		before, after, found := bytes.Cut(rest, []byte(s))
		if !found {
			return false
		}
		if len(pieces(string(before[max(len(before)-1, 0):])+string(after[:min(len(after), 1)]))) == 0 {
			return true
		}
		rest = after
	}
}

func saysNothingOfCaller(name string) bool {
	switch name {
	case "Vary", "Cache-Control", "Cache-Status", "Date", "Expires", "Connection", "Content-Type", "Content-Encoding",
		"Content-Security-Policy", "Content-Security-Policy-Report-Only", "Server-Timing", "Strict-Transport-Security":
		return true
	}
	return httpcache.IsQuota(name) || strings.HasPrefix(name, "Access-Control-")
}
