package middleware

import (
	"net/http"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
)

// bypass hands on, as it came, a request that has no key or whose route is suspended. It reports whether it did.
func (x exchange) bypass(in *classified) bool {
	if in.req.Bypass == "" {
		if !x.state.Route().Suspended.Load() {
			return false
		}
		in.req.Bypass = counters.Suspended
		in.outerRun.ForbidSharing(httpcache.Suspended)
	}
	var sampled func()
	x.w, sampled = x.sampleBypass(&in.req)
	defer sampled()
	reason, private := in.req.Bypass, in.req.Private
	x.state.SetOutcome(counters.Bypass, reason)
	label := func(w *intercept.Writer) {
		if x.state.Refused(w.Status) || w.Status == http.StatusSwitchingProtocols {
			return
		}
		h := w.Header()
		h["Cache-Status"] = append(h["Cache-Status"], bypassStatus(reason))
		if private && !httpcache.SaysPublic(h) { // a cache further on may not recognise the caller's credentials
			httpcache.MakePrivate(h)
		}
	}
	if !httpcache.IsSafe(x.r.Method) && !x.state.Notes().ReadOnly {
		x.noteWriter(in.req.Keys.User)
		x.write(writeHold, label)
		return true
	}
	w := &intercept.Writer{Client: x.w, BeforeSend: label}
	x.call(w, x.r)
	w.Finish()
	return true
}

func bypassStatus(reason string) string {
	if reason == cachekey.BypassMethod {
		return httpcache.CacheStatus{Forward: "method"}.String()
	}
	return httpcache.CacheStatus{Forward: "bypass", Detail: reason}.String()
}
