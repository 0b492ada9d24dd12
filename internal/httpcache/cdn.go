package httpcache

import (
	"time"

	"github.com/dunglas/httpsfv"
)

// parseTargeted reads a CDN-Cache-Control header (RFC 9213). It reports false if
// that is absent, empty or invalid, and so to be ignored.
func parseTargeted(lines []string) (c Control, ok bool) {
	if len(lines) == 0 {
		return c, false
	}
	dictionary, err := httpsfv.UnmarshalDictionary(lines)
	if err != nil || len(dictionary.Names()) == 0 {
		return c, false
	}
	c = ParseControl(nil)
	for _, name := range dictionary.Names() {
		member, _ := dictionary.Get(name)
		item, _ := member.(httpsfv.Item)
		field := c.duration(name)
		switch seconds, isNumber := item.Value.(int64); {
		case field == nil && item.Value != false:
			c.set(name, "")
		case field == nil:
		case !isNumber || seconds < 0:
			return c, false
		default:
			*field = time.Duration(min(seconds, maxSeconds)) * time.Second
		}
	}
	return c, true
}

// control returns the directives that apply to a response, and whether they are
// its CDN-Cache-Control. Where that header is not heeded in full, or is invalid,
// what it forbids still holds: its author did not want a shared cache to keep the response.
func control(h map[string][]string, heedCDN bool) (_ Control, targeted bool) {
	if cdn, ok := parseTargeted(h["Cdn-Cache-Control"]); ok && heedCDN {
		return cdn, true
	}
	c := ParseControl(h["Cache-Control"])
	if lines := h["Cdn-Cache-Control"]; len(lines) > 0 {
		cdn := ParseControl(lines) // in any letter case, which a structured field would reject
		c.NoStore, c.Private = c.NoStore || cdn.NoStore, c.Private || cdn.Private
		c.NoCache = c.NoCache || cdn.NoCache || cdn.MaxAge == 0
	}
	return c, false
}
