package httpcache

import (
	"iter"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
)

// Storable reports whether the named header of response h belongs in a stored copy.
func Storable(name string, h http.Header) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
		"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization":
		return false
	}
	return !Lists(h["Connection"], name)
}

// IsQuota reports whether a header describes one client's quota.
func IsQuota(name string) bool {
	return name == "X-Ratelimit-Limit" || name == "X-Ratelimit-Remaining" || name == "X-Ratelimit-Reset"
}

// Update applies the header of a 304 to that of the stored response which it
// confirms (RFC 9111, section 3.2). Headers that describe the stored bytes stay.
func Update(stored, notModified http.Header) {
	// The old Date would count the entry's whole past life as age.
	delete(stored, "Date")
	for name, values := range notModified {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Range", "Content-Md5", "Content-Digest", "Etag":
		case "Vary":
			stored[name] = slices.Concat(stored[name], values)
		default:
			stored[name] = values
		}
	}
}

// Merge adds a header that was set inside the chain to h, which holds what
// outer middleware set for this request. Outer values stand, except that lists
// are joined, only the handler can describe its own body, and an outer default
// cannot make a private response public.
func Merge(h http.Header, name string, values []string) {
	outer, taken := h[name]
	switch {
	case !taken, strings.HasPrefix(name, "Content-"), name == "Etag", name == "Last-Modified", name == "Location":
		h[name] = values
	case name == "Cache-Control":
		c := ParseControl(values)
		if (c.Private || c.NoStore || c.NoCache || c.MaxAge == 0 || c.Malformed) && !ParseControl(outer).NoStore {
			h[name] = values
		}
	case name == "Vary":
		h[name] = []string{JoinVary(slices.Concat(outer, values))}
	case name == "Set-Cookie", name == "Link", name == "Server-Timing", name == "Cache-Status":
		h[name] = slices.Concat(outer, values)
	}
}

// StripForNotModified removes the headers that describe a body, which a 304 lacks.
func StripForNotModified(h http.Header) {
	delete(h, "Content-Type")
	delete(h, "Content-Length")
	delete(h, "Content-Encoding")
}

// Split yields the non-empty parts of a header that has no quoted strings.
func Split(lines []string, separator byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for line != "" {
				part := line
				line = ""
				if i := strings.IndexByte(part, separator); i >= 0 {
					part, line = part[:i], part[i+1:]
				}
				if part = textproto.TrimString(part); part != "" && !yield(part) {
					return
				}
			}
		}
	}
}

func members(lines []string) iter.Seq[string] { return Split(lines, ',') }

// Lists reports whether a comma-separated header has the member, in any letter case.
func Lists(lines []string, member string) bool {
	for m := range members(lines) {
		if strings.EqualFold(m, member) {
			return true
		}
	}
	return false
}

// MediaType returns a header's Content-Type in lower case, without its parameters.
func MediaType(h http.Header) (mediaType string) {
	if lines := h["Content-Type"]; len(lines) > 0 {
		mediaType, _, _ = strings.Cut(lines[0], ";")
	}
	return strings.ToLower(strings.TrimSpace(mediaType))
}
