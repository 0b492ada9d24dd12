package middleware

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
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

const (
	// revalidationPeriod is how long an unusable entry is kept for the sake of its validator.
	revalidationPeriod = 5 * time.Minute
	// autoLength is the largest body for which net/http adds Content-Length itself.
	autoLength = 2048
)

// A draft is a handler's whole response, on its way to becoming an entry.
type draft struct {
	status  int
	header  http.Header
	body    []byte
	verdict httpcache.Verdict
}

func (c *cache) judge(status int, h http.Header, asked time.Time) httpcache.Verdict {
	p := &c.policy
	return httpcache.Judge(status, h, httpcache.Defaults{
		TTL: p.TTL, NotFoundTTL: p.NotFoundTTL, StaleWhileRevalidate: p.StaleWhileRevalidate, StaleIfError: p.StaleIfError,
	}, asked, time.Now())
}

// wants reports whether a response is of use to followers, to a later
// revalidation, or in place of a later error.
func (c *cache) wants(v httpcache.Verdict, h http.Header) bool {
	return v.Unshareable == "" || v.Unshareable == httpcache.NoCache && c.stores && (hasValidator(h) || v.Usable() > v.Age)
}

func hasValidator(h http.Header) bool { return len(h["Etag"]) > 0 || len(h["Last-Modified"]) > 0 }

// compose gives a response to r its lifetime, tags and headers, or says why it cannot be shared.
func (c *cache) compose(d draft, r *http.Request, n *notes) (entry.Response, httpcache.Reason) {
	v := d.verdict
	n.tag(appendNamed(nil, v.Groups))
	tags, withheld := n.read(), n.reason()
	named := 0
	for _, tag := range tags {
		if tag.IsNamed() {
			named++
		}
	}
	switch {
	case withheld != "":
		return entry.Response{}, withheld
	case named > c.node.config.MaxTags:
		return entry.Response{}, httpcache.TooManyTags
	}
	tags = append(tags, invalidation.URL(r.URL.Path, r.URL.RawQuery))
	if received := receivedURL(r); received != nil {
		tags = append(tags, invalidation.URL(received.Path, received.RawQuery))
	}

	res := entry.Response{Status: d.status, Body: d.body, GeneratedAt: time.Now().Add(-v.Age), Vary: v.Vary, Tags: tags}
	if cap(res.Body) > len(res.Body)+len(res.Body)/4 {
		res.Body = bytes.Clone(res.Body)
	}
	res.Variant = string(httpcache.AppendVariant(nil, v.Vary, r.Header))
	if c.storable(v) {
		res.Lifetime = v.Lifetime
		if !v.Declared {
			res.Fresh -= time.Duration(rand.Float64() * c.policy.Jitter * float64(res.Fresh))
		}
		res.EvictAfter = res.Usable()
		if hasValidator(d.header) {
			res.EvictAfter = max(res.EvictAfter, v.Age) + revalidationPeriod
		}
	}
	c.setFields(&res, d, named > 0)
	return res, ""
}

func (c *cache) setFields(res *entry.Response, d draft, tagged bool) {
	h, stored := d.header, res.EvictAfter > 0
	res.Fields = make([]entry.Field, 0, len(h)+4)
	for name, values := range h {
		if name != "Vary" && (name != "Age" || !stored) && httpcache.Storable(name, h) {
			res.Fields = append(res.Fields, entry.Field{Name: name, Values: values})
		}
	}
	res.Own = len(res.Fields)

	added := make([]string, 0, 4)
	add := func(name, value string) {
		added = append(added, value)
		res.Fields = append(res.Fields, entry.Field{Name: name, Values: added[len(added)-1 : len(added) : len(added)]})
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
	control, vary := c.downstream(h, d.verdict, tagged)
	if control != "" {
		add("Cache-Control", control)
	}
	if vary != "" {
		add("Vary", vary)
	}
}

// storable reports whether a response that is shared or wanted is also to be kept.
func (c *cache) storable(v httpcache.Verdict) bool {
	return c.stores && (v.Declared || v.Fresh > v.Age)
}

// downstream returns the Cache-Control to add and the whole Vary, either of
// which may be empty, so that caches further on tell apart what we tell apart.
func (c *cache) downstream(h http.Header, v httpcache.Verdict, tagged bool) (control, vary string) {
	names := slices.Concat(v.Vary, c.policy.KeyHeaders)
	// A public response with Expires has told those caches enough already.
	silent := len(h["Cache-Control"]) == 0 && (len(h["Expires"]) == 0 || tagged || !c.audience.public)
	if silent && v.Unshareable == "" && c.storable(v) {
		control = c.defaultControl(v.Lifetime, tagged)
		if c.audience.public && len(names) == 0 {
			return control, "Authorization, Cookie"
		} else if c.audience.public {
			names = append(names, "Authorization", "Cookie")
		}
	}
	return control, httpcache.MergeVary(names, nil)
}

func (c *cache) defaultControl(l httpcache.Lifetime, tagged bool) string {
	switch {
	case !c.audience.public:
		return cmp.Or(c.policy.CacheControl, entry.PrivateControl)
	case c.policy.CacheControl != "":
		return c.policy.CacheControl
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
