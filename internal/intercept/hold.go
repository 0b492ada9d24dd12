package intercept

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// maxPooled is the largest buffer, in bytes, that is used again.
const maxPooled = 16 << 10

// A hold is the memory for a response that is kept back: its header as it stood
// when the status was written, and a buffer for its body.
type hold struct {
	fields []heldField
	values []string // of all the fields
	body   []byte
}

type heldField struct {
	name   string
	values []string
}

var holds = sync.Pool{New: func() any { return new(hold) }}

func newHold(header http.Header) *hold {
	h := holds.Get().(*hold)
	for name, values := range header {
		h.values = append(h.values, values...)
		h.fields = append(h.fields, heldField{name, h.values[len(h.values)-len(values):]})
	}
	return h
}

// restore undoes what the handler has set since the status. That came too late, unless it is a trailer.
func (h *hold) restore(header http.Header) {
	changed := func(f heldField) bool {
		values, ok := header[f.name]
		return !ok || !slices.Equal(values, f.values)
	}
	if len(header) == len(h.fields) && !slices.ContainsFunc(h.fields, changed) {
		return
	}
	maps.DeleteFunc(header, func(name string, _ []string) bool { return !strings.HasPrefix(name, http.TrailerPrefix) })
	for _, f := range h.fields {
		header[f.name] = append([]string(nil), f.values...)
	}
}

// free gives up the hold, and the buffer that its body has grown into.
func (h *hold) free(body []byte) {
	clear(h.fields)
	clear(h.values)
	h.fields, h.values = h.fields[:0], h.values[:0]
	if cap(body) <= maxPooled {
		h.body = body[:0]
	}
	holds.Put(h)
}
