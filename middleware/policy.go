package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// An Audience says who may be given the same response: [Public] or [PerUser].
type Audience struct {
	public bool
	user   *func(*http.Request) string // a pointer, so that Audiences can be compared
}

// Public shares a response among anonymous requests. One that carries
// Authorization, a cookie, a client certificate or an API key is neither cached
// nor coalesced.
var Public = Audience{public: true}

// PerUser shares a response only among requests for which user returns the same
// value. It must return an identity that was verified further out, and "" for a
// request that has none, which is then neither cached nor coalesced.
func PerUser(user func(*http.Request) string) Audience { return Audience{user: &user} }

// A Policy says how long a route's responses are kept, and what tells them apart.
// A handler's own Cache-Control or Expires wins over it.
type Policy struct {
	// TTL is how long a 200, 203, 204, 301 or 308 stays fresh. With zero, only
	// responses that declare a lifetime are stored.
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
	// KeyHeaders names request headers that become part of the key. Name those
	// by which middleware outside the chain chooses a language, a tenant or an
	// API version.
	KeyHeaders []string
	// IgnoreQuery names query parameters to leave out of the key. A final "*"
	// matches any ending, as in "utm_*". They are hidden from a shared run, so
	// that they cannot poison its entry.
	IgnoreQuery []string
	// IgnoreCookies names cookies, as IgnoreQuery does, that do not make a
	// request private. They too are hidden. Never name a session cookie.
	IgnoreCookies []string

	// CacheControl replaces the Cache-Control that a stored response gets when
	// its handler sets none. Under [PerUser] it must say private or no-store.
	CacheControl string
	// AllowReload makes a request with no-cache, no-store or max-age=0 run the
	// handler. Any client can then force load, so the default ignores them.
	AllowReload bool
}

// Flight bounds how requests wait for a shared handler run. A zero field means its default.
type Flight struct {
	// Stall is how long a run may take before one follower runs beside it, and
	// so on, one at a time. The default is 5 s.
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
	return require(a.public || a.user != nil && *a.user != nil,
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
		require(value == "" || a.public || c.Private || c.NoStore,
			"Policy.CacheControl would let a shared cache keep a PerUser response; add \"private\""),
	)
}

func (f Flight) withDefaults() (Flight, error) {
	err := errors.Join(
		orDefault("Flight.Stall", &f.Stall, 5*time.Second),
		orDefault("Flight.MaxWait", &f.MaxWait, 0),
		orDefault("Flight.MaxFollowers", &f.MaxFollowers, 10_000),
	)
	return f, err
}

var defaultFlight, _ = Flight{}.withDefaults()

func (f Flight) limits() flight.Limits {
	return flight.Limits{Stall: f.Stall, MaxFollowers: f.MaxFollowers}
}

// rules are an Audience and a Policy, in the form that the steps of a read use.
type rules struct {
	audience Audience
	policy   Policy
	keys     *cachekey.Classifier
	origin   origin.Settings
}

func newRules(node *Node, audience Audience, p Policy, stores bool) *rules {
	p, err := p.withDefaults(audience)
	must(require(node != nil, "Cache and Coalesce need a Node; get one from NewNode"), audience.check(), err)
	node.learnIgnored(p.IgnoreQuery)
	config := &node.config
	keys := cachekey.Settings{
		Stores: stores, MaxKey: config.MaxKey, Version: p.Version, CredentialHeaders: config.CredentialHeaders,
		KeyHeaders: p.KeyHeaders, IgnoreQuery: p.IgnoreQuery, IgnoreCookies: p.IgnoreCookies,
	}
	if !audience.public {
		keys.User = *audience.user
	}
	return &rules{audience, p, cachekey.New(keys), origin.Settings{MaxBody: config.MaxBody, MaxTags: config.MaxTags, Policy: entry.Policy{
		Defaults: httpcache.Defaults{TTL: p.TTL, NotFoundTTL: p.NotFoundTTL, StaleWhileRevalidate: p.StaleWhileRevalidate, StaleIfError: p.StaleIfError},
		Stores:   stores, Private: !audience.public, Jitter: p.Jitter, CacheControl: p.CacheControl, KeyHeaders: p.KeyHeaders,
	}}}
}

// guard keeps the runs around a chain that is not public from sharing its answers.
func (ru *rules) guard(around *request.Run) {
	if !ru.audience.public {
		around.ForbidSharing(httpcache.Private)
	}
}

func (ru *rules) reloads(class cachekey.Class) bool { return class.Reload && ru.policy.AllowReload }

func (ru *rules) delivery(class cachekey.Class, age time.Duration, cacheStatus string) entry.Delivery {
	return entry.Delivery{Age: age, CacheStatus: cacheStatus, Conditional: class.Conditional, Ranged: class.Ranged}
}
