package origin

import (
	"bytes"
	"net/http"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// A shared run sees a few things that are in no key: User-Agent, request IDs, and what outer
// middleware has put inside a harmless value. So its response is searched for those.

const (
	// minPiece is the shortest part of a value that is searched for alone.
	minPiece = 8
	// maxSearches bounds the work for one header, whose value a client may choose. One that needs more counts as found.
	maxSearches = 32
)

// appendInputs appends the names of all that t varies by, beyond its key and its Vary header.
// A response that repeats a value is given only to requests with the same value. So one that
// repeats a version number is still shared, and one that repeats a request ID is not.
func (t text) appendInputs(names []string, d *entry.Draft, r *cachekey.Request) []string {
	names = append(names, d.Reads.Names...)
	if d.Reads.Session {
		names = append(names, cachekey.DeviceCookies)
	}
	if t.format == htmlFormat && r.Keys.SeesDevice() {
		names = append(names, cachekey.Device)
	}
	for name, id := range d.Reads.IDs {
		if t.repeats(id) {
			names = append(names, name)
		}
	}
	for name, lines := range r.Identifiers() {
		if t.repeats(lines...) {
			names = append(names, name)
		}
	}
	if peer := r.UnkeyedPeer(); peer != "" && t.contains(peer) {
		names = append(names, cachekey.Peer)
	}
	for name, lines := range r.Outer {
		// An opaque body cannot be searched, so it is taken to hold a request ID.
		if !saysNothingOfCaller(name) && (t.repeats(lines...) || t.opaque && cachekey.IsID(name)) {
			names = append(names, cachekey.OuterPrefix+name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// contains reports whether the body, or a header that others would get, holds s.
func (t text) contains(s string) bool {
	return t.headerContains(s) || t.sieve.mayHold(s) && bytes.Contains(t.body, []byte(s))
}

func (t text) headerContains(s string) bool {
	for name, values := range t.header {
		for _, value := range values {
			if strings.Contains(value, s) && !entry.ForOneClient(name) {
				return true
			}
		}
	}
	return false
}

// repeats reports whether t holds one of the values, or a part of one that looks random.
func (t text) repeats(values ...string) bool {
	searches := 0
	for _, value := range values {
		if searches++; searches > maxSearches || t.containsWord(value) {
			return true
		}
		for piece := range strings.FieldsFuncSeq(value, isSeparator) { // no escaping changes these
			if random := len(piece) >= 2*minPiece || len(piece) >= minPiece && strings.ContainsAny(piece, "0123456789"); !random {
				continue
			}
			if searches++; searches > maxSearches || t.contains(piece) {
				return true
			}
		}
	}
	return false
}

func isSeparator(r rune) bool { return (r|0x20 < 'a' || r|0x20 > 'z') && (r < '0' || r > '9') }

// containsWord reports whether t holds s. In the body it must have no letter or digit on either side.
// A number alone, such as a counter's, would be found in most bodies by chance.
func (t text) containsWord(s string) bool {
	if len(s) < minPiece && strings.Trim(s, "0123456789.") == "" {
		return false
	}
	if len(s) >= minPiece && t.headerContains(s) {
		return true
	}
	if !t.sieve.mayHold(s) {
		return false
	}
	for end := 0; ; {
		i := bytes.Index(t.body[end:], []byte(s))
		if i < 0 {
			return false
		}
		start := end + i
		end = start + len(s)
		if (start == 0 || isSeparator(rune(t.body[start-1]))) && (end == len(t.body) || isSeparator(rune(t.body[end]))) {
			return true
		}
	}
}

var policyHeaders = [...]string{"Content-Security-Policy", "Content-Security-Policy-Report-Only"}

// hasNonce reports whether t may hold a nonce of a Content-Security-Policy that outer middleware set.
func (t text) hasNonce(outer http.Header) bool {
	for _, name := range policyHeaders {
		for _, line := range outer[name] {
			if slices.Contains(t.header[name], line) { // the handler's own
				continue
			}
			for _, after := range strings.Split(line, "'nonce-")[1:] {
				nonce, _, _ := strings.Cut(after, "'")
				longest := slices.MaxFunc(append(strings.FieldsFunc(nonce, isSeparator), ""), func(a, b string) int { return len(a) - len(b) })
				if t.opaque || longest != "" && t.contains(longest) {
					return true
				}
			}
		}
	}
	return false
}

func saysNothingOfCaller(name string) bool {
	switch name {
	case "Vary", "Cache-Control", "Cache-Status", "Date", "Expires", "Connection", "Content-Type", "Content-Encoding",
		"Content-Security-Policy", "Content-Security-Policy-Report-Only", "Server-Timing", "Strict-Transport-Security":
		return true
	}
	return httpcache.IsQuota(name) || strings.HasPrefix(name, "Access-Control-")
}
