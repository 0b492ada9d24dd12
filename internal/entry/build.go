package entry

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/doorstep/doorstep/etag"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

const (
	// revalidationPeriod is how long an unusable entry is kept for the sake of its validator.
	revalidationPeriod = 5 * time.Minute
	// autoLength is the largest body for which net/http adds Content-Length itself.
	autoLength = 2048
)

// A Policy is what a route's settings say about its responses.
type Policy struct {
	httpcache.Defaults
	// Stores is false where responses only go to followers.
	Stores       bool
	Private      bool
	Jitter       float64
	CacheControl string
	KeyHeaders   []string
}

// A Draft is a handler's whole response, on its way to becoming an entry.
type Draft struct {
	Status  int
	Header  http.Header
	Body    []byte
	Verdict httpcache.Verdict
	Tags    []invalidation.Tag
}

// Wants reports whether a response is of use to followers, to a later
// revalidation, or in place of a later error.
func (p *Policy) Wants(v httpcache.Verdict, h http.Header) bool {
	return v.Unshareable == "" || v.Unshareable == httpcache.NoCache && p.Stores && (hasValidator(h) || v.Usable() > v.Age)
}

func hasValidator(h http.Header) bool { return len(h["Etag"]) > 0 || len(h["Last-Modified"]) > 0 }

// Build gives the response to a request its lifetime and the headers that we add.
func (p *Policy) Build(d Draft, request http.Header) Response {
	v := d.Verdict
	res := Response{Status: d.Status, Body: d.Body, GeneratedAt: time.Now().Add(-v.Age), Vary: v.Vary, Tags: d.Tags}
	if cap(res.Body) > len(res.Body)+len(res.Body)/4 {
		res.Body = bytes.Clone(res.Body)
	}
	res.Variant = string(httpcache.AppendVariant(nil, v.Vary, request))
	if p.storable(v) {
		res.Lifetime = v.Lifetime
		if !v.Declared {
			res.Fresh -= time.Duration(rand.Float64() * p.Jitter * float64(res.Fresh))
		}
		res.EvictAfter = res.Usable()
		if hasValidator(d.Header) {
			res.EvictAfter = max(res.EvictAfter, v.Age) + revalidationPeriod
		}
	}
	p.setFields(&res, d, slices.ContainsFunc(d.Tags, invalidation.Tag.IsNamed))
	return res
}

func (p *Policy) setFields(res *Response, d Draft, tagged bool) {
	h, stored := d.Header, res.EvictAfter > 0
	res.Fields = make([]Field, 0, len(h)+4)
	for name, values := range h {
		if name != "Vary" && (name != "Age" || !stored) && httpcache.Storable(name, h) {
			res.Fields = append(res.Fields, Field{Name: name, Values: values})
		}
	}
	res.Own = len(res.Fields)

	added := make([]string, 0, 4)
	add := func(name, value string) {
		added = append(added, value)
		res.Fields = append(res.Fields, Field{Name: name, Values: added[len(added)-1 : len(added) : len(added)]})
	}
	lacks := func(name string) bool { _, ok := h[name]; return !ok }

	if len(res.Body) > 0 && lacks("Content-Type") && lacks("Content-Encoding") {
		add("Content-Type", http.DetectContentType(res.Body)) // once, and not on every hit
	}
	if len(res.Body) > autoLength && lacks("Content-Length") {
		add("Content-Length", strconv.Itoa(len(res.Body)))
	}
	if stored && res.Status == http.StatusOK && len(h["Etag"]) == 0 {
		add("Etag", etag.Make(res.Body))
	}
	if stored && !lacks("Expires") && lacks("Date") { // which Expires is counted from
		add("Date", res.GeneratedAt.UTC().Format(http.TimeFormat))
	}
	control, vary := p.downstream(h, d.Verdict, tagged)
	if control != "" {
		add("Cache-Control", control)
	}
	if vary != "" {
		add("Vary", vary)
	}
}

// storable reports whether a response that is shared or wanted is also to be kept.
func (p *Policy) storable(v httpcache.Verdict) bool {
	return p.Stores && (v.Declared || v.Fresh > v.Age)
}

// downstream returns the Cache-Control to add and the whole Vary, either of
// which may be empty, so that caches further on tell apart what we tell apart.
func (p *Policy) downstream(h http.Header, v httpcache.Verdict, tagged bool) (control, vary string) {
	names := slices.Concat(v.Vary, p.KeyHeaders)
	// A public response with Expires has told those caches enough already.
	silent := len(h["Cache-Control"]) == 0 && (len(h["Expires"]) == 0 || tagged || p.Private)
	if silent && v.Unshareable == "" && p.storable(v) {
		control = p.defaultControl(v.Lifetime, tagged)
		if !p.Private && len(names) == 0 {
			return control, "Authorization, Cookie"
		} else if !p.Private {
			names = append(names, "Authorization", "Cookie")
		}
	}
	return control, httpcache.MergeVary(names, nil)
}

func (p *Policy) defaultControl(l httpcache.Lifetime, tagged bool) string {
	switch {
	case p.Private:
		return cmp.Or(p.CacheControl, privateControl)
	case p.CacheControl != "":
		return p.CacheControl
	case tagged:
		return "no-cache" // an invalidation cannot reach a browser
	}
	var b strings.Builder
	b.Grow(80)
	directive := func(name string, d time.Duration) {
		b.WriteString(name)
		b.WriteString(strconv.FormatInt(int64(d/time.Second), 10))
	}
	directive("public, max-age=", l.Fresh)
	if l.WhileRevalidate >= time.Second {
		directive(", stale-while-revalidate=", l.WhileRevalidate)
	}
	if l.IfError >= time.Second {
		directive(", stale-if-error=", l.IfError)
	}
	return b.String()
}

// Label adds to h what an entry would have added, for a response that leaves as the
// handler wrote it. The handler may not have tagged it yet, so it counts as tagged.
func (p *Policy) Label(h, own http.Header, v httpcache.Verdict) {
	control, vary := p.downstream(own, v, true)
	if values := []string{control}; control != "" && fitsOuter(h, "Cache-Control", values, false) {
		h["Cache-Control"] = values
	}
	if vary != "" {
		httpcache.Merge(h, "Vary", []string{vary})
	}
	if v.Unshareable == "" && p.storable(v) && len(h["Age"]) == 0 {
		h.Set("Age", "0")
	}
}
