package cachekey

import (
	"maps"
	"net/http"
	"strings"
)

// Shared returns a copy of r as a shared run may see it. Whatever could choose the
// response and is neither in the key nor a credential that the key stands for is gone.
func (c *Classifier) Shared(r *http.Request, class Class) *http.Request {
	shared := *r
	shared.URL = new(*r.URL)
	shared.Header = c.sharedHeader(r.Header, class)
	if len(c.IgnoreQuery) > 0 {
		shared.URL.RawQuery = string(c.ignoredQuery.appendWithout(nil, r.URL.RawQuery))
		shared.Form = nil // outer middleware may have parsed the query
		if path, query, _ := strings.Cut(r.RequestURI, "?"); query != "" {
			shared.RequestURI = path
			if kept := c.ignoredQuery.appendWithout(nil, query); len(kept) > 0 {
				shared.RequestURI += "?" + string(kept)
			}
		}
	}
	if c.Audience == Everyone {
		shared.URL.User = nil
		if r.TLS != nil {
			shared.TLS = new(*r.TLS)
			shared.TLS.PeerCertificates, shared.TLS.VerifiedChains = nil, nil
		}
	}
	return &shared
}

func (c *Classifier) sharedHeader(h http.Header, class Class) http.Header {
	if h == nil {
		return http.Header{}
	}
	shared := maps.Clone(h) // which is far quicker than filling a map
	for name, values := range h {
		switch k := c.kinds.of(name).kind; {
		case k&pinned != 0:
		// A 304 that was meant for one client would be all that the followers have.
		case k&(hidden|condition|upgrade) != 0,
			// With "Connection: Upgrade", chi's Recoverer would not even write its 500.
			name == "Connection",
			k == control && !c.VaryDecides && !class.Reload,
			k&(credential|cookie) != 0 && c.Audience == Everyone,
			k == cookie && !c.hasIdentifyingCookie(values),
			k == acceptEncoding && c.Compress && !class.Gzip:
			delete(shared, name)
		case k == cookie:
			shared[name] = c.identifyingCookies(values)
		case k == acceptEncoding && c.Compress:
			shared[name] = []string{"gzip"} // the one coding that we can undo
		}
	}
	return shared
}

func (c *Classifier) identifyingCookies(lines []string) []string {
	var kept []string
	for pair := range cookies(lines) {
		if c.Identifies(nameOf(pair)) {
			kept = append(kept, pair)
		}
	}
	return []string{strings.Join(kept, "; ")}
}
