package advice

import (
	"cmp"
	"hash/maphash"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/ctxvalue"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/origin"
)

// A cause is a reason for which requests do not hit, or a kind of input, with the name of what is behind it.
type cause struct{ kind, name string }

// The kinds of cause, besides the reasons of misses and bypasses. The texts in report.go describe them.
const (
	header, language, coding, unavoidable = "header", "language", "coding", "unavoidable"
	parameter, contextValue, sessionValue = "parameter", "context-value", "session-value"
	cookie, sessionCookie, credential     = "cookie", "session", "credential"

	invalidatedByTag, invalidatedByPost, invalidatedByURL = counters.Invalidated, "posted", "written"
)

func (c cause) splitsEntries() bool {
	return slices.Contains([]string{header, language, coding, unavoidable, parameter, contextValue}, c.kind)
}

// isCredential reports what must never be ignored.
func (c cause) isCredential() bool { return c.kind == sessionCookie || c.kind == credential }

// isCompared reports the reasons whose responses could be shared, were it not for an input or a setting.
func isCompared(reason string) bool {
	return slices.Contains([]string{
		counters.Cold, counters.Variant, counters.Expired, counters.Evicted, counters.Invalidated,
		string(httpcache.Context), string(httpcache.NoTTL), cachekey.BypassCredentials,
	}, reason)
}

// seed is secret, so that a hash tells nothing about a value.
var seed = maphash.MakeSeed()

// An input is one thing in a request that keeps it from sharing with others, and the hash of its value.
type input struct {
	cause
	value uint64
}

// A sample is what is remembered of a request and its response.
type sample struct {
	inputs      []input
	response    origin.Digest
	responseKey uint64
	at, until   time.Time // when it was taken, and when its response would have gone stale
}

var sessionLike = regexp.MustCompile(`(?i)sess|auth|token|jwt|login|[cx]srf|(^|[_.-])sid$|^__host-|^__secure-`)

func newSample(m *Miss, reason cause, random *rand.Rand) *sample {
	const maxInputs, maxUnpacked = 64, 4 << 20
	r, d := m.Request, m.Response
	s := &sample{response: origin.DigestOf(d, 0, maxUnpacked), responseKey: responseKey(m), at: time.Now()}
	s.until, s.inputs = s.at.Add(cmp.Or(d.Verdict.Fresh, time.Minute)), make([]input, 0, 8)
	add := func(kind, name string, values ...string) {
		if len(s.inputs) < maxInputs {
			s.inputs = append(s.inputs, input{cause{kind, name}, maphash.String(seed, strings.Join(values, "\n"))})
		}
	}
	headers, cookies := r.Credentials()
	switch reason.kind {
	case cachekey.BypassCredentials:
		for _, name := range headers {
			add(credential, http.CanonicalHeaderKey(name), r.Header[name]...)
		}
		for _, pair := range cookies {
			if name := nameOf(pair); len(r.Keys.SessionCookies) > 0 || sessionLike.MatchString(name) {
				add(sessionCookie, printable(name), pair)
			} else {
				add(cookie, printable(name), pair)
			}
		}
	case string(httpcache.Context), sessionValue, string(httpcache.NoTTL):
		// An unknown context value cannot be hashed. It counts as new, unless the request has credentials, which then stand for it.
		if s.inputs = append(s.inputs, input{reason, random.Uint64()}); len(headers)+len(cookies) > 0 && reason.name != "" {
			s.inputs[0].value = maphash.String(seed, r.Header.Get("Authorization")+r.Header.Get("Cookie"))
		}
	}
	names := slices.Concat(r.Keyed(), d.Verdict.Vary, d.Inputs, d.Reads.Names)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if lines := r.Lines(name); lines != nil {
			kind, name := kindOf(name, r.Keys)
			add(kind, name, lines...)
		}
	}
	for pair := range strings.FieldsFuncSeq(r.Keys.VisibleQuery(r.URL.RawQuery), isAmpersand) {
		add(parameter, printable(nameOf(pair)), pair)
	}
	return s
}

// kindOf returns the kind of an input that a response is stored by, and its name for an operator.
func kindOf(name string, keys *cachekey.Classifier) (kind, shown string) {
	switch isValue := strings.HasPrefix(name, ctxvalue.Prefix); {
	case isValue && strings.Contains(name, "."):
		return contextValue, ctxvalue.KeyType(name)
	case isValue: // to call the type string harmless would hide the values under all such keys
		return unavoidable, "the context value under a " + ctxvalue.KeyType(name)
	case name == "Accept-Language" && len(keys.Languages) == 0:
		return language, name
	case name == "Accept-Encoding":
		return coding, name
	case !httpcache.IsToken(name), slices.Contains(keys.KeyHeaders, name), cachekey.IsID(name):
		return unavoidable, printable(strings.TrimPrefix(name, cachekey.OuterPrefix))
	}
	return header, printable(name)
}

func isAmpersand(r rune) bool { return r == '&' }

// nameOf returns the name of a cookie or a parameter, or "" for a value without one.
func nameOf(pair string) string {
	if !cachekey.HasName(pair) {
		return ""
	}
	return strings.TrimSpace(pair[:strings.IndexByte(pair, '=')])
}

// printable returns a copy of a name that can stand in a setting and in the log, and otherwise "".
func printable(name string) string {
	if len(name) > 64 || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`*,;&"\`, r) }) {
		return ""
	}
	return strings.Clone(name)
}

// differing returns the inputs that only one of two samples has, or that have different values.
func (s *sample) differing(other *sample) (causes []cause) {
	for _, in := range slices.Concat(s.inputs, other.inputs) {
		if slices.Contains(s.inputs, in) != slices.Contains(other.inputs, in) && !slices.Contains(causes, in.cause) {
			causes = append(causes, in.cause)
		}
	}
	return causes
}

// targetKey and the keys below have no seed, so the same traffic meets in the same cells of [pending].
func targetKey(r *cachekey.Request) uint64 {
	return 3*xxhash.Sum64String(r.Host) + 5*xxhash.Sum64String(r.URL.Path) + 7*xxhash.Sum64String(r.User) + xxhash.Sum64(r.Content)
}

// pageKey is equal for requests whose targets differ only in parameters that are not known to choose the response.
func (n *notes) pageKey(r *cachekey.Request) uint64 {
	key := targetKey(r)
	if choosers := n.choosers.Load(); choosers != nil {
		for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, isAmpersand) {
			if (*choosers)[cause{parameter, nameOf(pair)}] {
				key += xxhash.Sum64String(pair)
			}
		}
	}
	return key
}

// responseKey is equal for equal responses at one path. It reads only the two ends of a body.
func responseKey(m *Miss) uint64 {
	body := m.Response.Body
	end := min(len(body), 512)
	return targetKey(m.Request) + uint64(len(body)) + 3*xxhash.Sum64(body[:end]) + 5*xxhash.Sum64(body[len(body)-end:])
}

// pending holds samples that wait for the next request with their key, sampled or not. So a route
// of any number of URLs yields pairs.
type pending [256]struct {
	key, responseKey atomic.Uint64
	waiting          atomic.Bool // weight is above zero
	sample           *sample
	weight           float64
}

func (p *pending) awaits(key uint64) bool {
	cell := &p[key%uint64(len(p))]
	return cell.key.Load() == key && cell.waiting.Load()
}

// contradicts reports whether the key's sample had another response. Such a pair is never left out, since it can show a line to be unsafe.
func (p *pending) contradicts(key, responseKey uint64) bool {
	cell := &p[key%uint64(len(p))]
	return cell.key.Load() == key && cell.responseKey.Load() != responseKey
}

// meet returns the sample that was waiting under the key, and its weight. It leaves s to wait in its place.
func (p *pending) meet(key uint64, s *sample, weight float64, random *rand.Rand) (earlier *sample, waited float64) {
	cell := &p[key%uint64(len(p))]
	switch {
	case cell.sample == nil || s.at.After(cell.sample.until):
		cell.weight = 0
	case cell.key.Load() == key:
		earlier, waited, cell.weight = cell.sample, cell.weight, 0
		if len(earlier.inputs) < len(s.inputs) { // keep the request that lacks an input, since those are rare
			s = earlier
		}
	}
	// When two keys share a cell, one stays and gets the weight of both. It is drawn by weight, so the shares stay unbiased.
	if cell.weight += weight; random.Float64()*cell.weight <= weight {
		cell.sample = s
		cell.key.Store(key)
		cell.responseKey.Store(s.responseKey)
	}
	cell.waiting.Store(cell.weight > 0)
	return earlier, waited
}
