package entry

import (
	"net/http"
	"slices"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// askAgain is the Cache-Control of a public response by default, since an invalidation cannot
// reach a browser or a CDN. Fastly stores a response that says only no-cache.
const askAgain = "no-cache, max-age=0"

// downstream returns the Cache-Control to add to a handler's header h, and the whole Vary. Either may be empty.
func (p *Policy) downstream(h http.Header, v httpcache.Verdict, to *cachekey.Request, tagged bool) (control, vary string) {
	// Expires is left to stand alone only on an untagged public response.
	silent := len(h["Cache-Control"]) == 0 && (len(h["Expires"]) == 0 || tagged || to.Private)
	if silent && v.Unshareable == "" && p.storable(v) {
		control = p.defaultControl(to)
	}
	if p.OmitVary || !othersMayReuse(h, to.Outer, control) {
		return control, httpcache.JoinVary(v.Vary)
	}
	credentials := to.Keys.Audience == cachekey.PerUserOrPublic || control != "" && !to.Private
	return control, httpcache.JoinVary(to.AppendVary(slices.Clone(v.Vary), credentials))
}

func (p *Policy) defaultControl(to *cachekey.Request) string {
	switch {
	case p.CacheControl != "" && (!to.Private || to.Keys.Audience != cachekey.PerUserOrPublic):
		return p.CacheControl
	case to.Private:
		return httpcache.PrivateControl
	}
	return askAgain
}

// othersMayReuse reports whether a browser or a CDN may use a response again without
// asking. own is the handler's header, outer is outer middleware's, and control is ours.
func othersMayReuse(own, outer http.Header, control string) bool {
	for _, name := range [...]string{"Cdn-Cache-Control", "Surrogate-Control"} {
		if len(own[name])+len(outer[name]) > 0 {
			return true
		}
	}
	lines := own["Cache-Control"]
	if len(lines) == 0 {
		lines = outer["Cache-Control"]
	}
	if len(lines) == 0 && control == askAgain {
		return false
	}
	if len(lines) == 0 {
		lines = []string{control}
	}
	c := httpcache.ParseControl(lines)
	return !c.NoCache && !c.NoStore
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
