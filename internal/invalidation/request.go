package invalidation

import (
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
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

// URLs finds the tags under which a node's routes store a URL. The zero value is
// ready, and it is safe for concurrent use.
type URLs struct {
	mu       sync.Mutex
	ignoring []*cachekey.Classifier // one for each distinct Policy.IgnoreQuery
}

// Add records a policy's keys. Its entries are tagged without the parameters
// that it ignores, and a write may come through any chain.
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

// AppendWritten appends the tags that a write to u outdates. They cover the bare
// path too: PUT /p/1?force=1 changes /p/1.
func (s *URLs) AppendWritten(tags []Tag, u *url.URL) []Tag {
	for path := range spellings(u.Path) {
		if u.RawQuery != "" {
			tags = s.AppendRead(tags, &url.URL{Path: path, RawQuery: u.RawQuery})
		}
		tags = append(tags, URL(path, ""))
	}
	return tags
}

// A Write is what an unsafe request may have changed.
type Write struct{ urls, groups []Tag }

// Write returns the URLs of r. It appends their tags to room, which is empty.
func (s *URLs) Write(room []Tag, r *http.Request) Write {
	urls := s.AppendWritten(room, r.URL)
	if received := cachekey.ReceivedURL(r); received != nil {
		urls = s.AppendWritten(urls, received)
	}
	return Write{urls: urls}
}

// Announce returns w with what the header of the response to r says has changed.
func (w Write) Announce(r *http.Request, h http.Header) Write {
	for _, name := range [...]string{"Location", "Content-Location"} {
		if refs := h[name]; len(refs) > 0 && refs[0] != "" {
			if u, err := r.URL.Parse(refs[0]); err == nil && (u.Host == "" || strings.EqualFold(u.Host, r.Host)) {
				w.urls = append(slices.Clip(w.urls), URL(u.Path, u.RawQuery))
			}
		}
	}
	groups, ok := httpcache.Groups(h["Cache-Group-Invalidation"])
	if w.groups = AppendNamed(nil, groups); !ok {
		w.groups = []Tag{All} // something changed, and there is no telling what
	}
	return w
}

// AppendEvents appends the invalidations of a write that ended with the given status.
// Unless user is "", its URLs are outdated for that user alone.
func (w Write) AppendEvents(events []Event, status int, user string) []Event {
	strength := Hard
	switch {
	case status >= http.StatusInternalServerError: // it may have been committed all the same
		strength = ErrorsOnly
	case status >= http.StatusBadRequest: // only the handler's own word counts, or any client could purge
		w.urls = nil
	}
	for _, tag := range w.groups {
		events = append(events, Event{Tag: tag, Strength: strength})
	}
	for _, tag := range w.urls {
		e := Event{Tag: tag, Strength: strength}
		if user != "" {
			e.Tag, e.Wider = tag.OfUser(user), tag
		}
		events = append(events, e)
	}
	return events
}
