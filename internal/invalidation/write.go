package invalidation

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// A Write is what an unsafe request may have changed.
type Write struct {
	paths   []Tag // its own, and its Location's
	above   []Tag // the untagged responses above its path
	callers []Tag // its credentials
	groups  []Tag // those that its response names
}

// A Reach is what a request's chains have said about its write.
type Reach struct {
	// Users are the names that PerUser audiences have for the writer.
	Users []string
	// Owner, unless empty, is the only user whose responses the write outdates.
	Owner string
	// Nothing reports that the write changes nothing that is cached.
	Nothing bool
}

// Write returns what r may change. It appends the tags to room, which is empty.
func (s *URLs) Write(room []Tag, r *http.Request, keys *cachekey.Classifier) Write {
	tags, received := s.appendPath(room, r.URL), cachekey.ReceivedURL(r)
	if received != nil {
		tags = s.appendPath(tags, received)
	}
	paths := len(tags)
	tags = appendAbove(tags, r.URL.Path)
	if received != nil {
		tags = appendAbove(tags, received.Path)
	}
	above := len(tags)
	var credentials [8]cachekey.Credential
	tags = appendCallers(tags, keys.Distinctive(keys.AppendCredentials(credentials[:0], r)))
	return Write{paths: tags[:paths], above: tags[paths:above], callers: tags[above:]}
}

// appendPath appends u's [Path]. It also appends its URL tags, since the previous release's entries have no Path tag.
func (s *URLs) appendPath(tags []Tag, u *url.URL) []Tag {
	return append(s.AppendWritten(tags, u), Path(u.Path))
}

// appendAbove appends the tags of the untagged responses above a path, except at "/".
func appendAbove(tags []Tag, path string) []Tag {
	path = clean(path)
	for prefix := range prefixes(path[:max(strings.LastIndexByte(path, '/'), 0)]) {
		tags = append(tags, untaggedAt(prefix))
	}
	return tags
}

// Announce returns w with what the header of the response to r adds to it.
func (s *URLs) Announce(w Write, r *http.Request, h http.Header, keys *cachekey.Classifier) Write {
	for _, name := range [...]string{"Location", "Content-Location"} {
		if refs := h[name]; len(refs) > 0 && refs[0] != "" {
			if u, err := r.URL.Parse(refs[0]); err == nil && isOnSite(u, r) {
				w.paths = s.appendPath(slices.Clip(w.paths), u)
			}
		}
	}
	w.callers = appendCallers(slices.Clip(w.callers), keys.Distinctive(keys.AppendIssued(nil, h)))
	groups, ok := httpcache.Groups(h["Cache-Group-Invalidation"])
	if w.groups = AppendNamed(nil, groups); !ok {
		w.groups = []Tag{All} // something changed, but the header does not say what
	}
	return w
}

// isOnSite reports whether u is on the host that r was sent to, on any port.
func isOnSite(u *url.URL, r *http.Request) bool {
	is := func(host string) bool { return strings.EqualFold(u.Hostname(), (&url.URL{Host: host}).Hostname()) }
	return u.Host == "" || is(r.Host) || is(r.Header.Get("X-Forwarded-Host"))
}

// AppendEvents appends the invalidations of a write that ended with the given status.
func (w Write) AppendEvents(events []Event, status int, reach Reach) []Event {
	strength := Hard
	if status >= http.StatusInternalServerError { // it may have been committed all the same
		strength = ErrorsOnly
	}
	add := func(tags ...Tag) {
		for _, tag := range tags {
			events = append(events, Event{tag, strength})
		}
	}
	add(w.groups...)
	if status/100 == 4 || reach.Nothing { // if a rejected write counted, any client could purge
		return events
	}
	add(w.callers...)
	for _, user := range reach.Users {
		add(userTag(user))
	}
	if reach.Owner == "" {
		add(w.paths...)
		add(w.above...)
		return events
	}
	for _, tag := range w.paths { // the owner's caller tag covers the responses above
		add(tag.OfUser(reach.Owner))
	}
	return events
}
