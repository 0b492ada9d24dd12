// Package inspect describes what a node holds, for the operator's page. It gives no
// body, no user and no header's value but the content type.
package inspect

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// A View looks into one node.
type View struct {
	Memory *cache.Memory
	URLs   *invalidation.URLs
	// Life ends when the node is closed.
	Life    context.Context
	InFleet bool
}

// A Path is a public page, with all its queries and variants.
type Path struct {
	Path, Route string
	// Reads estimates the recent requests for it. It halves each minute.
	Reads int
}

// MostRead returns at most n paths, the most read first.
func (v View) MostRead(n int) []Path {
	public := func(key string, _ []invalidation.Tag) bool {
		_, _, _, private := cachekey.Describe(key)
		return !private
	}
	paths, at := []Path{}, map[string]int{}
	for held := range v.Memory.All(public) {
		if held.Reads == 0 || held.Entry.Status >= http.StatusBadRequest {
			continue
		}
		_, path, _, _ := cachekey.Describe(held.Key)
		if _, ok := at[path]; !ok {
			at[path], paths = len(paths), append(paths, Path{Path: (&url.URL{Path: path}).EscapedPath(), Route: held.Entry.Route.Name()})
		}
		paths[at[path]].Reads += held.Reads
	}
	slices.SortFunc(paths, func(a, b Path) int { return cmp.Or(b.Reads-a.Reads, strings.Compare(a.Path, b.Path)) })
	return paths[:min(n, len(paths))]
}

// An Entry describes one stored response.
type Entry struct {
	Route, Host string
	// Private reports that it is for one user, or for all who are let in, or answers a request's body.
	Private bool
	// State is "fresh", "stale" or "invalidated".
	State       string
	Status      int
	ContentType string
	// Bytes is the size of the body as it is stored, and ContentBytes without the door's compression.
	Bytes, ContentBytes int
	// Age is how old it is, and FreshFor the age at which it goes stale.
	Age, FreshFor time.Duration
	// Vary names the headers that its handler varies on.
	Vary []string
	// Tags is how many tags its handler gave it.
	Tags int
}

// Stored returns the responses for a path and query, the youngest first.
func (v View) Stored(u *url.URL) []Entry {
	wanted := v.URLs.AppendRead(nil, u)
	entries := []Entry{}
	for held := range v.Memory.All(func(_ string, tags []invalidation.Tag) bool {
		return slices.ContainsFunc(wanted, func(tag invalidation.Tag) bool { return slices.Contains(tags, tag) })
	}) {
		entries = append(entries, describe(held))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Age, b.Age) })
	return entries
}

func describe(held cache.Held) Entry {
	e := held.Entry
	d := Entry{
		Route: e.Route.Name(), State: "stale", Status: e.Status, Bytes: len(e.Body), ContentBytes: e.ContentSize(),
		Age: held.Age, FreshFor: e.Fresh, Vary: cachekey.RequestNames(e.Vary),
	}
	d.Host, _, _, d.Private = cachekey.Describe(held.Key)
	if held.Invalid {
		d.State = "invalidated"
	} else if held.Fresh() {
		d.State = "fresh"
	}
	for _, f := range e.Fields {
		if f.Name == "Content-Type" {
			d.ContentType = strings.Join(f.Values, ", ")
		}
	}
	for _, tag := range e.Tags {
		if tag.IsNamed() {
			d.Tags++
		}
	}
	return d
}
