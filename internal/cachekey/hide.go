package cachekey

import (
	"net/http"
	"strings"
)

// Shared returns r as a shared run may see it: without what the policy leaves
// out of the key. It returns r itself if that is nothing.
func (c *Classifier) Shared(r *http.Request) *http.Request {
	hideQuery := len(c.IgnoreQuery) > 0 && (r.URL.RawQuery != "" || strings.Contains(r.RequestURI, "?"))
	hideCookies := len(c.IgnoreCookies) > 0 && len(r.Header["Cookie"]) > 0
	if !hideQuery && !hideCookies {
		return r
	}
	r = r.Clone(r.Context())
	if hideQuery {
		r.URL.RawQuery = string(appendKept(nil, r.URL.RawQuery, "&", c.IgnoreQuery))
		r.Form = nil // outer middleware may have parsed the query
		if path, query, _ := strings.Cut(r.RequestURI, "?"); query != "" {
			r.RequestURI = path
			if kept := appendKept(nil, query, "&", c.IgnoreQuery); len(kept) > 0 {
				r.RequestURI += "?" + string(kept)
			}
		}
	}
	if hideCookies {
		kept := appendKept(nil, strings.Join(r.Header["Cookie"], "; "), ";", c.IgnoreCookies)
		r.Header.Del("Cookie")
		if cookies := strings.Trim(string(kept), "; "); cookies != "" {
			r.Header.Set("Cookie", cookies)
		}
	}
	return r
}

// appendKept appends list without the name=value pairs whose names match a pattern.
func appendKept(dst []byte, list, separator string, patterns []string) []byte {
	first := true
	for pair := range strings.SplitSeq(list, separator) {
		if ignored(pair, patterns) {
			continue
		}
		if !first {
			dst = append(dst, separator...)
		}
		dst, first = append(dst, pair...), false
	}
	return dst
}

// allIgnored reports whether every cookie in the header lines matches a pattern.
func allIgnored(lines, patterns []string) bool {
	for _, line := range lines {
		for pair := range strings.SplitSeq(line, ";") {
			if strings.Trim(pair, " \t") != "" && !ignored(pair, patterns) {
				return false
			}
		}
	}
	return true
}

func ignored(pair string, patterns []string) bool {
	name, _, _ := strings.Cut(pair, "=")
	name = strings.Trim(name, " \t")
	for _, pattern := range patterns {
		if prefix, open := strings.CutSuffix(pattern, "*"); name == pattern || open && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

// StripQuery returns query without the parameters whose names match a pattern.
func StripQuery(query string, patterns []string) string {
	return string(appendKept(nil, query, "&", patterns))
}
