package request

import "slices"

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
