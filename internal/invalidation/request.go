package invalidation

import (
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/cachekey"
)

// AppendNamed appends the tags for names that a user chose.
func AppendNamed(tags []Tag, names []string) []Tag {
	for _, name := range names {
		tags = append(tags, Named(name))
	}
	return tags
}

// AppendRead appends the tags that every response to r has. user is "" unless it is one user's.
func AppendRead(tags []Tag, r *http.Request, user string) []Tag {
	tags = slices.Grow(tags, 4) // enough for a usual path
	for _, u := range [...]*url.URL{r.URL, cachekey.ReceivedURL(r)} {
		if u == nil {
			continue
		}
		tags = AppendPrefixes(tags, u.Path)
		for path := range spellings(u.Path) {
			tag := URL(path, u.RawQuery)
			if tags = append(tags, tag); user != "" {
				tags = append(tags, tag.OfUser(user))
			}
		}
	}
	return tags
}

// spellings yields a path, and the same without its final slash. Routers often serve both.
func spellings(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if trimmed, had := strings.CutSuffix(path, "/"); yield(path) && had && trimmed != "" {
			yield(trimmed)
		}
	}
}
