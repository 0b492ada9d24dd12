package cachekey

import (
	"encoding/binary"
	"math/bits"
	"net/http"
)

// headers is what one pass over a request's header has found.
type headers struct {
	kinds            kind
	cookies, codings []string
	// placed has the values for the key of the headers that have a [rule.place], and places has a bit for each.
	placed [16][]string
	places uint16
}

// A field is any other request header that goes into the key.
type field struct {
	name   string
	values []string
}

// inKey returns the kinds of header that go into a key.
func (c *Classifier) inKey() kind {
	if c.VaryDecides {
		return pinned
	}
	return pinned | keyed
}

// scan is the one pass over a request's header. It fills found, and appends the other fields for the key.
func (c *Classifier) scan(found *headers, others []field, h http.Header) []field {
	wanted := c.inKey()
	var watched uint64
	for name, values := range h {
		r := c.kinds.of(name)
		found.kinds, watched = found.kinds|r.kind, watched|r.watch
		if r.kind&cookie != 0 {
			found.cookies = values
		} else if r.kind&acceptEncoding != 0 {
			found.codings = values
		}
		switch {
		case r.kind&wanted == 0:
		case r.place != 0:
			found.placed[r.place], found.places = values, found.places|1<<r.place
		case len(others) == cap(others):
			others = append(append(make([]field, 0, len(h)), others...), field{name, values})
		default:
			others = append(others, field{name, values})
		}
	}
	if watched&^c.seen.Load() != 0 {
		c.seen.Or(watched)
	}
	return others
}

func (found *headers) appendPlaced(key []byte) []byte {
	key = binary.BigEndian.AppendUint16(key, found.places)
	for left := found.places; left != 0; left &= left - 1 {
		key = appendLines(key, found.placed[bits.TrailingZeros16(left)])
	}
	return key
}
