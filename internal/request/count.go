package request

import (
	"slices"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// HasTag reports whether the response has the tag so far.
func (r *Run) HasTag(tag invalidation.Tag) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.tags, tag)
}

// TagCount returns how many distinct tags the response has so far. The runs around r
// have those tags too, so it counts in the outermost.
func (r *Run) TagCount() int {
	for r.outer != nil {
		r = r.outer
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.Sort(r.tags)
	r.tags = slices.Compact(r.tags)
	return len(r.tags)
}
