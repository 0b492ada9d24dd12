package invalidation

import (
	"iter"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/doorstep/doorstep/internal/cachekey"
)

// Narrowest returns the tag of the responses to r's URL, for its user and its body if it has those.
func Narrowest(r *cachekey.Request) Tag {
	tag := URL(r.URL.Path, r.Keys.VisibleQuery(r.URL.RawQuery))
	if r.Content != nil {
		tag = urlTag(uint64(tag) ^ xxhash.Sum64(r.Content))
	}
	if r.User != "" {
		tag = tag.OfUser(r.User)
	}
	return tag
}

// AppendRead appends the tags that a response to r gets from its URL. tags holds all its named ones.
func AppendRead(tags []Tag, r *cachekey.Request) []Tag {
	untagged := !slices.ContainsFunc(tags, Tag.IsNamed)
	tags = slices.Grow(tags, 6) // enough for a usual path
	add := func(tag Tag) {
		tags = append(tags, tag)
		if r.User != "" {
			tags = append(tags, tag.OfUser(r.User))
		}
	}
	for _, u := range [...]*url.URL{r.URL, cachekey.ReceivedURL(r.Request)} {
		if u == nil {
			continue
		}
		for prefix := range prefixes(u.Path) {
			tags = append(tags, prefix)
		}
		for path := range spellings(u.Path) {
			add(URL(path, r.Keys.VisibleQuery(u.RawQuery)))
		}
		add(Path(u.Path))
		if untagged {
			tags = append(tags, untaggedAt(Prefix(clean(u.Path))))
		}
	}
	if r.Content != nil {
		tags = append(tags, Narrowest(r))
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

// URLs finds the tags under which a node's routes store a URL. The zero value is
// ready, and it is safe for concurrent use.
type URLs struct {
	mu       sync.Mutex
	ignoring []*cachekey.Classifier // one for each distinct Policy.IgnoreQuery
}

// Add records the parameters that a policy ignores, since its entries are tagged without them.
func (s *URLs) Add(keys *cachekey.Classifier) {
	s.mu.Lock()
	defer s.mu.Unlock()
	alike := func(other *cachekey.Classifier) bool { return slices.Equal(other.IgnoreQuery, keys.IgnoreQuery) }
	if len(keys.IgnoreQuery) > 0 && !slices.ContainsFunc(s.ignoring, alike) {
		s.ignoring = append(s.ignoring, keys)
	}
}

// AppendRead appends the tags that the responses to u have, under any of the policies.
func (s *URLs) AppendRead(tags []Tag, u *url.URL) []Tag {
	tags = append(tags, URL(u.Path, u.RawQuery))
	if u.RawQuery == "" {
		return tags
	}
	s.mu.Lock()
	ignoring := s.ignoring
	s.mu.Unlock()
	for _, keys := range ignoring {
		tags = append(tags, URL(u.Path, keys.VisibleQuery(u.RawQuery)))
	}
	return tags
}

// AppendWritten appends the tags of the responses to u, and to its path without a query.
func (s *URLs) AppendWritten(tags []Tag, u *url.URL) []Tag {
	for path := range spellings(u.Path) {
		if u.RawQuery != "" {
			tags = s.AppendRead(tags, &url.URL{Path: path, RawQuery: u.RawQuery})
		}
		tags = append(tags, URL(path, ""))
	}
	return tags
}
