// Package invalidation numbers invalidations, so that a response can be checked
// against all that happened since the run that made it began.
//
// A response's tags are unknown until the handler answers, so nothing is deleted
// when a tag is invalidated. Instead a run takes a seq before it starts, and
// its response is valid while none of its tags has a later number. The check
// happens on every read, which makes a late write to the cache harmless.
package invalidation

import (
	"net/url"

	"github.com/cespare/xxhash/v2"
)

// A Tag stands for a name or a URL. It is a hash, which gives the log a fixed
// size; a collision can only invalidate too much.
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
	return Tag(xxhash.Sum64String(path)&^1 | 2) // even, unlike any name, and never All
}

// IsNamed reports whether t came from [Named].
func (t Tag) IsNamed() bool { return t&1 == 1 }
