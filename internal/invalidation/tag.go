// Package invalidation numbers invalidations, so that a response can be checked
// against all that happened since the run that made it began.
//
// A response's tags are unknown until the handler answers, so nothing is deleted
// when a tag is invalidated. Instead a run takes a seq before it starts, and
// its response is valid while none of its tags has a later number. The check
// happens on every read, which makes a late write to the cache harmless.
package invalidation

import (
	"encoding/binary"
	"net/url"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A Tag stands for a name, a URL, a prefix or one user's URL. It is a hash, which
// gives the log a fixed size; a collision can only invalidate too much. Its two
// lowest bits are 01 or 11 for a name, 10 for a URL, and 00 for the rest.
type Tag uint64

// All is the tag that every response has.
const All Tag = 0

// Named returns the tag for a name that a user chose.
func Named(name string) Tag { return Tag(xxhash.Sum64String(name) | 1) }

// URL returns the tag for a decoded path and a raw query. Neither the query's
// escapes nor the order of its names matter. The host is left out: a write often
// arrives under another name than the reads that it outdates.
func URL(path, query string) Tag {
	if path == "" {
		path = "/"
	}
	if query != "" {
		if values, err := url.ParseQuery(query); err == nil {
			query = values.Encode()
		}
		path += "?" + query
	}
	return Tag(xxhash.Sum64String(path)&^1 | 2)
}

// IsNamed reports whether t came from [Named].
func (t Tag) IsNamed() bool { return t&1 == 1 }

// IsURL reports whether t came from [URL].
func (t Tag) IsURL() bool { return t&3 == 2 }

// IsBasic reports whether t is [All], a name or a URL, which every version of a node knows.
func (t Tag) IsBasic() bool { return t == All || t&3 != 0 }

// maxDepth bounds the prefixes of one path. A deeper prefix counts as its first maxDepth segments.
const maxDepth = 16

// AppendPrefixes appends a tag for each run of whole segments with which a decoded path begins.
func AppendPrefixes(tags []Tag, path string) []Tag {
	prefix, depth := All, 0
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "" {
			continue
		}
		prefix = prefix.narrow(segment)
		tags = append(tags, prefix)
		if depth++; depth == maxDepth {
			break
		}
	}
	return tags
}

// Prefix returns the tag of the responses at or below a decoded path.
func Prefix(path string) Tag {
	tags := AppendPrefixes([]Tag{All}, path)
	return tags[len(tags)-1]
}

// OfUser returns the tag for one user's responses among those that have the URL tag t.
func (t Tag) OfUser(id string) Tag { return t.narrow(id) }

func (t Tag) narrow(by string) Tag {
	var buf [128]byte
	sum := xxhash.Sum64(append(binary.BigEndian.AppendUint64(buf[:0], uint64(t)), by...))
	return Tag(sum&^3 | 4) // never All
}
