// Package entry builds the immutable copy of a response that many clients can be
// given, and writes it to a client.
package entry

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/route"
)

// A Response is the part of an entry that means the same on every node.
type Response struct {
	Status int
	// Fields holds first the handler's headers, and from index Own those that we added.
	Fields []Field
	Own    int
	// ETag, unless empty, is one more header that we added.
	ETag string
	Body []byte

	// GeneratedAt is when its age was zero.
	GeneratedAt time.Time
	httpcache.Lifetime
	// EvictAfter is the age at which it is dropped. With zero it is only handed to followers.
	EvictAfter time.Duration
	// CutShort reports that an invalidation has shortened its life, and Grace is [Policy.Grace]. Neither is sent to Redis.
	CutShort     bool
	sharesFields bool // Fields is its policy's, and takes no memory of its own
	Grace        time.Duration

	// Vary names the request headers and other inputs that select it, and Variant holds their values.
	Vary    []string
	Variant string
	Tags    []invalidation.Tag
	// MissedWrite is set on a response from Redis: see [invalidation.Log.OwnWrites].
	MissedWrite func(caller invalidation.Tag) invalidation.Cutoff
}

// An Entry is a response that can be given to many clients. Once shared, only
// Checkpoint, Backoff and NeedsRequest change.
type Entry struct {
	Response
	Checkpoint invalidation.Checkpoint
	Backoff    Backoff
	// NeedsRequest reports that a background refresh has read a value that ends with its request.
	NeedsRequest atomic.Bool
	// Began is when the run that made it began, as far as this node knows.
	Began time.Time
	// Route counts its hits, so that a hit need not find its route.
	Route *route.Route
	// Sketch describes the request that made it, for a mismatch's report. It is zero for an entry from Redis.
	Sketch cachekey.Sketch

	etag, encodedTag string // of the plain form, and of the body as it is stored
	length           string // of the body, unless Fields or net/http give that
	lines            int32  // header values in all Fields
	encoded          bool   // the body has a Content-Encoding
	packed           bool   // and that is our own gzip, which we undo for clients that need it
	hasCacheStatus   bool

	uses, readers atomic.Int32
	lastAge       atomic.Pointer[formattedAge]
}

// autoLength is the largest body for which net/http adds Content-Length itself.
const autoLength = 2048

// New returns an entry for res, which reflects the invalidations up to seq.
func New(res Response, seq uint64, route *route.Route) *Entry {
	e := &Entry{Response: res, Began: res.GeneratedAt, Route: route, etag: res.ETag}
	e.Checkpoint.Start(seq)
	var hasLength, ownTag bool
	for i, f := range res.Fields {
		e.lines += int32(len(f.Values))
		switch {
		case f.Name == "Content-Length":
			hasLength = true
		case len(f.Values) == 0:
		case f.Name == "Etag":
			e.etag, ownTag = f.Values[0], i < res.Own
		case f.Name == "Content-Encoding":
			e.encoded, e.packed = true, i >= res.Own
		case f.Name == "Cache-Status":
			e.hasCacheStatus = true
		}
	}
	if (e.packed || len(res.Body) > autoLength) && !hasLength {
		e.length = strconv.Itoa(len(res.Body))
	}
	// A generated ETag is a hash of the handler's encoded bytes, so it needs no suffix.
	e.encodedTag = e.etag
	if e.packed || e.encoded && ownTag {
		e.encodedTag = withSuffix(e.etag, res.Body)
	}
	return e
}

// Matches reports whether e is the variant for a request.
func (e *Entry) Matches(r *cachekey.Request) bool {
	if e.Status != http.StatusOK && r.Refused(e.Status) {
		return false
	}
	if len(e.Vary) == 0 {
		return true
	}
	var buf [128]byte
	return string(r.AppendVariant(buf[:0], e.Vary)) == e.Variant
}

// maxUses is where counting stops, so that a hot entry is only read.
const maxUses = 16

// Use counts one look-up that found e.
func (e *Entry) Use() {
	if e.uses.Load() < maxUses {
		e.uses.Add(1)
	}
}

// Uses returns how often e has been found, up to a small number.
func (e *Entry) Uses() int { return int(e.uses.Load()) }

// ContentSize returns the size of the body once our own compression is undone.
func (e *Entry) ContentSize() int {
	if e.packed {
		return plainSize(e.Body)
	}
	return len(e.Body)
}

// Content returns the body as the handler's headers describe it.
func (e *Entry) Content() ([]byte, error) {
	if e.packed {
		return Unpack(e.Body, e.ContentSize())
	}
	return e.Body, nil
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
	if names := cachekey.RequestNames(r.Vary); len(names) > 0 {
		h["Vary"] = names
	}
	return h
}

// Sizes of the structures around an entry's bytes, allocator rounding included.
const (
	entryOverhead = 448 + 64 // the 64 are for its ETag and length as text
	fieldOverhead = 44
	valueOverhead = 20
)

// Size returns the bytes of memory that e takes.
func (e *Entry) Size() int {
	n := entryOverhead + cap(e.Body) + len(e.Variant) + 8*cap(e.Tags)
	if !e.sharesFields {
		n += sizeOf(e.Fields) + len(e.encodedTag)
	}
	for _, name := range e.Vary {
		n += valueOverhead + len(name)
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
