package advice

import (
	"hash/maphash"
	"net/http"
	"regexp"
	"slices"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/route"
)

// Bypassed notes a request that goes past the cache. Where a cookie is to blame, it may
// return a Witness, which must be given the response.
func (a *Advisor) Bypassed(route *route.Route, reason string, keys *cachekey.Classifier, r *http.Request) (w *Witness) {
	if reason != cachekey.BypassCredentials && reason != cachekey.BypassNoUser {
		return nil
	}
	a.sample(route, func(n *notes, one tally) {
		if reason == cachekey.BypassNoUser {
			n.addLocked(cause{kind: reason}, one)
			return
		}
		headers, cookies := keys.Credentials(r.Header)
		for _, name := range headers {
			n.addLocked(cause{reason, name}, one)
		}
		if len(headers) > 0 { // so ignoring a cookie would not help
			return
		}
		w = &Witness{notes: n}
		w.body.SetSeed(seed)
		w.sketch.target = maphash.Comparable(seed, [...]string{r.Method, r.Host, r.URL.Path, r.URL.RawQuery, r.Header.Get("Accept-Encoding")})
		for _, c := range cookies[:min(len(cookies), maxCauses)] {
			one.risky = isSession(keys, c.Name)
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
	notes  *notes
	names  []string // of the sketch's parts
	sketch sketch
	body   maphash.Hash
}

// Add adds to the body.
func (w *Witness) Add(body []byte) { _, _ = w.body.Write(body) } // a Hash takes everything

// End compares the response with the recent one to the same URL whose cookies were most alike.
func (w *Witness) End(status int) {
	n, s := w.notes, w.sketch
	s.response = w.body.Sum64() + uint64(status)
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
