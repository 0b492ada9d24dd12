// Package static holds the bare handler that doorstep's cost is measured against.
package static

import (
	"bytes"
	"net/http"
	"strconv"
	"time"

	"github.com/doorstep/doorstep"
)

// Handler sets four headers, and writes size bytes that it already has.
func Handler(size int) http.Handler { return Spelling("ETag", size) }

// Spelling is [Handler] with a choice of name for the entity tag's header. "Etag"
// spares [http.Header.Set] the work of making it canonical.
func Spelling(etagName string, size int) http.Handler {
	body, length := bytes.Repeat([]byte("x"), size), strconv.Itoa(size)
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		h.Set("Content-Type", "application/json")
		h.Set("Content-Length", length)
		h.Set("Cache-Control", "public, max-age=3600")
		h.Set(etagName, ETag)
		_, _ = w.Write(body) // fails only if the client has gone
	})
}

// ETag is the one that [Handler] sends.
const ETag = `"5d41402abc4b2a76"`

// Chain returns the whole chain, with limits that a benchmark does not reach.
func Chain(door *doorstep.Door) doorstep.Chain {
	return door.Chain().Limit(doorstep.Rate{PerSecond: 1e9}).Ceiling(1000).For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Hour})
}
