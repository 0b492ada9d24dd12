package middleware

import (
	"net/http"
	"slices"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// deliver answers the leader's own client.
func (r *run) deliver(rec *flight.Recorder, res flight.Response, e *entry.Entry, cacheStatus string) {
	if res.Started {
		r.sendAsIs(rec)
		return
	}
	rec.Wait()
	if r.ending == failed || r.ending == refused {
		if found := r.find(); found.CanServeOnError() && found.Entry != e {
			if r.ending == refused {
				r.status = 0 // the handler gave none
			}
			r.answerFallback(found, r.status)
			return
		}
	}
	switch {
	case e != nil:
		for name, values := range res.Header {
			if httpcache.IsQuota(name) { // true for this client, though never stored
				httpcache.Merge(r.x.w.Header(), name, slices.Clone(values))
			}
		}
		r.answer(e, cacheStatus)
	case r.merged != nil: // the client did not ask for the handler's 304
		if r.SendHeader(r.prior.Entry.Status, r.merged) {
			_, _ = r.x.w.Write(r.prior.Entry.Body) // nothing can be done for a client that has gone
		}
	default:
		r.sendAsIs(rec)
	}
}

func (r *run) sendAsIs(rec *flight.Recorder) {
	if r.ending == failed {
		scopeOf(r.x.r.Context()).notes.withhold(httpcache.Broken) // a chain outside may see only a success
	}
	rec.Send()
}

// SendHeader implements [flight.Owner], for a response that is not served from an entry.
func (r *run) SendHeader(status int, inner http.Header) bool {
	h := r.x.w.Header()
	for name, values := range inner {
		httpcache.Merge(h, name, slices.Clone(values))
	}
	if !r.x.visit.refused(status) {
		r.label(h, inner)
	}
	unchanged := r.traits&hasCondition != 0 && !httpcache.IsStream(status, inner) &&
		httpcache.NotModified(r.x.r.Header, status, inner.Get("Etag"), inner["Last-Modified"])
	if unchanged {
		httpcache.StripForNotModified(h)
		r.x.visit.sentNotModified()
		status = http.StatusNotModified
	}
	r.x.w.WriteHeader(status)
	return !unchanged
}

// label adds what an entry would have added. The handler may not have tagged
// its response yet, so it counts as tagged.
func (r *run) label(h, inner http.Header) {
	control, vary := r.cache.downstream(inner, r.verdict, true)
	if control != "" {
		if values := []string{control}; entry.FitsOuter(h, "Cache-Control", values, false) {
			h["Cache-Control"] = values
		}
	}
	if vary != "" {
		httpcache.Merge(h, "Vary", []string{vary})
	}
	cacheStatus := r.forward
	if why := r.withheld.Load(); why != nil {
		cacheStatus += "; detail=" + string(*why)
	} else if r.cache.storable(r.verdict) && len(h["Age"]) == 0 {
		h.Set("Age", "0")
	}
	h.Add("Cache-Status", cacheStatus)
}
