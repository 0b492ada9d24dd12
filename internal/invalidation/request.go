package invalidation

import (
	"net/http"

	"github.com/doorstep/doorstep/internal/cachekey"
)

// AppendNamed appends the tags for names that a user chose.
func AppendNamed(tags []Tag, names []string) []Tag {
	for _, name := range names {
		tags = append(tags, Named(name))
	}
	return tags
}

// AppendRead appends the tags that every response to r has.
func AppendRead(tags []Tag, r *http.Request) []Tag {
	tags = append(tags, URL(r.URL.Path, r.URL.RawQuery))
	if received := cachekey.ReceivedURL(r); received != nil {
		tags = append(tags, URL(received.Path, received.RawQuery))
	}
	return tags
}
