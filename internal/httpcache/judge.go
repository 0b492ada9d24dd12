package httpcache

import (
	"net/http"
	"time"

	"github.com/dunglas/httpsfv"
)

// Defaults are a route's lifetimes, for responses that declare none.
type Defaults struct {
	TTL, NotFoundTTL, StaleWhileRevalidate, StaleIfError time.Duration
	// HeedCDN lets CDN-Cache-Control take the place of Cache-Control and Expires.
	HeedCDN bool
}

// maxErrorLife bounds the life of a 5xx. After a panic or a time-out, its
// Cache-Control is often the one that the handler had set for a success.
const maxErrorLife = 5 * time.Second

// A Lifetime says until what age a response is good for what.
type Lifetime struct {
	// Fresh is the age at which it goes stale.
	Fresh time.Duration
	// WhileRevalidate and IfError are the stale windows, counted from Fresh.
	WhileRevalidate, IfError time.Duration
}

// Usable returns the age up to which the response can be served without asking the handler.
func (l Lifetime) Usable() time.Duration { return l.Fresh + max(l.WhileRevalidate, l.IfError) }

// A Verdict is everything that a response's status and header say about caching it.
type Verdict struct {
	Lifetime
	// Unshareable is empty if other clients may have the response. With
	// [NoCache] it can still be stored, to be revalidated.
	Unshareable Reason
	// Declared reports that the lifetime is the handler's and not the route's.
	Declared bool
	// Age is how old the response was on arrival.
	Age time.Duration
	// Vary holds the canonical names of the request headers that select it, sorted.
	Vary []string
	// Groups are its Cache-Groups.
	Groups []string
}

// Judge applies the caching rules to a response that was asked for and
// received at the given times. The names in h must be canonical.
func Judge(status int, h http.Header, d Defaults, asked, received time.Time) Verdict {
	c, targeted := control(h, d.HeedCDN)
	v := Verdict{Unshareable: unshareable(status, h, c)}
	if v.Unshareable != "" {
		return v
	}
	var ok bool
	if v.Vary, ok = varyNames(h); !ok {
		return Verdict{Unshareable: VaryAll}
	}
	// A response whose groups cannot be read could not be invalidated by them.
	if v.Groups, ok = Groups(h["Cache-Groups"]); !ok {
		return Verdict{Unshareable: Malformed}
	}

	if age, ok := parseAge(h["Age"]); ok {
		v.Age = age + received.Sub(asked)
	}
	date, dated := ParseDate(h["Date"])
	if !dated {
		date = received
	}
	expires := h["Expires"]
	if targeted {
		expires = nil
	}
	v.Fresh, v.Declared = declaredLifetime(expires, c, date)
	if v.Declared {
		// Date has whole seconds only, so a fraction of one proves no age.
		v.Age = max(v.Age, min(received.Sub(date), maxSeconds*time.Second).Truncate(time.Second))
	} else {
		v.Fresh = d.lifetime(status)
	}
	v.setWindows(status, c, d)
	if status >= http.StatusInternalServerError {
		v.Lifetime = Lifetime{Fresh: min(v.Fresh, v.Age+maxErrorLife)}
	}

	// A response that is stale on arrival is treated like one that says no-cache.
	if c.NoCache || !targeted && len(h["Cache-Control"]) == 0 && Lists(h["Pragma"], "no-cache") {
		v.Lifetime, v.Declared, v.Unshareable = Lifetime{}, true, NoCache
	} else if v.Declared && v.Age >= v.Fresh+v.WhileRevalidate {
		v.Unshareable = NoCache
	}
	return v
}

func declaredLifetime(expiresLines []string, c Control, date time.Time) (time.Duration, bool) {
	switch {
	case c.SharedMaxAge != unset:
		return c.SharedMaxAge, true
	case c.MaxAge != unset:
		return c.MaxAge, true
	case len(expiresLines) == 0:
		return 0, false
	}
	expires, ok := ParseDate(expiresLines)
	if !ok {
		return 0, true
	}
	return min(max(expires.Sub(date), 0), maxSeconds*time.Second), true
}

// TakesTTL reports whether a route's TTL applies to responses with this status.
func TakesTTL(status int) bool { return Defaults{TTL: time.Second}.lifetime(status) > 0 }

func (d Defaults) lifetime(status int) time.Duration {
	switch status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
		http.StatusMovedPermanently, http.StatusPermanentRedirect:
		return d.TTL
	case http.StatusNotFound, http.StatusGone:
		return d.NotFoundTTL
	}
	return 0
}

func (v *Verdict) setWindows(status int, c Control, d Defaults) {
	if c.MustRevalidate || v.Fresh == 0 && !v.Declared {
		return // RFC 9111, section 4.2.4; or nothing is stored
	}
	// The route's windows prolong neither errors nor what was never fresh. s-maxage
	// forbids them too (section 5.2.2.10), but not those that the handler states beside it.
	if status < http.StatusBadRequest && v.Fresh > v.Age && c.SharedMaxAge == unset {
		v.WhileRevalidate, v.IfError = d.StaleWhileRevalidate, d.StaleIfError
	}
	if c.StaleWhileRevalidate != unset {
		v.WhileRevalidate = c.StaleWhileRevalidate
	}
	if c.StaleIfError != unset {
		v.IfError = c.StaleIfError
	}
}

// parseAge reads the first member, and ignores an invalid one (RFC 9111, section 5.1).
func parseAge(lines []string) (time.Duration, bool) {
	for member := range members(lines) {
		return parseSeconds(member)
	}
	return 0, false
}

// Groups reads a Cache-Groups or Cache-Group-Invalidation header (RFC 9875).
// Bare tokens are taken for the strings that they were meant to be.
func Groups(lines []string) (groups []string, ok bool) {
	if len(lines) == 0 {
		return nil, true
	}
	list, err := httpsfv.UnmarshalList(lines)
	if err != nil {
		return nil, false
	}
	for _, member := range list {
		item, _ := member.(httpsfv.Item)
		switch name := item.Value.(type) {
		case string:
			groups = append(groups, name)
		case httpsfv.Token:
			groups = append(groups, string(name))
		default:
			return nil, false
		}
	}
	return groups, true
}
