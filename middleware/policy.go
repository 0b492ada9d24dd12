package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// An Audience says who may be given the same response: [Public], [Everyone] or [PerUser].
type Audience struct {
	kind cachekey.Audience
	user *func(*http.Request) string // a pointer, so that Audiences can be compared
}

// Public shares a response among anonymous requests. One that carries Authorization, an API
// key in a header or in its query, or a cookie that is not ignored is neither cached nor coalesced.
var Public = Audience{kind: cachekey.Public}

// Everyone shares a response among all requests that reach the chain, so authentication
// must be outside it. Credentials are hidden from a shared run, and the response leaves as
// private. A response whose handler reads a user from the context is not given to other users.
var Everyone = Audience{kind: cachekey.Everyone}

// PerUser shares a response only among requests for which user returns the same
// value. It must return an identity that was verified further out, and "" for a
// request that has none, which is then neither cached nor coalesced.
func PerUser(user func(*http.Request) string) Audience { return Audience{cachekey.PerUser, &user} }

// OrPublic makes a [PerUser] audience treat requests that have no user as [Public]
// does. It is for routes where authentication is optional.
func (a Audience) OrPublic() Audience {
	must(require(a.user != nil, "OrPublic is for an audience from PerUser"))
	a.kind = cachekey.PerUserOrPublic
	return a
}

// TrackingParameters returns the query parameters that advertising and mail tools add to
// links, for [Policy.IgnoreQuery]. They are not ignored by default, since a redirect may
// have to hand them on.
func TrackingParameters() []string { return slices.Clone(cachekey.TrackingParameters) }

// A Policy says how long a route's responses are kept, and what tells them apart.
// A handler's own Cache-Control or Expires wins over it.
type Policy struct {
	// TTL is how long a 200, 203, 204, 301 or 308 stays fresh. With zero, only
	// responses that declare a lifetime are stored, and their Vary says which request
	// headers matter. Otherwise every header does that is not known to be harmless.
	TTL time.Duration
	// StaleWhileRevalidate is how long after expiry a response is still served
	// at once, while one background run refreshes it. The default is none.
	StaleWhileRevalidate time.Duration
	// StaleIfError is how long after expiry a response is served in place of a
	// 5xx or of our own refusal. The default is none.
	StaleIfError time.Duration
	// NotFoundTTL is how long a 404 or 410 stays fresh. The default is 5 s, or
	// TTL if that is less. [Off] stores none.
	NotFoundTTL time.Duration
	// Jitter is the largest fraction by which a TTL is shortened, so that
	// entries made together do not expire together. The default is 0.1. [Off]
	// keeps TTLs exact.
	Jitter float64
	// RefreshTimeout bounds a background refresh. The default is 30 s.
	RefreshTimeout time.Duration

	// Version is part of the key. Change it to retire the route's entries when
	// its responses change shape. Invalidations reach every version.
	Version string
	// KeyHeaders names request headers that become part of the key although they would
	// not be, such as User-Agent for a handler that tells browsers apart. A shared run sees their real values.
	KeyHeaders []string
	// IgnoreHeaders is [Config.IgnoreHeaders] for this route.
	IgnoreHeaders []string
	// IgnoreQuery names query parameters to leave out of the key. A final "*"
	// matches any ending, as in "utm_*". They are hidden from a shared run, so
	// that they cannot poison its entry.
	IgnoreQuery []string
	// IgnoreCookies names more cookies, as IgnoreQuery does, that do not make a
	// request private. They too are hidden. Never name a session cookie.
	IgnoreCookies []string

	// Compress keeps a response as gzip, and unpacks it for clients that do not accept
	// that. Do not use it for a body that holds a secret beside text from the request.
	Compress bool
	// MaxBody replaces [Config.MaxBody] for this route. Under ReadOnly it bounds request bodies too.
	MaxBody int

	// CacheControl replaces the Cache-Control that a stored response gets when
	// its handler sets none. That makes browsers and CDNs ask again; with a max-age they
	// keep the response, and no invalidation reaches their copy. Under [PerUser] and
	// [Everyone] it must say private or no-store.
	CacheControl string
	// OmitVary adds to Vary none of the request headers that the door tells apart. Some
	// CDNs store nothing that varies; their own rules must then keep callers apart.
	OmitVary bool
	// HeedCDN lets a response's CDN-Cache-Control (RFC 9213) take the place of its
	// Cache-Control and Expires. By default it counts only where it forbids storing.
	HeedCDN bool
	// AllowReload makes a request with no-cache, no-store or max-age=0 run the
	// handler. Any client can then force load, so the default ignores them.
	AllowReload bool
}

// Flight bounds how requests wait for a shared handler run. A zero field means its default.
type Flight struct {
	// Stall is how long a run may take before one follower runs beside it. A key
	// has two at most, streams and MaxWait aside. A route whose last run was slower gets twice that
	// run's time. The default is 5 s.
	Stall time.Duration
	// MaxWait is how long a follower waits before it goes on alone, to the bucket
	// and the ceiling. The default is as long as its client does.
	MaxWait time.Duration
	// MaxFollowers bounds the requests that wait for one run; more get 503. The default is 10,000.
	MaxFollowers int
}

// longest keeps sums of durations from overflowing, even for "forever".
const longest = 50 * 365 * 24 * time.Hour

func (a Audience) check() error {
	return require(a.kind != 0 && (a.user == nil || *a.user != nil),
		"Cache and Coalesce need an Audience; call For(doorstep.Public), or For(doorstep.PerUser(f)) with a non-nil f")
}

func (p Policy) withDefaults(a Audience) (Policy, error) {
	err := errors.Join(
		orDefault("Policy.TTL", &p.TTL, 0),
		orDefault("Policy.StaleWhileRevalidate", &p.StaleWhileRevalidate, 0),
		orDefault("Policy.StaleIfError", &p.StaleIfError, 0),
		orOff("Policy.NotFoundTTL", &p.NotFoundTTL, min(p.TTL, 5*time.Second)),
		orDefault("Policy.RefreshTimeout", &p.RefreshTimeout, 30*time.Second),
		require(p.Jitter == Off || 0 <= p.Jitter && p.Jitter < 1,
			fmt.Sprintf("Policy.Jitter is %v; give a fraction below 1, or Off", p.Jitter)),
		canonicalNames("Policy.KeyHeaders", &p.KeyHeaders),
		checkIgnored("Policy.IgnoreHeaders", &p.IgnoreHeaders),
		orDefault("Policy.MaxBody", &p.MaxBody, 0),
		checkPatterns("Policy.IgnoreQuery", &p.IgnoreQuery),
		checkPatterns("Policy.IgnoreCookies", &p.IgnoreCookies),
		checkControl(p.CacheControl, a),
	)
	p.Jitter = max(cmp.Or(p.Jitter, 0.1), 0)
	for _, d := range []*time.Duration{&p.TTL, &p.NotFoundTTL, &p.StaleWhileRevalidate, &p.StaleIfError} {
		*d = min(*d, longest)
	}
	return p, err
}

func checkPatterns(field string, patterns *[]string) error {
	for _, pattern := range *patterns {
		if pattern == "" || strings.ContainsAny(strings.TrimSuffix(pattern, "*"), "*=&;, ") {
			return fmt.Errorf("doorstep: %s holds %q; give one name an element, or a prefix and \"*\"", field, pattern)
		}
	}
	*patterns = slices.Clone(*patterns)
	return nil
}

func checkControl(value string, a Audience) error {
	c := httpcache.ParseControl([]string{value})
	return errors.Join(
		require(!c.Malformed, fmt.Sprintf("Policy.CacheControl is %q; give directives such as \"public, max-age=60\"", value)),
		require(value == "" || a.kind == cachekey.Public || a.kind == cachekey.PerUserOrPublic || c.Private || c.NoStore,
			"Policy.CacheControl would let a shared cache keep a response that is not public; add \"private\""),
	)
}

func (f Flight) withDefaults() (Flight, error) {
	err := errors.Join(
		orDefault("Flight.Stall", &f.Stall, 5*time.Second),
		orDefault("Flight.MaxFollowers", &f.MaxFollowers, 10_000),
	)
	if f.MaxWait != time.Nanosecond { // the shortest wait there is, and no missing unit
		err = errors.Join(err, orDefault("Flight.MaxWait", &f.MaxWait, 0))
	}
	return f, err
}

var defaultFlight, _ = Flight{}.withDefaults()

// rules are an Audience and a Policy, in the form that the steps of a read use.
type rules struct {
	audience       Audience
	keys           *cachekey.Classifier
	chain          cachekey.Scope
	policy         entry.Policy
	refreshTimeout time.Duration
}

func newRules(node *Node, audience Audience, p Policy, stores bool) *rules {
	p, err := p.withDefaults(audience)
	must(require(node != nil, "Cache and Coalesce need a Node; get one from NewNode"), audience.check(), err)
	config := &node.config
	keys := cachekey.Settings{AllowReload: p.AllowReload, MaxKey: config.MaxKey, Sharing: cachekey.Sharing{
		Audience: audience.kind, Stores: stores, VaryDecides: stores && p.TTL == 0 && p.NotFoundTTL == 0,
		Compress: p.Compress, HeedCDN: p.HeedCDN, Build: config.Version, Version: p.Version,
		CredentialParameters: config.CredentialParameters, Languages: config.Languages, HarmlessContext: config.HarmlessContext,
		CredentialHeaders: config.CredentialHeaders, KeyHeaders: p.KeyHeaders, IgnoreHeaders: slices.Concat(config.IgnoreHeaders, p.IgnoreHeaders),
		IgnoreQuery: p.IgnoreQuery, IgnoreCookies: p.IgnoreCookies, SessionCookies: config.SessionCookies,
	}}
	if audience.user != nil {
		keys.User = *audience.user
	}
	ru := &rules{audience: audience, keys: cachekey.New(keys), refreshTimeout: p.RefreshTimeout, policy: entry.Policy{
		Defaults: httpcache.Defaults{
			TTL: p.TTL, NotFoundTTL: p.NotFoundTTL, StaleWhileRevalidate: p.StaleWhileRevalidate, StaleIfError: p.StaleIfError, HeedCDN: p.HeedCDN,
		},
		Stores: stores, Compress: p.Compress, Jitter: p.Jitter, MaxBody: cmp.Or(p.MaxBody, config.MaxBody), MaxTags: config.MaxTags,
		CacheControl: p.CacheControl, OmitVary: p.OmitVary, Settling: node.settling,
	}}
	ru.chain = node.scopes.newChain(ru.keys.Digest)
	node.urls.Add(ru.keys)
	// RFC 9111 keeps a response past a failed write. This keeps it for as long as a late commit could.
	if keys.VaryDecides {
		ru.policy.Grace = config.SettleTime
	}
	return ru
}
