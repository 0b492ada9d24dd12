package invalidation

import (
	"iter"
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

// AppendRead appends the tags that every response to r has.
func AppendRead(tags []Tag, r *cachekey.Request) []Tag {
	tags = slices.Grow(tags, 4) // enough for a usual path
	for _, u := range [...]*url.URL{r.URL, cachekey.ReceivedURL(r.Request)} {
		if u == nil {
			continue
		}
		tags = AppendPrefixes(tags, u.Path)
		for path := range spellings(u.Path) {
			tag := URL(path, r.Keys.VisibleQuery(u.RawQuery))
			tags = append(tags, tag)
			if r.User != "" {
				tags = append(tags, tag.OfUser(r.User))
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
