package advice

import (
	"hash/maphash"
	"net/http"
	"regexp"
	"slices"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/route"
)

// Bypassed notes a request that goes past the cache. Where a cookie is to blame, it may
// return a Witness, which must take the place of client.
func (a *Advisor) Bypassed(route *route.Route, r *cachekey.Request, client http.ResponseWriter) (w *Witness) {
	reason := r.Bypass
	if reason != cachekey.BypassCredentials && reason != cachekey.BypassNoUser {
		return nil
	}
	a.sample(route, func(n *notes, one tally) {
		if reason == cachekey.BypassNoUser {
			n.addLocked(cause{kind: reason}, one)
			return
		}
		headers, cookies := r.Credentials()
		for _, name := range headers {
			n.addLocked(cause{reason, name}, one)
		}
		if len(headers) > 0 { // so ignoring a cookie would not help
			return
		}
		w = &Witness{Writer: intercept.Writer{Client: client}, notes: n}
		w.body.SetSeed(seed)
		w.sketch.target = maphash.Comparable(seed, [...]string{r.Method, r.Host, r.URL.Path, r.URL.RawQuery, r.Header.Get("Accept-Encoding")})
		for _, c := range cookies[:min(len(cookies), maxCauses)] {
			one.risky = isSession(r.Keys, c.Name)
			n.addLocked(cause{cookie, c.Name}, one)
			w.names = append(w.names, c.Name)
			w.sketch.parts = append(w.sketch.parts, part{maphash.String(seed, c.Name), maphash.String(seed, c.Value)})
		}
	})
	return w
}

var sessionLike = regexp.MustCompile(`(?i)sess|sid|uid|auth|token|jwt|log(ged_?)?in|user|acc(oun)?t|remember|nonce|[cx]srf|antiforgery|^__host-|^__secure-`)

// isSession reports whether a cookie's name says that ignoring it could give one caller another's response.
func isSession(keys *cachekey.Classifier, name string) bool {
	return len(keys.SessionCookies) > 0 && keys.Identifies(name) || len(name) > maxName || sessionLike.MatchString(name)
}

// A Witness hashes one response to a request with cookies, to find the cookies that choose responses.
type Witness struct {
	intercept.Writer
	notes  *notes
	names  []string // of the sketch's parts
	sketch sketch
	body   maphash.Hash
}

func (w *Witness) Write(p []byte) (int, error) {
	_, _ = w.body.Write(p) // a Hash takes everything
	return w.Writer.Write(p)
}

// End compares the response with the recent one to the same URL whose cookies were most alike.
func (w *Witness) End() {
	if w.Status/100 != 2 || w.Status == http.StatusPartialContent {
		return
	}
	n, s := w.notes, w.sketch
	s.response = w.body.Sum64() + uint64(w.Status)
	n.mu.Lock()
	defer n.mu.Unlock()
	if nearest := n.bypasses.nearest(s); nearest != nil && nearest.response != s.response {
		for i, name := range w.names {
			if !slices.Contains(nearest.parts, s.parts[i]) {
				n.addLocked(cause{cookie, name}, tally{risky: true})
			}
		}
	}
	n.bypasses.add(s)
}
