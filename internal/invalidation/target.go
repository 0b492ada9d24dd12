package invalidation

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	// pathPattern finds a wildcard, a router's parameter such as {id}, :id, <id> or [id], or a regular expression.
	pathPattern = regexp.MustCompile(`[*{}\\^]|[.\]]\+|/:[^/]|/<|/\[[^/]*\](/|$)|\$$`)
	// queryPattern finds a wildcard or a parameter in place of the query or of a value.
	queryPattern = regexp.MustCompile(`(^|[=&])(\*|\{\w+\})(&|$)`)
	// strayText finds space around a target, a second target, or a route that only a browser's script knows.
	strayText = regexp.MustCompile(`^\s|\s$|\s(/|https?:)|#!?/`)

	errNoPath  = errors.New(`doorstep: that is no URL or path; give one such as "/products/42"`)
	errPattern = errors.New(`doorstep: a target takes no wildcard or pattern; for all that is below a path, ` +
		`give InvalidatePrefix a prefix such as "/products/" (percent-encode a character that is meant as it is)`)
	errPrefix = errors.New(`doorstep: a prefix is a path of whole segments with no query, such as "/products/"`)
)

// ParseURL reads the target of an invalidation by URL: a path, or a whole URL, with or without a query.
func ParseURL(target string) (*url.URL, error) {
	u, err := url.Parse(target)
	if err != nil || strayText.MatchString(target) {
		return nil, errNoPath
	}
	path := u.RawPath // as it was written, unless that is how net/url would write it
	if path == "" {
		path = u.EscapedPath()
	}
	isPath := strings.HasPrefix(target, "/") && !strings.HasPrefix(target, "//") // or its first segment is read as a host
	isURL := (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
	switch {
	case !isPath && !isURL, slices.Contains(strings.Split(path, "/"), ".."):
		return nil, errNoPath
	case pathPattern.MatchString(path), queryPattern.MatchString(u.RawQuery):
		return nil, errPattern
	}
	return u, nil
}

// ParsePrefix reads the target of an invalidation by prefix. An empty segment is an error,
// since "/" + id + "/" with an empty id would otherwise purge everything.
func ParsePrefix(target string) (Tag, error) {
	u, err := ParseURL(target)
	if err != nil {
		return All, err
	}
	if u.Path == "" || strings.ContainsAny(target, "?#") || strings.Contains(u.Path, "//") || strings.Contains(u.Path+"/", "/./") {
		return All, errPrefix
	}
	return Prefix(u.Path), nil
}
