package cachekey

import (
	"slices"
	"strings"
	"unique"

	"github.com/cespare/xxhash/v2"
)

// Query names the whole query in a [Sketch], with the parameters that are ignored.
const Query = "(query)"

// A Sketch remembers what could tell two requests with one key apart: a short hash of the address, of the
// query, and of each header that the key does not hold as it is. The zero value stands for an unknown request.
type Sketch struct {
	names  unique.Handle[string] // with a space after each. Most requests have the same.
	hashes [24]uint16
}

// Sketch returns r's Sketch. It allocates only for a set of header names that is new.
func (r *Request) Sketch() (s Sketch) {
	const maxName = 64
	names := append(make([]string, 0, 32), Peer, Query)
	for name := range r.Header {
		if k := r.Keys.headers.of(name).kind; (!k.has(r.Keys.inKey) || k.has(language|target)) && len(name) <= maxName {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	joined := make([]byte, 0, 512)
	for i, name := range names[:min(len(names), len(s.hashes))] {
		joined = append(append(joined, name...), ' ')
		lines := r.Header[name]
		switch name {
		case Query:
			lines = []string{r.URL.RawQuery}
		case Peer:
			lines = []string{hostOf(r.RemoteAddr)}
		}
		for _, line := range lines {
			s.hashes[i] = 31*s.hashes[i] + uint16(xxhash.Sum64String(line))
		}
	}
	s.names = unique.Make(string(joined))
	return s
}

// ReachesRun reports whether a shared run sees the real value of an input that a [Sketch] names.
func (c *Classifier) ReachesRun(name string) bool {
	return c.headers.of(name).has(hop) || name == Peer && !c.UsesStandIns()
}

// Differing returns the sorted names of the inputs in which two requests differ.
func (s Sketch) Differing(other Sketch) (names []string) {
	if s == (Sketch{}) || other == (Sketch{}) {
		return []string{"(unknown)"}
	}
	own, others := strings.Fields(s.names.Value()), strings.Fields(other.names.Value())
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(own, others)))) {
		if i, j := slices.Index(own, name), slices.Index(others, name); i < 0 || j < 0 || s.hashes[i] != other.hashes[j] {
			names = append(names, name)
		}
	}
	return names
}
