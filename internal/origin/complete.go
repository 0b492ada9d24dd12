// Package origin judges a handler's whole response: whether it is complete, whether it
// reports a failure, and which of its request's inputs it holds. It knows no cache or fleet.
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

// Complete gives the response to r its tags and its inputs. It returns why its
// body, or what its run has read or said, keeps it from being shared, or "".
func Complete(p *entry.Policy, d *entry.Draft, run *request.Run, r *cachekey.Request) httpcache.Reason {
	run.Tag(invalidation.AppendNamed(nil, d.Verdict.Groups))
	tags, forbidden := run.Findings()
	named := 0
	for _, tag := range tags {
		if tag.IsNamed() {
			named++
		}
	}
	d.Tags, d.Reads = invalidation.AppendRead(tags, r), run.Values.Take()

	t, err := read(d, p.MaxBody)
	t.sieve = newSieve(t.body)
	defer sieves.Put(t.sieve)
	switch {
	case r.Keys.UsesStandIns() && (t.contains(cachekey.StandInAddress) || t.contains(cachekey.StandInHost)):
		return httpcache.StandIn
	case d.Verdict.Unshareable != "" && !p.Wants(d.Verdict, d.Header):
		return "" // its header forbids sharing already
	case errors.Is(err, io.ErrUnexpectedEOF), t.unfinished():
		return httpcache.Broken
	case forbidden != "":
		return forbidden
	case d.Reads.Untracked, d.Reads.Unknown != "" && r.User == "":
		return httpcache.Context
	case d.Reads.Session && r.Lines(cachekey.DeviceCookies) == nil: // a new session, whose cookie a buffer outside may hide from us
		return httpcache.OuterCookie
	case named > p.MaxTags:
		return httpcache.TooManyTags
	case p.Compress && errors.Is(err, entry.ErrTooLarge):
		return httpcache.TooLarge
	case len(t.body) == 0 && d.Status == http.StatusOK && !r.IsHead() && t.format == jsonFormat:
		return httpcache.Empty
	case len(d.Body) == 0 && r.AsGet && d.Status/100 == 2: // the handler may serve only HEAD, so a GET must not get this
		return httpcache.Empty
	case d.Status/100 == 2 && t.reportsFailure():
		return httpcache.ErrorBody
	case t.hasNonce(r.Outer):
		return httpcache.OuterValue
	}
	d.Inputs = t.appendInputs(d.Inputs, d, r)
	if p.Compress && !t.opaque && entry.MayRecode(d.Header) {
		d.Content = t.body
	}
	return ""
}

// RepeatsAddress reports whether a response holds the caller's real address or Referer. It is for dry runs, which get no stand-ins.
func RepeatsAddress(d *entry.Draft, r *cachekey.Request, maxBody int) bool {
	t, _ := read(d, maxBody)
	return slices.ContainsFunc(r.Replaced(), t.contains)
}

// HasLateNonce reports whether a response holds a nonce of the header that has left with it.
func HasLateNonce(d *entry.Draft, sent http.Header, maxBody int) bool {
	if len(sent[policyHeaders[0]])+len(sent[policyHeaders[1]]) == 0 {
		return false
	}
	t, _ := read(d, maxBody)
	return t.hasNonce(sent)
}

// A text is a response as a client would read it.
type text struct {
	header http.Header
	body   []byte
	opaque bool // the body is in a coding that we cannot undo
	format format
	sieve  *sieve // of body. It may be nil.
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
	t.format = formatOf(t.header, t.body)
	return t, err
}
