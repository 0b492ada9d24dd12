package entry

import (
	"net/http"
	"strconv"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// downstream returns the Cache-Control to add and the whole Vary, either of which may
// be empty, so that browsers and caches further on tell apart what we tell apart.
func (p *Policy) downstream(h http.Header, v httpcache.Verdict, to *cachekey.Request, tagged bool) (control, vary string) {
	// A public response with Expires has told those caches enough already.
	silent := len(h["Cache-Control"]) == 0 && (len(h["Expires"]) == 0 || tagged || to.Private)
	if silent && v.Unshareable == "" && p.storable(v) {
		control = p.defaultControl(v.Lifetime, to, tagged)
	}
	names := append(make([]string, 0, 16), v.Vary...)
	if !p.OmitVary {
		names = to.AppendVary(names, to.Keys.Audience == cachekey.PerUserOrPublic || control != "" && !to.Private)
	}
	return control, httpcache.JoinVary(names)
}

func (p *Policy) defaultControl(l httpcache.Lifetime, to *cachekey.Request, tagged bool) string {
	switch {
	case p.CacheControl != "" && (!to.Private || to.Keys.Audience != cachekey.PerUserOrPublic):
		return p.CacheControl
	case to.Private:
		return httpcache.PrivateControl
	case tagged: // an invalidation cannot reach a browser, and Fastly stores what says only no-cache
		return "no-cache, max-age=0"
	}
	text := make([]byte, 0, 96)
	directive := func(name string, d time.Duration) {
		text = strconv.AppendInt(append(text, name...), int64(d/time.Second), 10)
	}
	directive("public, max-age=", l.Fresh)
	if l.WhileRevalidate >= time.Second {
		directive(", stale-while-revalidate=", l.WhileRevalidate)
	}
	if l.IfError >= time.Second {
		directive(", stale-if-error=", l.IfError)
	}
	return string(text)
}

// Label adds to h what an entry would have added, for a response that leaves as the
// handler wrote it. The handler may not have tagged it yet, so it counts as tagged.
func (p *Policy) Label(h, own http.Header, v httpcache.Verdict, to *cachekey.Request) {
	control, vary := p.downstream(own, v, to, true)
	if values := []string{control}; control != "" && fitsOuter(h, "Cache-Control", values) {
		h["Cache-Control"] = values
	}
	if vary != "" {
		httpcache.Merge(h, "Vary", []string{vary})
	}
	if v.Unshareable == "" && p.storable(v) && len(h["Age"]) == 0 {
		h.Set("Age", "0")
	}
}
