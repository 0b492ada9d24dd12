// Package entry builds the immutable copy of a response that many clients can be
// given, and writes it to a client.
package entry

import (
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// A Field is one response header.
type Field struct {
	Name   string
	Values []string
}

// A Response is the part of an entry that means the same on every node.
type Response struct {
	Status int
	// Fields holds first the handler's headers, and from index Own those that we added.
	Fields []Field
	Own    int
	Body   []byte

	// GeneratedAt is when its age was zero.
	GeneratedAt time.Time
	httpcache.Lifetime
	// EvictAfter is the age at which it is dropped. With zero it is only handed to followers.
	EvictAfter time.Duration

	// Vary names the request headers that select it, and Variant holds their values.
	Vary    []string
	Variant string
	Tags    []invalidation.Tag
}

// An Entry is a response that can be given to many clients. Once shared, only
// Checkpoint and Backoff change.
type Entry struct {
	Response
	Checkpoint invalidation.Checkpoint
	Backoff    Backoff
	// Began is when the run that made it began, as far as this node knows.
	Began time.Time
	// Route counts its hits, so that a hit need not find its route.
	Route *counters.Route
	// RequestHashes holds, in a dry run, a hash of each header of the request that made it.
	RequestHashes map[string]uint64

	lastAge atomic.Pointer[formattedAge]
	etag    string
	lines   int  // header values in all Fields
	plain   bool // every field has one value
}

// New returns an entry for res, which a run with the given seq made.
func New(res Response, seq uint64, route *counters.Route) *Entry {
	e := &Entry{Response: res, Began: res.GeneratedAt, Route: route, plain: true}
	e.Checkpoint.Start(seq)
	for _, f := range res.Fields {
		e.lines += len(f.Values)
		if f.Name == "Etag" && len(f.Values) > 0 {
			e.etag = f.Values[0]
		}
		e.plain = e.plain && len(f.Values) == 1
	}
	return e
}

// Matches reports whether e is the variant for a request with the given header.
func (e *Entry) Matches(request http.Header) bool {
	if len(e.Vary) == 0 {
		return true
	}
	var buf [128]byte
	return string(httpcache.AppendVariant(buf[:0], e.Vary, request)) == e.Variant
}

// Get returns the values of one of the handler's headers.
func (r *Response) Get(name string) []string {
	for _, f := range r.Fields[:r.Own] {
		if f.Name == name {
			return f.Values
		}
	}
	return nil
}

// Header returns a copy of the handler's headers.
func (r *Response) Header() http.Header {
	h := make(http.Header, r.Own+1)
	for _, f := range r.Fields[:r.Own] {
		h[f.Name] = slices.Clone(f.Values)
	}
	if len(r.Vary) > 0 {
		h["Vary"] = slices.Clone(r.Vary)
	}
	return h
}

// Sizes of the structures around an entry's bytes, allocator rounding included.
const (
	entryOverhead = 384
	fieldOverhead = 56
	valueOverhead = 24
)

func (e *Entry) Size() int {
	n := entryOverhead + cap(e.Body) + len(e.Variant) + 8*cap(e.Tags) + fieldOverhead*len(e.RequestHashes)
	for _, f := range e.Fields {
		n += fieldOverhead + len(f.Name)
		for _, v := range f.Values {
			n += valueOverhead + len(v)
		}
	}
	for _, name := range e.Vary {
		n += valueOverhead + len(name)
	}
	for name := range e.RequestHashes {
		n += len(name)
	}
	return n
}

// A Backoff spaces out the attempts to refresh one entry: 1 s after the first
// failure, doubling up to 32 s. Success replaces the entry, and the Backoff with it.
type Backoff struct {
	attempts atomic.Int32
	until    atomic.Int64 // an age of the entry
}

// Due reports whether an entry of this age may be refreshed.
func (b *Backoff) Due(age time.Duration) bool { return int64(age) >= b.until.Load() }

// Begin holds off other attempts until End.
func (b *Backoff) Begin() { b.until.Store(math.MaxInt64) }

// End starts the pause that follows an attempt.
func (b *Backoff) End(age time.Duration) {
	b.until.Store(int64(age + time.Second<<min(b.attempts.Add(1)-1, 5)))
}
