package invalidation

import (
	"net/http"
	"net/url"
	"slices"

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
		tag := URL(u.Path, u.RawQuery)
		tags = append(AppendPrefixes(tags, u.Path), tag)
		if user != "" {
			tags = append(tags, tag.OfUser(user))
		}
	}
	return tags
}
