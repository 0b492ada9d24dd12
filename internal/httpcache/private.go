package httpcache

import (
	"net/http"
	"strings"
)

// PrivateControl is the Cache-Control of a response that only its own client may keep.
const PrivateControl = "private, no-cache"

// MakePrivate changes a response's header so that no shared cache further on keeps it.
func MakePrivate(h http.Header) {
	// A CDN heeds these in place of Cache-Control.
	delete(h, "Cdn-Cache-Control")
	delete(h, "Surrogate-Control")
	lines := h["Cache-Control"]
	if len(lines) == 1 && lines[0] == PrivateControl {
		return
	}
	kept := append(make([]string, 0, 8), "private")
	for _, line := range lines {
		for line = strings.TrimLeft(line, ", \t"); line != ""; {
			name, _, rest, ok := cutDirective(line)
			if !ok {
				break
			}
			switch strings.ToLower(name) {
			case "no-store":
				return
			case "public", "private", "s-maxage":
			default:
				kept = append(kept, strings.TrimSpace(line[:len(line)-len(rest)]))
			}
			line = strings.TrimLeft(rest, ", \t")
		}
	}
	h["Cache-Control"] = []string{strings.Join(kept, ", ")}
}

// SaysPublic reports whether a response lets shared caches keep it although its
// request had credentials (RFC 9111, section 3.5).
func SaysPublic(h http.Header) bool {
	c := ParseControl(h["Cache-Control"])
	return c.Public || c.SharedMaxAge != Unset
}
