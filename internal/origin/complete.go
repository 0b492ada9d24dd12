package origin

import (
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/request"
)

// Complete judges the whole response to r, and gives it its tags. It returns why its
// body, or what was said during its run, keeps it from being shared, or "".
func Complete(p *entry.Policy, d *entry.Draft, run *request.Run, r *cachekey.Request) httpcache.Reason {
	run.Tag(invalidation.AppendNamed(nil, d.Verdict.Groups))
	tags, forbidden := run.Findings()
	named := 0
	for _, tag := range tags {
		if tag.IsNamed() {
			named++
		}
	}
	d.Tags = invalidation.AppendRead(tags, r)

	t, err := read(d, p.MaxBody)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), !t.opaque && isJSON(d.Header, t.body) && stopsShort(t.body):
		return httpcache.Broken
	case forbidden != "":
		return forbidden
	case named > p.MaxTags:
		return httpcache.TooManyTags
	case p.Compress && errors.Is(err, entry.ErrTooLarge):
		return httpcache.TooLarge
	case len(t.body) == 0 && d.Status == http.StatusOK && !r.IsHead() && isJSON(d.Header, nil):
		return httpcache.Empty
	case len(d.Body) == 0 && r.AsGet && d.Status/100 == 2: // this may be a handler for HEAD alone, whose answer is no GET's
		return httpcache.Empty
	case t.hasNonce(r.Outer):
		return httpcache.OuterValue
	}
	d.Echoed = t.echoed(r.Outer)
	if p.Compress && !t.opaque {
		d.Content = t.body
	}
	return ""
}

// read undoes the handler's own gzip.
func read(d *entry.Draft, maxBody int) (t text, err error) {
	t = text{header: d.Header, body: d.Body}
	codings := slices.DeleteFunc(slices.Clone(d.Header["Content-Encoding"]), func(c string) bool { return c == "" || c == "identity" })
	if len(codings) == 1 && httpcache.IsGzip(codings[0]) && len(d.Body) > 0 {
		t.body, err = entry.Unpack(d.Body, maxBody)
		t.opaque = err != nil
	} else {
		t.opaque = len(codings) > 0
	}
	return t, err
}

// HoldsLateValue reports whether the response holds a nonce from the header that left with
// it, or the value of a header that outer middleware added only as that left.
func (run *Run) HoldsLateValue(sent http.Header) bool {
	late := http.Header{}
	for name, values := range sent {
		if !isOurs(name) && !saysNothingOfCaller(name) && run.Header[name] == nil && run.Request.Outer[name] == nil {
			late[name] = values
		}
	}
	if len(late)+len(sent["Content-Security-Policy"])+len(sent["Content-Security-Policy-Report-Only"]) == 0 {
		return false
	}
	t, _ := read(&run.Draft, run.Policy.MaxBody)
	return t.hasNonce(sent) || !t.opaque && len(t.echoed(late)) > 0
}

func isOurs(name string) bool {
	return name == "Age" || name == "Etag" || name == "Content-Length" || name == "Content-Range" || name == "Accept-Ranges"
}

// Settling reports whether the run came too soon after an invalidation of the tags that it has so far.
func (run *Run) Settling() bool {
	tags, _ := run.Findings()
	tags = invalidation.AppendRead(invalidation.AppendNamed(tags, run.Verdict.Groups), run.Request)
	return !run.Policy.Settling(run.Began, tags).At.IsZero()
}
