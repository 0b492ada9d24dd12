package httpcache

import (
	"net/http"
	"slices"
	"strings"
)

// PrivateControl is the Cache-Control of a response that only its own client may keep.
const PrivateControl = "private, no-cache"

// MakePrivate changes a response's header so that no shared cache further on keeps it.
func MakePrivate(h http.Header) {
	for name := range h {
		if overridesControl(name) {
			delete(h, name)
		}
	}
	if lines := h["Cache-Control"]; len(lines) != 1 || lines[0] != PrivateControl {
		kept := appendDirectives(append(make([]string, 0, 8), "private"), lines, "public", "private", "s-maxage")
		if !slices.ContainsFunc(kept, func(text string) bool { return strings.EqualFold(text, "no-store") }) {
			h["Cache-Control"] = []string{strings.Join(kept, ", ")}
		}
	}
}

// overridesControl reports whether some CDN or proxy heeds the header in place of Cache-Control.
// Those of RFC 9213 all end alike.
func overridesControl(name string) bool {
	return strings.HasSuffix(name, "-Cache-Control") || name == "Surrogate-Control" || name == "Edge-Control" || name == "X-Accel-Expires"
}

// SaysPublic reports whether a response lets shared caches keep it although its
// request had credentials (RFC 9111, section 3.5).
func SaysPublic(h http.Header) bool {
	c := ParseControl(h["Cache-Control"])
	return c.Public || c.SharedMaxAge != unset
}

// Curtail returns the lines that a response header must have if browsers and
// caches further on are to ask again before they reuse the response. It does not
// change lines.
func Curtail(name string, lines []string) []string {
	switch {
	case len(lines) > 0 && name == "Expires":
		return []string{"Thu, 01 Jan 1970 00:00:00 GMT"}
	case len(lines) > 0 && name == "X-Accel-Expires":
		return []string{"0"}
	case len(lines) == 0, name != "Cache-Control" && !overridesControl(name):
		return lines
	}
	switch c := ParseControl(lines); {
	case c.Malformed:
		return []string{"no-store"} // it may have been meant as private
	case (c.NoCache || c.NoStore) && max(c.MaxAge, c.SharedMaxAge) <= 0:
		return lines
	}
	kept := appendDirectives(nil, lines, "max-age", "s-maxage", "stale-while-revalidate", "stale-if-error", "immutable")
	return []string{strings.Join(append(kept, "max-age=0"), ", ")}
}

// appendDirectives appends the readable directives in lines as they are spelt, but for the named ones.
func appendDirectives(kept, lines []string, except ...string) []string {
	for d := range directives(lines) {
		if d.name != "" && !slices.Contains(except, d.name) {
			kept = append(kept, d.text)
		}
	}
	return kept
}
