package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// Off switches off a default, in the settings whose comments allow it.
const Off = -1

// Shared joins nodes into a fleet. Get one from redisstore.New; it is not for
// other packages to implement.
type Shared interface{ store }

type store = fleet.Store

// Config holds the settings of one node. A zero field means its default.
type Config struct {
	// Shared joins this node to a fleet. With nil, memory serves alone.
	Shared Shared

	// Logger hears of failures that no response can report. It is silent on the
	// normal path, and is given no credentials or query strings. The default is
	// [slog.Default].
	Logger *slog.Logger

	// Refuse writes the response for a request that a layer turns away. Retry-After
	// is set already, and the status is the refusal's unless it writes another
	// error status. The default writes RFC 9457 problem details.
	Refuse func(http.ResponseWriter, *http.Request, Refusal)

	// Route returns a request's route pattern, such as "/products/{id}", under a router
	// other than chi and ServeMux. Buckets and statistics are by route, so it must have
	// few values. With "", the door looks for itself.
	Route func(*http.Request) string

	// Languages are the tags of the languages that responses come in, such as "en" and "pt-BR". The
	// key then holds only the best match for a request's Accept-Language, and a shared run sees only
	// that. The first is the fallback. Without them, each spelling of the header has an entry of its own.
	Languages []string
	// HarmlessContext names types of context keys or values, as %T prints them, that have no bearing on
	// who may get a response, such as "*app.Config". By default a response varies by each string, number,
	// bool or struct of such that its handler reads from the context outside the chain. If it reads anything
	// else, it is shared only under [PerUser]. Routers, tracers, loggers and database pools need no entry.
	HarmlessContext []string
	// Version is part of every key. Nodes with the same Version share entries through Redis, so it must change
	// when responses do. The default is a hash of the program's file, so that each build has its own.
	Version string

	// CredentialParameters names more query parameters that identify a caller, beside
	// access_token, api_key and the like. Letter case and punctuation do not matter.
	CredentialParameters []string
	// CredentialHeaders names more request headers that identify a caller. Under
	// [Public], a request that has one is neither cached nor coalesced. A header that
	// is not named anywhere is part of the key, so its callers never share either.
	CredentialHeaders []string
	// IgnoreHeaders names request headers to leave out of every key, such as one that your
	// gateway makes for each request. They are hidden from a shared run. A final "*" matches
	// any ending.
	IgnoreHeaders []string
	// SessionCookies, if set, names the only cookies that identify a caller. All others are
	// hidden from a shared run. By default every cookie does, but for the well-known ones of
	// analytics and load balancers. A final "*" matches any ending.
	SessionCookies []string

	// MaxMemory bounds the stored responses in bytes, keys and headers counted.
	// The default is 64 MiB.
	MaxMemory int64
	// MaxBody is the largest response body that is stored or shared. The default is 1 MiB.
	MaxBody int
	// MaxKey is the longest cache key, in bytes, below 64 KiB. The default is 8 KiB.
	MaxKey int
	// MaxVariants bounds the stored variants of one URL. The default is 32.
	MaxVariants int
	// MaxTags bounds the tags of a stored response. The default is 256.
	MaxTags int
	// MaxRefreshes bounds the background refreshes in progress. The default is 64.
	MaxRefreshes int
	// MaxFingerprints bounds those that a node in no fleet keeps for its
	// [Skipper]s. Evicting one costs a write. The default is 100,000.
	MaxFingerprints int

	// SettleTime is how long after an invalidation the origin may still give old data,
	// from a replica that lags or before a late commit. A response whose run began in
	// that time lasts only until it ends. The default is 2 s. [Off] trusts the origin at once.
	SettleTime time.Duration
	// OutageTTL is how long a response goes without a refresh while Redis is away and
	// no invalidation can arrive. Refreshes get a small share of the origin, the most
	// read responses first. The default is 5 s. With [Off], responses keep their TTL.
	OutageTTL time.Duration

	// Check is the share of each route's hits that run the handler all the same, to be compared
	// with the entry: see [Mismatch]. They are counted, and not drawn at random. The default is
	// 0.001, every thousandth. [Off] checks none.
	Check float64
}

func (c Config) withDefaults() (Config, error) {
	err := errors.Join(
		orDefault("Config.MaxMemory", &c.MaxMemory, 64<<20),
		orDefault("Config.MaxBody", &c.MaxBody, 1<<20),
		orDefault("Config.MaxKey", &c.MaxKey, 8<<10),
		require(c.MaxKey < 1<<16, "Config.MaxKey is too large; give less than 64 KiB"),
		orDefault("Config.MaxVariants", &c.MaxVariants, 32),
		orDefault("Config.MaxTags", &c.MaxTags, 256),
		orDefault("Config.MaxRefreshes", &c.MaxRefreshes, 64),
		orDefault("Config.MaxFingerprints", &c.MaxFingerprints, 100_000),
		orOff("Config.SettleTime", &c.SettleTime, 2*time.Second),
		orOff("Config.OutageTTL", &c.OutageTTL, 5*time.Second),
		require(c.Check == Off || 0 <= c.Check && c.Check <= 1, fmt.Sprintf("Config.Check is %v; give a share of at most 1, such as 0.001, or Off", c.Check)),
		canonicalNames("Config.CredentialHeaders", &c.CredentialHeaders),
		checkIgnored("Config.IgnoreHeaders", &c.IgnoreHeaders),
		checkPatterns("Config.SessionCookies", &c.SessionCookies),
		checkEach("Config.Languages", &c.Languages, languageTag, `one language tag an element, such as "en" or "pt-BR"`),
		checkEach("Config.HarmlessContext", &c.HarmlessContext, typeName, `one type an element, as %T prints it, such as "*app.Config"`),
		checkEach("Config.CredentialParameters", &c.CredentialParameters, parameterName, `one whole name an element, such as "pass"`),
	)
	if c.Version == "" && c.Shared != nil {
		c.Version = thisBuild()
	}
	c.Check = max(cmp.Or(c.Check, 0.001), 0)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Refuse == nil {
		c.Refuse = writeProblem
	}
	return c, err
}

var (
	languageTag   = regexp.MustCompile(`^[A-Za-z]{2,8}([-_][A-Za-z0-9]{1,8})*$`)
	typeName      = regexp.MustCompile(`^[^\s,]+$|^\S.*[(\[{].*\S$`)
	parameterName = regexp.MustCompile(`^[^*=&;,\s]*[\pL\pN][^*=&;,\s]*$`)
)

// checkEach replaces a list by a copy, and rejects an element that does not match form.
func checkEach(field string, list *[]string, form *regexp.Regexp, advice string) error {
	for _, element := range *list {
		if !form.MatchString(element) {
			return fmt.Errorf("doorstep: %s holds %q; give %s", field, element, advice)
		}
	}
	*list = slices.Clone(*list)
	return nil
}

// orDefault replaces a zero setting, and rejects a negative one.
func orDefault[T int | int64 | time.Duration](field string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("doorstep: %s is %v; make it positive, or 0 for the default", field, *value)
	}
	if d, ok := any(*value).(time.Duration); ok && 0 < d && d < time.Millisecond {
		return fmt.Errorf("doorstep: %s is %d nanoseconds; give it a unit, as in %[2]d * time.Second", field, d)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

// orOff is orDefault for a setting that [Off] turns into zero.
func orOff(field string, value *time.Duration, fallback time.Duration) error {
	if *value == Off {
		*value = 0
		return nil
	}
	return orDefault(field, value, fallback)
}

// canonicalNames replaces a list of header names by a copy in canonical form.
func canonicalNames(field string, names *[]string) error {
	canonical := make([]string, len(*names))
	for i, name := range *names {
		if !httpcache.IsToken(name) {
			return fmt.Errorf("doorstep: %s holds %q; give one header name an element, such as \"X-Tenant\"", field, name)
		}
		canonical[i] = http.CanonicalHeaderKey(name)
	}
	*names = canonical
	return nil
}

// checkIgnored is canonicalNames for headers that are to be hidden.
func checkIgnored(field string, names *[]string) error {
	err := errors.Join(checkPatterns(field, names), canonicalNames(field, names))
	return errors.Join(err, require(!slices.Contains(*names, "Authorization") && !slices.Contains(*names, "Cookie"),
		field+" cannot hide Authorization or Cookie; use the audience Everyone, or IgnoreCookies"))
}

// require returns an error with the given message unless ok.
func require(ok bool, message string) error {
	if ok {
		return nil
	}
	return errors.New("doorstep: " + message)
}

// must stops a program with bad settings at start-up.
func must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err.Error())
	}
}
