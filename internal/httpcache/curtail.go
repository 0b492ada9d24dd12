package httpcache

import (
	"slices"
	"strings"
)

// lifetimeDirectives let a cache serve a response without asking again.
var lifetimeDirectives = []string{"max-age", "s-maxage", "stale-while-revalidate", "stale-if-error", "immutable"}

// Curtail returns the lines that a response header must have if browsers and
// caches further on are to ask again before they reuse the response. It does not
// change lines.
func Curtail(name string, lines []string) []string {
	switch {
	case len(lines) == 0:
	case name == "Expires":
		return []string{"Thu, 01 Jan 1970 00:00:00 GMT"}
	case strings.HasSuffix(name, "Cache-Control") || name == "Surrogate-Control": // RFC 9213's are named so
		return []string{curtailControl(strings.Join(lines, ", "))}
	}
	return lines
}

func curtailControl(line string) string {
	switch c := ParseControl([]string{line}); {
	case c.Malformed:
		return "no-store" // it may have been meant as private
	case (c.NoCache || c.NoStore) && max(c.MaxAge, c.SharedMaxAge) <= 0:
		return line
	}
	var kept []string
	for line = strings.TrimLeft(line, ", \t"); line != ""; {
		name, _, rest, _ := cutDirective(line)
		if !slices.Contains(lifetimeDirectives, strings.ToLower(name)) {
			kept = append(kept, strings.TrimSpace(line[:len(line)-len(rest)]))
		}
		line = strings.TrimLeft(rest, ", \t")
	}
	return strings.Join(append(kept, "max-age=0"), ", ")
}
