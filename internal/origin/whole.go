package origin

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"net/http"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// A format is a kind of body that we know something about.
type format uint8

const (
	otherFormat format = iota
	jsonFormat
	htmlFormat
	grpcWebFormat
)

// formatOf goes by what a response says that it is, or else by how it begins.
func formatOf(h http.Header, body []byte) format {
	mediaType := httpcache.MediaType(h)
	switch {
	case strings.HasSuffix(mediaType, "/json"), mediaType == "" && beginsLikeJSON(body):
		return jsonFormat
	case mediaType == "text/html", mediaType == "application/xhtml+xml",
		mediaType == "" && strings.HasPrefix(http.DetectContentType(body), "text/html"):
		return htmlFormat
	case strings.HasPrefix(mediaType, "application/grpc"):
		return grpcWebFormat
	case strings.HasSuffix(mediaType, "+json"):
		return jsonFormat
	}
	return otherFormat
}

func beginsLikeJSON(body []byte) bool {
	body = bytes.TrimSpace(body)
	if len(body) == 0 || body[0] != '{' && body[0] != '[' {
		return false
	}
	inside := bytes.TrimSpace(body[1:])
	return len(inside) == 0 || inside[0] == '"' || body[0] == '[' && strings.IndexByte("{[-0123456789", inside[0]) >= 0
}

// unfinished reports whether the body looks as if its handler had stopped half-way. It may be wrong.
func (t text) unfinished() bool {
	switch {
	case t.opaque:
		return false
	case t.format == jsonFormat:
		return stopsShort(t.body)
	case t.format == htmlFormat:
		const usualTail = 256
		return !hasTag(t.body[max(len(t.body)-usualTail, 0):], "</html") && hasTag(t.body, "<html") && !hasTag(t.body, "</html")
	}
	return false
}

// hasTag reports whether HTML has the beginning of a tag, in any letter case.
func hasTag(html []byte, tag string) bool {
	for {
		i := bytes.IndexByte(html, '<')
		if i < 0 || len(html)-i < len(tag) {
			return false
		}
		if bytes.EqualFold(html[i:i+len(tag)], []byte(tag)) {
			return true
		}
		html = html[i+1:]
	}
}

// stopsShort reports whether JSON ends inside a string, an object or an array. It checks
// nothing else: a handler may send what is not JSON, as long as it has finished.
func stopsShort(body []byte) bool {
	var s scanner
	for ; len(body) >= 8; body = body[8:] {
		if word := binary.LittleEndian.Uint64(body); s.escaped || where(word, '\\') != 0 {
			s.readBytes(body[:8])
		} else {
			s.readWord(word)
		}
	}
	s.readBytes(body)
	return s.inString != 0 || s.depth > 0
}

// A scanner follows the nesting of JSON.
type scanner struct {
	depth    int
	inString uint64 // all ones or none
	escaped  bool
}

func (s *scanner) readBytes(text []byte) {
	for _, b := range text {
		switch {
		case s.escaped:
			s.escaped = false
		case b == '"':
			s.inString = ^s.inString
		case s.inString != 0:
			s.escaped = b == '\\'
		case b == '{' || b == '[':
			s.depth++
		case b == '}' || b == ']':
			s.depth--
		}
	}
}

const eachByte = 0x0101010101010101

// readWord is readBytes for eight bytes without a backslash. It has no branches to mispredict.
func (s *scanner) readWord(word uint64) {
	// A byte is in a string if the quotes up to it are odd in number.
	quoted := where(word, '"')
	quoted ^= quoted << 8
	quoted ^= quoted << 16
	quoted ^= quoted<<32 ^ s.inString
	s.inString = uint64(int64(quoted) >> 63)
	word |= eachByte * 0x20 // which makes braces of brackets
	s.depth += bits.OnesCount64(where(word, '{')&^quoted) - bits.OnesCount64(where(word, '}')&^quoted)
}

// where returns a word that has the top bit of each byte which equals b.
func where(word uint64, b byte) uint64 {
	const low = eachByte * 0x7f
	word ^= eachByte * uint64(b)
	return ^(word&low + low | word | low)
}
