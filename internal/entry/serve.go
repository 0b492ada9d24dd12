package entry

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// privateControl is the Cache-Control of a response that only one user may keep.
const privateControl = "private, no-cache"

// maxRanges bounds the parts of one answer; a request for more gets the whole body.
const maxRanges = 16

// A Delivery says how one request is to be answered from an entry.
type Delivery struct {
	Age         time.Duration
	CacheStatus string
	// Conditional and Ranged report that the request has such headers, which spares the look-ups.
	Conditional, Ranged bool
}

// Serve answers r from the entry, and reports whether the answer was a 304.
func (e *Entry) Serve(w http.ResponseWriter, r *http.Request, d Delivery) (notModified bool) {
	h := w.Header()
	e.setHeader(h, d)
	switch {
	case d.Conditional && httpcache.NotModified(r.Header, e.Status, e.etag, e.modified()):
		httpcache.StripForNotModified(h)
		w.WriteHeader(http.StatusNotModified)
		return true
	case r.Method == http.MethodHead:
		if _, encoded := h["Content-Encoding"]; !encoded && e.Status != http.StatusNoContent {
			h["Content-Length"] = []string{strconv.Itoa(len(e.Body))}
		}
		w.WriteHeader(e.Status)
	case d.Ranged && e.serveRange(w, r):
	default:
		w.WriteHeader(e.Status)
		if len(e.Body) > 0 {
			_, _ = w.Write(e.Body) // nothing can be done for a client that has gone
		}
	}
	return false
}

func (e *Entry) modified() []string {
	if at := e.Get("Last-Modified"); at != nil {
		return at
	}
	return e.Get("Date") // RFC 9111, section 4.3.2
}

// setHeader copies the values, so that nothing done to h can reach the entry.
func (e *Entry) setHeader(h http.Header, d Delivery) {
	values := make([]string, e.lines+2)
	values[0], values[1] = d.CacheStatus, e.ageText(d.Age)
	status, age, values := values[0:1:1], values[1:2:2], values[2:]

	if len(h) > 0 || !e.plain {
		e.mergeHeader(h, values)
	} else {
		for i := range e.Fields {
			f := &e.Fields[i]
			values[i] = f.Values[0]
			h[f.Name] = values[i : i+1 : i+1]
		}
	}
	if d.CacheStatus != "" {
		httpcache.Merge(h, "Cache-Status", status)
	}
	if e.EvictAfter > 0 {
		h["Age"] = age
	}
}

func (e *Entry) mergeHeader(h http.Header, values []string) {
	encodedOutside := len(h["Content-Encoding"]) > 0
	for i, f := range e.Fields {
		n := copy(values, f.Values)
		if own := values[:n:n]; i < e.Own || fitsOuter(h, f.Name, own, encodedOutside) {
			httpcache.Merge(h, f.Name, own)
		}
		values = values[n:]
	}
}

// fitsOuter adapts a header that we added to what outer middleware has set in
// h, and reports whether it still applies.
func fitsOuter(h http.Header, name string, values []string, encodedOutside bool) bool {
	switch name {
	case "Content-Type": // only sniffed
		_, set := h[name]
		return !set
	case "Content-Length":
		return !encodedOutside
	case "Cache-Control":
		if len(h["Set-Cookie"]) > 0 && len(values) > 0 {
			values[0] = privateControl
		}
		return len(h[name]) == 0
	}
	return true
}

// serveRange reports false if the request's Range is to be ignored.
func (e *Entry) serveRange(w http.ResponseWriter, r *http.Request) bool {
	unit, ranges, _ := strings.Cut(r.Header.Get("Range"), "=")
	if e.Status != http.StatusOK || !strings.EqualFold(unit, "bytes") || strings.Count(ranges, ",") >= maxRanges {
		return false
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
	http.ServeContent(w, ranged, "", modified, bytes.NewReader(e.Body))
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
