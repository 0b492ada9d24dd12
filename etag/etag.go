// Package etag makes, parses and matches HTTP entity tags (RFC 9110, section 8.8.3).
package etag

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Make returns a strong entity tag for body, quotes included. Equal bodies get
// equal tags in every process.
func Make(body []byte) string {
	tag := append(make([]byte, 0, 18), '"')
	tag = strconv.AppendUint(tag, xxhash.Sum64(body), 16)
	return string(append(tag, '"'))
}

// Match reports whether the lines of an If-None-Match header name tag, by weak
// comparison. "*" matches any tag, and the absence of one. A line is read up to
// its first malformed member.
func Match(ifNoneMatch []string, tag string) bool {
	want := strings.TrimPrefix(tag, "W/")
	for _, line := range ifNoneMatch {
		// Comparing whole lines also serves handlers that leave out the quotes.
		if line = strings.Trim(line, " \t"); line == "*" || line == tag && tag != "" {
			return true
		}
		for got, rest, ok := cut(line); ok; got, rest, ok = cut(rest) {
			if got == want {
				return true
			}
		}
	}
	return false
}

// cut returns the quoted part of the first tag in list, and what follows it.
// A tag may hold commas, so the list cannot simply be split.
func cut(list string) (quoted, rest string, ok bool) {
	list = strings.TrimPrefix(strings.TrimLeft(list, ", \t"), "W/")
	if !strings.HasPrefix(list, `"`) {
		return "", "", false
	}
	end := strings.IndexByte(list[1:], '"') + 2
	if end < 2 {
		return "", "", false
	}
	return list[:end], list[end:], true
}
