package httpcache

import "strings"

// Codings is what an Accept-Encoding header allows.
type Codings struct {
	// Gzip reports that gzip is acceptable, and Compressed that some compression is named.
	// A weight of zero does not count against that, since chi compresses all the same.
	Gzip, Compressed bool
}

// ParseCodings reads the lines of an Accept-Encoding header (RFC 9110, section 12.5.3).
func ParseCodings(lines []string) (c Codings) {
	if len(lines) == 1 && (lines[0] == "gzip" || strings.HasPrefix(lines[0], "gzip,")) && !strings.Contains(lines[0], ";") {
		return Codings{true, true} // as browsers send it
	}
	var refused, wildcard bool
	for member := range members(lines) {
		name, weight, weighted := strings.Cut(member, ";")
		name = strings.TrimSpace(name)
		_, weight, _ = strings.Cut(weight, "=")
		accepted := !weighted || strings.ContainsAny(weight, "123456789")
		switch {
		case IsGzip(name):
			c.Gzip, refused = c.Gzip || accepted, refused || !accepted
		case name == "*":
			wildcard = accepted
		}
		c.Compressed = c.Compressed || !strings.EqualFold(name, "identity") && (accepted || name != "*")
	}
	c.Gzip = (c.Gzip || wildcard) && !refused
	return c
}

// IsGzip reports whether coding names gzip.
func IsGzip(coding string) bool {
	return strings.EqualFold(coding, "gzip") || strings.EqualFold(coding, "x-gzip")
}
