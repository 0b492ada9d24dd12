package httpcache

import (
	"net/http"
	"strings"
	"time"

	"github.com/doorstep/doorstep/etag"
)

// NotModified reports whether the conditions in a request's header are met by a
// response with the given ETag and time of last change.
func NotModified(request http.Header, status int, tag string, modified []string) bool {
	if status < 200 || status > 299 {
		return false
	}
	if match := request["If-None-Match"]; len(match) > 0 {
		return etag.Match(match, tag)
	}
	since, ok := ParseDate(request["If-Modified-Since"])
	if !ok {
		return false
	}
	at, ok := ParseDate(modified)
	return ok && !at.After(since)
}

// WantsReload reports whether a request asks caches not to answer from what they hold.
func WantsReload(request http.Header) bool {
	lines := request["Cache-Control"]
	if len(lines) == 0 {
		return Lists(request["Pragma"], "no-cache")
	}
	c := ParseControl(lines)
	return c.NoCache || c.NoStore || c.MaxAge == 0
}

var dateLayouts = [...]string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC}

// ParseDate reads a header that must be one HTTP date, in any letter case.
// [http.ParseTime] would also take other zones, doubled spaces and short
// fields, which RFC 9111 wants treated as already expired.
func ParseDate(lines []string) (time.Time, bool) {
	if len(lines) != 1 {
		return time.Time{}, false
	}
	text := strings.ToUpper(strings.Trim(lines[0], " \t"))
	for _, layout := range dateLayouts {
		t, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		// The weekday says nothing that the date does not.
		_, got, _ := strings.Cut(text, " ")
		_, want, _ := strings.Cut(t.Format(layout), " ")
		return t, strings.EqualFold(got, want)
	}
	return time.Time{}, false
}

// Codings is what an Accept-Encoding header allows.
type Codings struct {
	// Gzip reports that gzip is acceptable, and Compressed that some compression is named.
	// Compressed ignores a weight of zero, since chi's compressor does too.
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
