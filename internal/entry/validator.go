package entry

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A strong ETag promises the same bytes, so the compressed form of a body needs
// a tag of its own. Ours is the plain form's with a suffix, which can be undone.

// withSuffix returns the tag for another form of a body. A weak tag fits all its forms.
func withSuffix(tag string, body []byte) string {
	if len(tag) < 2 || tag[0] != '"' || tag[len(tag)-1] != '"' {
		return tag
	}
	return fmt.Sprintf(`%s+z%08x"`, tag[:len(tag)-1], uint32(xxhash.Sum64(body)))
}

// recodedTag returns the tag for whatever outer middleware makes of the body.
func (e *Entry) recodedTag() string {
	if tag := withSuffix(e.etag, nil); tag != e.etag {
		return "W/" + tag
	}
	return e.etag
}

var suffixed = regexp.MustCompile(`(?:W/)?("[^"]*)\+z[0-9a-f]{8}"`)

// RestoreIfMatch returns r with the handler's own tags in If-Match, where the client
// has sent those of a compressed form. It returns r itself if there are none.
func RestoreIfMatch(r *http.Request) *http.Request {
	lines := r.Header["If-Match"]
	if len(lines) == 0 || !suffixed.MatchString(strings.Join(lines, ",")) {
		return r
	}
	r = r.Clone(r.Context())
	r.Header.Set("If-Match", suffixed.ReplaceAllString(strings.Join(lines, ", "), `$1"`))
	return r
}
