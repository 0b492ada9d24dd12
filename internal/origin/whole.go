package origin

import (
	"bytes"
	"net/http"
	"strings"
)

// isJSON reports whether a response says that it is JSON, or says nothing and begins like it.
func isJSON(h http.Header, body []byte) bool {
	mediaType, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	if mediaType = strings.ToLower(strings.TrimSpace(mediaType)); mediaType != "" {
		return strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")
	}
	body = bytes.TrimSpace(body)
	if len(body) == 0 || body[0] != '{' && body[0] != '[' {
		return false
	}
	inside := bytes.TrimSpace(body[1:])
	return len(inside) == 0 || inside[0] == '"' || body[0] == '[' && strings.IndexByte("{[-0123456789", inside[0]) >= 0
}

// stopsShort reports whether JSON ends inside a string, an object or an array. It checks
// nothing else: a handler may send what is not JSON, as long as it has finished.
func stopsShort(body []byte) bool {
	depth := 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			for i++; i < len(body) && body[i] != '"'; i++ {
				if body[i] == '\\' {
					i++
				}
			}
			if i >= len(body) {
				return true
			}
		}
	}
	return depth > 0
}
