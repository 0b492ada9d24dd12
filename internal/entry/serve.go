package entry

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// maxRanges bounds the parts of one answer; a request for more gets the whole body.
const maxRanges = 16

// A Rest is what is left of an answer once its header has been written. The zero value is nothing.
type Rest struct {
	NotModified bool

	entry  *Entry // nil if there is no body to send
	unpack bool
	budget *BodyBudget
}

// Start writes the header of the answer to r. It sends ranges whole, and
// leaves any other body to [Rest.Send]. budget counts the body while it is sent.
func (e *Entry) Start(w http.ResponseWriter, r *cachekey.Request, age time.Duration, cacheStatus string, budget *BodyBudget) Rest {
	h := w.Header()
	encodedOutside := len(h) > 0 && encodesAnything(w, h, r.Codings)
	rest := Rest{entry: e, unpack: e.packed && (!r.Gzip || encodedOutside), budget: budget}
	encoded := e.encoded && !rest.unpack
	tag, wrapped, compressor := e.etag, false, false
	if encoded {
		tag = e.encodedTag
	} else {
		wrapped, compressor = inspect(w)
	}
	if (compressor || encodedOutside) && r.Compressed {
		tag = e.recodedTag()
	}
	length := e.length
	if encodedOutside {
		length = ""
	} else if rest.unpack && length != "" {
		length = strconv.Itoa(plainSize(e.Body))
	}
	private := r.Private || len(h) > 0 && len(h["Set-Cookie"]) > 0
	e.setHeader(h, rest.unpack, tag, length, age, cacheStatus)
	if private {
		httpcache.MakePrivate(h)
	}
	if compressor { // it may set Vary only on the responses that it compresses
		httpcache.Merge(h, "Vary", []string{"Accept-Encoding"})
	}

	switch {
	case r.Conditional && httpcache.NotModified(r.Header, e.Status, tag, e.modified()):
		httpcache.StripForNotModified(h)
		w.WriteHeader(http.StatusNotModified)
		return Rest{NotModified: true}
	case r.Method == http.MethodHead:
		if len(e.Body) > 0 && !rest.unpack && !encodedOutside {
			h["Content-Length"] = []string{strconv.Itoa(len(e.Body))}
		}
		w.WriteHeader(e.Status)
		return Rest{}
	// On a miss the handler sends ranges of the plain bytes. So send a range of our gzip only if If-Range has its ETag.
	case r.Ranged && e.packed && encoded && r.Header.Get("If-Range") != tag:
	// A wrapper may compress a 206, whose Content-Range would then be of other bytes.
	case r.Ranged && (!wrapped || !r.Compressed) && rest.sendRanges(w, r.Request, encoded):
		return Rest{}
	}
	w.WriteHeader(e.Status)
	return rest
}

// encodesAnything reports whether outer middleware may compress even a body that is
// compressed already. gin's sets Content-Encoding beforehand, and echo's only Vary.
// Those whose writers can be closed, as chi's and gzhttp's can, leave such a body alone.
func encodesAnything(w http.ResponseWriter, outer http.Header, accepted httpcache.Codings) bool {
	if len(outer["Content-Encoding"]) > 0 {
		return true
	}
	if !accepted.Compressed || !slices.Contains(outer["Vary"], "Accept-Encoding") {
		return false
	}
	wrapped, compressor := inspect(w)
	return wrapped && !compressor
}

// inspect reports whether outer middleware has wrapped the client's writer, and
// whether a wrapper compresses. One that does has to be closed.
func inspect(w http.ResponseWriter) (wrapped, compressor bool) {
	for {
		if _, ok := w.(io.Closer); ok {
			return true, true
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return wrapped, false
		}
		w, wrapped = wrapper.Unwrap(), true
	}
}

// Send writes the body. Errors are dropped, since nothing can be done for a client that has gone.
func (rest Rest) Send(w http.ResponseWriter) {
	e := rest.entry
	if e == nil || len(e.Body) == 0 {
		return
	}
	rest.budget.pin(e)
	defer rest.budget.unpin(e)
	if !rest.unpack {
		_, _ = w.Write(e.Body)
		return
	}
	u := newUnpacker(e.Body, plainSize(e.Body))
	defer u.close()
	_, _ = io.CopyBuffer(struct{ io.Writer }{w}, u, u.buffer[:])
}

func (e *Entry) modified() []string {
	if at := e.Get("Last-Modified"); at != nil {
		return at
	}
	return e.Get("Date") // RFC 9111, section 4.3.2
}

// setHeader copies the values, so that nothing done to h can reach the entry.
func (e *Entry) setHeader(h http.Header, unpack bool, tag, length string, age time.Duration, cacheStatus string) {
	values, alone := make([]string, 0, e.lines+4), len(h) == 0
	copyOf := func(lines ...string) []string {
		start := len(values)
		for _, line := range lines { //nolint:staticcheck // most have one line, for which a bulk copy is slower
			values = append(values, line)
		}
		return slices.Clip(values[start:])
	}
	for i, f := range e.Fields {
		switch lines, added := copyOf(f.Values...), i >= e.Own; {
		case unpack && added && f.Name == "Content-Encoding":
		case alone:
			h[f.Name] = lines
		case !added || fitsOuter(h, f.Name, lines):
			httpcache.Merge(h, f.Name, lines)
		}
	}
	if e.ETag != "" || tag != e.etag {
		h["Etag"] = copyOf(tag)
	}
	if length != "" {
		h["Content-Length"] = copyOf(length)
	}
	if e.EvictAfter > 0 {
		h["Age"] = copyOf(e.ageText(age))
	}
	if alone && !e.hasCacheStatus {
		h["Cache-Status"] = copyOf(cacheStatus)
	} else {
		httpcache.Merge(h, "Cache-Status", copyOf(cacheStatus))
	}
}

// fitsOuter adapts a header that we added to what outer middleware has set in
// h, and reports whether it still applies.
func fitsOuter(h http.Header, name string, values []string) bool {
	switch name {
	case "Content-Type": // only sniffed
		_, set := h[name]
		return !set
	case "Cache-Control":
		if len(h["Set-Cookie"]) > 0 && len(values) > 0 {
			values[0] = httpcache.PrivateControl
		}
		return len(h[name]) == 0
	}
	return true
}

// sendRanges reports false if the request's Range is to be ignored.
func (rest Rest) sendRanges(w http.ResponseWriter, r *http.Request, encoded bool) bool {
	e := rest.entry
	unit, ranges, _ := strings.Cut(r.Header.Get("Range"), "=")
	parts := strings.Count(ranges, ",") + 1
	// Content-Encoding on a multipart answer would describe the whole, and not its parts.
	if e.Status != http.StatusOK || !strings.EqualFold(unit, "bytes") || parts > maxRanges || encoded && parts > 1 {
		return false
	}
	rest.budget.pin(e)
	defer rest.budget.unpin(e)
	content := io.ReadSeeker(bytes.NewReader(e.Body))
	if rest.unpack {
		u := newUnpacker(e.Body, plainSize(e.Body))
		if content = u; parts == 1 { // for more, ServeContent reads on a goroutine that can outlast it
			defer u.close()
		}
	}
	h := w.Header()
	if _, ok := h["Content-Type"]; !ok {
		h["Content-Type"] = nil // or ServeContent would sniff encoded bytes
	}
	delete(h, "Content-Length")
	modified, _ := httpcache.ParseDate(e.Get("Last-Modified"))
	// The other conditions were settled already, by rules that read every line of them.
	ranged := &http.Request{Method: http.MethodGet, Header: http.Header{
		"Range": {"bytes=" + ranges}, "If-Range": r.Header["If-Range"],
	}}
	http.ServeContent(w, ranged, "", modified, content)
	return true
}

// ageText remembers its latest result, since formatting it would be a hit's second allocation.
func (e *Entry) ageText(age time.Duration) string {
	seconds := max(int(age/time.Second), 0)
	if seconds < 100 { // which strconv does not allocate for
		return strconv.Itoa(seconds)
	}
	last := e.lastAge.Load()
	if last == nil || last.seconds != seconds {
		last = &formattedAge{seconds, strconv.Itoa(seconds)}
		e.lastAge.Store(last)
	}
	return last.text
}

type formattedAge struct {
	seconds int
	text    string
}
