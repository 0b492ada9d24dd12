package entry

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep/etag"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/ctxvalue"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// revalidationPeriod is how long an unusable entry is kept for the sake of its validator.
const revalidationPeriod = 5 * time.Minute

// A Policy is what a route's settings say about its responses.
type Policy struct {
	httpcache.Defaults
	// Stores is false where responses only go to followers.
	Stores           bool
	Compress         bool
	Jitter           float64
	MaxBody, MaxTags int
	// CacheControl, unless empty, replaces the one that we would add.
	CacheControl string
	// OmitVary leaves Vary as the handler and compression make it.
	OmitVary bool
	// Grace is how long a response stays fresh after a write to it has failed.
	Grace time.Duration
	// Settling is [invalidation.Log.Settling] with the node's window.
	Settling func(began time.Time, tags []invalidation.Tag) invalidation.Cutoff

	lists fieldLists
}

// A Draft is a handler's whole response, on its way to becoming an entry.
type Draft struct {
	Status  int
	Header  http.Header
	Body    []byte
	Verdict httpcache.Verdict
	Tags    []invalidation.Tag
	// Began is when its run began.
	Began time.Time
	// Inputs names what the response varies by beyond its Vary header, as [cachekey.Request.Lines] knows them.
	Inputs []string
	// Reads is what its run has read from the context.
	Reads ctxvalue.Reads
	// Content, unless nil, is Body without any coding. The entry then has a coding of our choice.
	Content []byte
	// SameAs, if set, is an entry with the same content, which then need not be compressed again.
	SameAs *Entry
}

// Wants reports whether a response is of use to followers, to a later
// revalidation, or in place of a later error.
func (p *Policy) Wants(v httpcache.Verdict, h http.Header) bool {
	return v.Unshareable == "" || v.Unshareable == httpcache.NoCache && p.Stores && (hasValidator(h) || v.Usable() > v.Age)
}

// Allows reports whether an entry from another node is no larger, and lasts no longer, than this policy would have let it.
func (p *Policy) Allows(e *Entry) bool {
	v := httpcache.Judge(e.Status, e.Header(), p.Defaults, e.GeneratedAt, e.GeneratedAt)
	return e.ContentSize() <= p.MaxBody && (v.Declared || e.Fresh <= v.Fresh) &&
		e.WhileRevalidate <= v.WhileRevalidate && e.IfError <= max(v.IfError, v.WhileRevalidate)
}

func hasValidator(h http.Header) bool { return len(h["Etag"]) > 0 || len(h["Last-Modified"]) > 0 }

// Build gives the response to a request its lifetime, its coding and the headers that we add.
func (p *Policy) Build(d Draft, to *cachekey.Request) Response {
	v := &d.Verdict
	var packed []byte
	if d.Content != nil {
		d.Header, d.Body = d.Header.Clone(), d.Content
		delete(d.Header, "Content-Encoding")
		delete(d.Header, "Content-Length")
		v.Vary = slices.DeleteFunc(slices.Clone(v.Vary), func(name string) bool { return name == "Accept-Encoding" })
		if d.SameAs != nil && d.SameAs.packed {
			packed = d.SameAs.Body
		} else if len(d.Body) >= minCompressed {
			packed = pack(d.Body)
		}
	}
	res := Response{Status: d.Status, Body: d.Body, GeneratedAt: time.Now().Add(-v.Age), Tags: d.Tags, Grace: p.Grace}
	if packed != nil {
		res.Body = packed
	} else if cap(res.Body) > len(res.Body)+len(res.Body)/4 {
		res.Body = bytes.Clone(res.Body)
	}
	for _, name := range slices.Concat(v.Vary, d.Inputs) {
		res.Vary = append(res.Vary, strings.Clone(name))
	}
	res.Variant = string(to.AppendVariant(nil, res.Vary))
	if p.storable(*v) {
		res.Lifetime = v.Lifetime
		if !v.Declared {
			res.Fresh -= time.Duration(rand.Float64() * p.Jitter * float64(res.Fresh))
		}
		res.EvictAfter = res.Usable()
		if hasValidator(d.Header) {
			res.EvictAfter = max(res.EvictAfter, v.Age) + revalidationPeriod
		}
	}
	p.setFields(&res, &d, to, packed != nil)
	return res.CutOff(p.Settling(d.Began, d.Tags))
}

// usualLines spares most entries an allocation for each header that we add.
var usualLines = map[string][]string{
	askAgain: {askAgain}, httpcache.PrivateControl: {httpcache.PrivateControl}, "gzip": {"gzip"}, "Accept-Encoding": {"Accept-Encoding"},
}

func (p *Policy) setFields(res *Response, d *Draft, to *cachekey.Request, packed bool) {
	h, stored := d.Header, res.EvictAfter > 0
	fields := make([]Field, 0, 16)
	for name, lines := range h {
		if name != "Vary" && (name != "Age" || !stored) && httpcache.Storable(name, h) && !ForOneClient(name) {
			fields = append(fields, Field{name, lines})
		}
	}
	slices.SortFunc(fields, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	res.Own = len(fields)
	add := func(name, value string) {
		lines, usual := usualLines[value]
		if !usual {
			lines = []string{value}
		}
		fields = append(fields, Field{name, lines})
	}

	lacks := func(name string) bool { _, ok := h[name]; return !ok }
	if len(d.Body) > 0 && lacks("Content-Type") && lacks("Content-Encoding") {
		add("Content-Type", http.DetectContentType(d.Body)) // once, and not on every hit
	}
	if packed {
		add("Content-Encoding", "gzip")
		d.Verdict.Vary = append(d.Verdict.Vary, "Accept-Encoding")
	}
	if stored && res.Status == http.StatusOK && len(h["Etag"]) == 0 && !to.IsHead() {
		res.ETag = etag.Make(d.Body)
	}
	if stored && !lacks("Expires") && lacks("Date") { // clients count Expires from Date
		add("Date", res.GeneratedAt.UTC().Format(http.TimeFormat))
	}
	control, vary := p.downstream(h, d.Verdict, to, slices.ContainsFunc(d.Tags, invalidation.Tag.IsNamed))
	if control != "" {
		add("Cache-Control", control)
	}
	if vary != "" {
		add("Vary", vary)
	}
	res.Fields, res.sharesFields = p.lists.intern(fields)
}

// ForOneClient reports whether a response header is true only for the run's own client, as a quota or a request ID is.
func ForOneClient(name string) bool { return httpcache.IsQuota(name) || cachekey.IsID(name) }

// storable reports whether a response that is shared or wanted is also to be kept.
func (p *Policy) storable(v httpcache.Verdict) bool {
	return p.Stores && (v.Declared || v.Fresh > v.Age)
}

// WhyUnstored returns why a response's status and header keep it from giving any hits, or "".
func (p *Policy) WhyUnstored(status int, v httpcache.Verdict) httpcache.Reason {
	switch {
	case v.Unshareable != "" || p.storable(v):
		return v.Unshareable
	case !p.Stores:
		return httpcache.Uncached
	case v.Fresh > 0:
		return httpcache.TooOld
	case httpcache.TakesTTL(status):
		return httpcache.NoTTL
	}
	return httpcache.Status
}
