package advice

import (
	"cmp"
	"net/http"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/route"
)

// writers remembers roughly which route last invalidated each tag.
type writers struct {
	mu    sync.Mutex
	count uint64
	cells [1024]write
}

type write struct {
	tag           invalidation.Tag
	number        uint64
	method, route string
}

func (w *writers) cell(tag invalidation.Tag) *write {
	return &w.cells[uint64(tag>>2)%uint64(len(w.cells))]
}

// Invalidated notes the invalidations of a request. Outside a request, method is "".
// The advisor keeps method and route, so neither may be a client's own text.
func (a *Advisor) Invalidated(events []invalidation.Event, method, route string) {
	w := &a.writers
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count++
	for _, e := range events {
		*w.cell(e.Tag) = write{e.Tag, w.count, method, route}
	}
}

// latest returns the cause for the route that last invalidated one of the tags.
func (w *writers) latest(tags []invalidation.Tag) cause {
	w.mu.Lock()
	defer w.mu.Unlock()
	var last write
	for _, tag := range append(tags[:len(tags):len(tags)], invalidation.All) {
		if cell := w.cell(tag); cell.tag == tag && cell.number > last.number {
			last = *cell
		}
	}
	c := cause{invalidatedByTag, last.route}
	if last.tag.IsURL() && last.method == http.MethodPost {
		c.kind = invalidatedByPost
	} else if last.tag.IsURL() {
		c.kind = invalidatedByURL
	}
	if last.method != "" && !strings.Contains(last.route, " ") { // a ServeMux's pattern may have the method
		c.name = last.method + " " + cmp.Or(last.route, route.Unmatched)
	}
	return c
}
