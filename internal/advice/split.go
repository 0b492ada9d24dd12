package advice

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// A header or a parameter splits entries if requests that differ in it get equal bodies.
// To find one, each sampled miss is compared with the most similar recent miss of its path.

const (
	maxParts = 64
	// minUnique is how many misses must each have had a new value of a header, before that is blamed.
	minUnique = 16
)

// seed is secret, so that a hash tells nothing about a value.
var seed = maphash.MakeSeed()

// A part is one header or parameter in a key, as hashes.
type part struct{ name, value uint64 }

// A sketch is what is remembered of a request and its response.
type sketch struct {
	target, response uint64
	parts            []part
}

type recent struct {
	sketches [32]sketch
	next     int
}

func (r *recent) add(p sketch) {
	r.sketches[r.next] = p
	r.next = (r.next + 1) % len(r.sketches)
}

// nearest returns the sketch of the same target that differs least from p, or nil.
func (r *recent) nearest(p sketch) (nearest *sketch) {
	least := 0
	for i := range r.sketches {
		if q := &r.sketches[i]; q.target == p.target {
			if d := p.distance(*q); nearest == nil || d < least {
				nearest, least = q, d
			}
		}
	}
	return nearest
}

// sketchOf returns m's sketch, and what each of its parts is.
func sketchOf(m *Miss) (p sketch, causes []cause) {
	type target struct{ host, path, user, content string }
	r, d := m.Request, m.Response
	p.target = maphash.Comparable(seed, target{r.Host, r.URL.Path, r.User, string(r.Content)})
	p.response = entry.Digest(d.Status, d.Header["Location"], d.Body)
	add := func(c cause, value string) {
		if len(causes) < maxParts {
			causes = append(causes, c)
			p.parts = append(p.parts, part{maphash.Comparable(seed, c), maphash.String(seed, value)})
		}
	}
	names := slices.Concat(r.Keyed(), d.Verdict.Vary, d.Inputs)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if lines := r.Lines(name); len(lines) > 0 {
			add(cause{header, name}, string(httpcache.AppendVariant(nil, name, lines)))
		}
	}
	for pair := range strings.SplitSeq(r.Keys.VisibleQuery(r.URL.RawQuery), "&") {
		if name, value, _ := strings.Cut(pair, "="); cachekey.HasName(pair) {
			add(cause{parameter, name}, value)
		} else if pair != "" { // a value without a name
			add(cause{kind: parameter}, pair)
		}
	}
	return p, causes
}

// distance returns in how many parts two sketches differ.
func (p sketch) distance(q sketch) (n int) {
	for _, part := range p.parts {
		if !slices.Contains(q.parts, part) {
			n++
		}
	}
	return n + q.lacking(p)
}

// lacking returns how many of p's parts have a name that q lacks.
func (p sketch) lacking(q sketch) (n int) {
	for _, own := range p.parts {
		if !slices.ContainsFunc(q.parts, func(other part) bool { return other.name == own.name }) {
			n++
		}
	}
	return n
}

// compareLocked adds a cold miss to the recent ones. It returns the headers that keep the route from hitting at all.
func (n *notes) compareLocked(m *Miss, one tally) (unique []string) {
	p, causes := sketchOf(m)
	nearest := n.misses.nearest(p)
	var differing []cause
	for i, c := range causes {
		has := func(q sketch) bool { return slices.Contains(q.parts, p.parts[i]) }
		if nearest != nil && !has(*nearest) {
			differing = append(differing, c)
		}
		if c.kind == header && n.noteValueLocked(c.name, slices.ContainsFunc(n.misses.sketches[:], has), one) {
			unique = append(unique, c.name)
		}
	}
	switch {
	case len(differing) == 0:
	case nearest.response == p.response:
		for _, c := range differing {
			n.addLocked(c, one)
		}
	default: // one of them has chosen the response, and most likely one that has done so before
		record := func(c cause) int { t := n.tallyLocked(c); return t.samples - t.against }
		worst := record(slices.MinFunc(differing, func(a, b cause) int { return cmp.Compare(record(a), record(b)) }))
		for _, c := range differing {
			if record(c) == worst {
				n.addLocked(c, tally{against: 1})
			}
		}
	}
	n.misses.add(p)
	return unique
}

// noteValueLocked counts whether a header's value was among the recent ones, and reports whether it hardly ever is.
func (n *notes) noteValueLocked(name string, repeated bool, one tally) (unique bool) {
	c := cause{uniqueHeader, name}
	if repeated {
		one = tally{against: 1}
	}
	n.addLocked(c, one)
	return !repeated && n.standsLocked(c)
}

// standsLocked reports whether a cause has enough samples for it, and few enough against it, to be reported.
func (n *notes) standsLocked(c cause) bool {
	t := n.tallyLocked(c)
	if c.kind == uniqueHeader {
		return t.samples >= minUnique && t.against*10 <= t.samples && n.shareLocked(t) >= 0.5
	}
	return t.samples >= 5 && t.against*20 <= t.samples && n.shareLocked(t) >= 0.05
}
