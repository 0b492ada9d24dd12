// Package invalidation numbers invalidations, so that a response can be checked
// against all that happened since the run that made it began.
//
// A response's tags are unknown until the handler answers, so nothing is deleted
// when a tag is invalidated. Instead a run takes the latest number, its seq, before it
// starts, and its response is valid while none of its tags has a later number. The
// check happens on every read, which makes a late write to the cache harmless.
package invalidation

import (
	"cmp"
	"encoding/binary"
	"iter"
	"net/url"
	"path"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A Tag stands for a set of responses, or for a caller. It is a hash, which gives the log
// a fixed size; a collision can only invalidate too much. Its lowest bits give its kind:
//
//	..1  a name that a user chose
//	.10  a URL, a path, or the untagged responses at a path
//	100  a prefix, or one user's share of another tag
//	000  a caller, or All
//
// Tags are sent to other nodes, so none of these hashes may change.
type Tag uint64

// All is the tag that every response has.
const All Tag = 0

// maxDepth bounds the prefixes of one path. A deeper path counts as its first maxDepth segments.
const maxDepth = 16

// Named returns the tag for a name that a user chose.
func Named(name string) Tag { return Tag(xxhash.Sum64String(name) | 1) }

// URL returns the tag for a decoded path and a raw query. Neither the query's
// escapes nor the order of its names matter. The host is left out: a write often
// arrives under another name than the reads that it outdates.
func URL(path, query string) Tag {
	var buf [256]byte
	text := append(buf[:0], cmp.Or(path, "/")...)
	if query != "" {
		text = append(append(text, '?'), canonicalQuery(query)...)
	}
	return urlTag(xxhash.Sum64(text))
}

func urlTag(hash uint64) Tag { return Tag(hash&^3 | 2) }

// canonicalQuery returns a query as [url.Values.Encode] spells it. Most are spelt so already, and cost no allocation.
func canonicalQuery(query string) string {
	previous, canonical := "", true
	for pair := range strings.SplitSeq(query, "&") {
		name, value, hasValue := strings.Cut(pair, "=")
		canonical = canonical && hasValue && name >= previous && url.QueryEscape(name) == name && url.QueryEscape(value) == value
		previous = name
	}
	if canonical {
		return query
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return query
	}
	return values.Encode()
}

// Prefix returns the tag of the responses at or below a decoded path.
func Prefix(path string) Tag {
	deepest := All
	for prefix := range prefixes(path) {
		deepest = prefix
	}
	return deepest
}

// prefixes yields the tags of "/a", "/a/b" and so on, down to a decoded path itself.
func prefixes(path string) iter.Seq[Tag] {
	return func(yield func(Tag) bool) {
		prefix, depth := All, 0
		for segment := range strings.SplitSeq(path, "/") {
			if segment == "" {
				continue
			}
			prefix, depth = prefix.narrow(segment), depth+1
			if !yield(prefix) || depth == maxDepth {
				return
			}
		}
	}
}

// Path returns the tag of the responses at a decoded path, under any query. Dot
// segments, and final or repeated slashes, do not matter.
func Path(p string) Tag { return urlTag(Prefix(clean(p)).hash("/path")) }

// untaggedAt returns the tag of the responses without a named tag at the path of a prefix.
func untaggedAt(prefix Tag) Tag { return urlTag(prefix.hash("/untagged")) }

func clean(p string) string { return path.Clean(cmp.Or(p, "/")) }

// OfUser returns the tag for one user's responses among those that have the tag t.
func (t Tag) OfUser(id string) Tag { return t.narrow(id) }

// callerTag returns the tag under which a caller's writes are recorded. No response has it.
func callerTag(hash uint64) Tag { return Tag(hash&^7 | 8) }

// IsNamed reports whether t came from [Named].
func (t Tag) IsNamed() bool { return t&1 == 1 }

// IsURL reports whether t stands for a URL or a path.
func (t Tag) IsURL() bool { return t&3 == 2 }

func (t Tag) isCaller() bool { return t&7 == 0 && t != All }

func (t Tag) narrow(by string) Tag { return Tag(t.hash(by)&^3 | 4) }

func (t Tag) hash(text string) uint64 {
	var buf [128]byte
	return xxhash.Sum64(append(binary.BigEndian.AppendUint64(buf[:0], uint64(t)), text...))
}
