package advice

import (
	"cmp"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/route"
)

// writers remembers roughly which route last invalidated each tag.
type writers struct {
	mu    sync.Mutex
	count uint64
	cells *[1024]write // nil until the first
}

type write struct {
	tag           invalidation.Tag
	number        uint64
	method, route string
}

func (w *writers) cell(tag invalidation.Tag) *write {
	if w.cells == nil {
		w.cells = new([1024]write)
	}
	return &w.cells[uint64(tag>>2)%uint64(len(w.cells))]
}

// Invalidated notes the invalidations of a request. Without one, method is "". Both texts are kept, so they must be from fixed sets.
func (a *Advisor) Invalidated(events []invalidation.Event, method, route string) {
	w := &a.writers
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count++
	for _, e := range events {
		*w.cell(e.Tag) = write{e.Tag, w.count, method, route}
	}
}

// latest returns the route that last invalidated one of the tags, or "" if it was none of this
// node's. meant reports a tag other than a URL's, which only a handler that writes would name.
func (w *writers) latest(tags []invalidation.Tag) (name string, meant bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var last write
	for _, tag := range append(tags[:len(tags):len(tags)], invalidation.All) {
		if cell := w.cell(tag); cell.tag == tag && cell.number > last.number {
			last = *cell
		}
	}
	meant = !last.tag.IsURL()
	if last.method == "" || strings.Contains(last.route, " ") { // a ServeMux's pattern may have the method
		return last.route, meant
	}
	return last.method + " " + cmp.Or(last.route, route.Unmatched), meant
}
