// Package inspect describes what a node holds and has counted, for the operator's page. It gives no
// body, no user and no header's value but the content type.
package inspect

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/route"
	"github.com/doorstep/doorstep/internal/source"
)

// A View looks into one node.
type View struct {
	Memory *cache.Memory
	URLs   *invalidation.URLs
	Routes *route.Table
	// Invalidate applies events on the node, and fails if the fleet has not heard of them.
	Invalidate func(context.Context, []invalidation.Event) error
	// Life ends when the node is closed.
	Life  context.Context
	Fleet fleet.Conn // nil for a node in no fleet
	// AddSource joins a source of data to the node.
	AddSource func(source.Source) source.Node
}

// A Handle is embedded in a node. It lets doorstep's own packages look inside, through no method that users would see.
type Handle struct{ inside View }

// NewHandle returns the Handle that gives v.
func NewHandle(v View) Handle { return Handle{v} }

func (h *Handle) view() View { return h.inside }

// Of returns the View of a *middleware.Node.
func Of(node interface{ view() View }) View { return node.view() }

// Outcomes counts one route's requests by how they ended.
type Outcomes map[counters.Label]uint64

// Outcomes returns those of each route.
func (v View) Outcomes() map[string]Outcomes {
	all := map[string]Outcomes{}
	for _, r := range v.Routes.All() {
		all[r.Name()] = r.Requests()
	}
	return all
}

// Cached reports whether any read has met a live cache or single-flight.
func (o Outcomes) Cached() bool {
	for label, n := range o {
		uncached := label.Outcome == counters.Bypass && (label.Reason == counters.Uncached || label.Reason == counters.DryRun)
		if n > 0 && !label.Write && !uncached && label.Outcome != counters.Refused {
			return true
		}
	}
	return false
}

// A Path is a public page, with all its queries and variants.
type Path struct {
	Path, Route string
	// Reads estimates the recent requests for it. It halves each minute.
	Reads int
}

// literal escapes what net/url leaves alone, and a purge would take for part of a pattern.
var literal = strings.NewReplacer(":", "%3A", "$", "%24", "+", "%2B")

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
			at[path], paths = len(paths), append(paths, Path{Path: literal.Replace((&url.URL{Path: path}).EscapedPath()), Route: held.Entry.Route.Name()})
		}
		paths[at[path]].Reads += held.Reads
	}
	slices.SortFunc(paths, func(a, b Path) int { return cmp.Or(b.Reads-a.Reads, strings.Compare(a.Path, b.Path)) })
	return paths[:min(n, len(paths))]
}

// An Entry describes one stored response.
type Entry struct {
	Route, Host string
	// Query is without the ignored parameters. It is withheld for a private response.
	Query string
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

func (v View) tagged(wanted []invalidation.Tag) iter.Seq[cache.Held] {
	return v.Memory.All(func(_ string, tags []invalidation.Tag) bool {
		return slices.ContainsFunc(wanted, func(tag invalidation.Tag) bool { return tag == invalidation.All || slices.Contains(tags, tag) })
	})
}

// CountValid returns how many responses have one of the tags, and are not invalidated already.
func (v View) CountValid(tags []invalidation.Tag) (n int) {
	for held := range v.tagged(tags) {
		if !held.Invalid {
			n++
		}
	}
	return n
}

// Stored returns the responses to u's path: those to its query, and then the others, each the youngest first.
func (v View) Stored(u *url.URL) []Entry {
	var own, others []Entry
	for held := range v.tagged([]invalidation.Tag{invalidation.Path(u.Path)}) {
		if e := describe(held); e.Query == u.RawQuery {
			own = append(own, e)
		} else {
			others = append(others, e)
		}
	}
	byAge := func(a, b Entry) int { return cmp.Compare(a.Age, b.Age) }
	slices.SortFunc(own, byAge)
	slices.SortFunc(others, byAge)
	return append(own, others...)
}

func describe(held cache.Held) Entry {
	e := held.Entry
	d := Entry{
		Route: e.Route.Name(), State: "stale", Status: e.Status, Bytes: len(e.Body), ContentBytes: e.ContentSize(),
		Age: held.Age, FreshFor: e.Fresh, Vary: cachekey.RequestNames(e.Vary),
	}
	if d.Host, _, d.Query, d.Private = cachekey.Describe(held.Key); d.Private {
		d.Query = ""
	}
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
