package middleware

import (
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/route"
)

// isComparable reports whether a response with this status tells what the resource is now.
func isComparable(status int) bool {
	return http.StatusOK <= status && status < http.StatusInternalServerError &&
		status != http.StatusPartialContent && status != http.StatusNotModified && status != http.StatusTooManyRequests
}

func isFailure(why httpcache.Reason) bool {
	return why == httpcache.Broken || why == httpcache.Empty || why == httpcache.ErrorBody
}

// A witness is the handler's own answer to a request that an entry would have answered.
type witness struct {
	dry     bool
	route   *route.Route
	keys    *cachekey.Classifier
	key     string
	path    string // "" if it is private
	maxBody int
	sketch  cachekey.Sketch
	digest  origin.Digest
}

func newWitness(q *cache.Query, d *entry.Draft, size int, dry bool) witness {
	w := witness{dry, q.Route, q.Request.Keys, q.Key, "", q.Policy.MaxBody, q.Request.Sketch(), origin.DigestOf(d, size, q.Policy.MaxBody)}
	if !q.Request.Private {
		w.path = q.Request.URL.EscapedPath()
	}
	return w
}

func (w witness) digestOf(e *entry.Entry) origin.Digest {
	content, _ := e.Content() // a body that cannot be unpacked differs from the handler's
	return origin.DigestOf(&entry.Draft{Status: e.Status, Header: e.Header(), Body: content}, len(content), w.maxBody)
}

// mayExplain reports whether a request header could be why the runs that fill entries give different answers.
func (w witness) mayExplain(name string) bool {
	return !cachekey.IsID(name) && (w.dry || w.keys.ReachesRun(name))
}

const maxMismatches, maxMismatchedPages = 100, 4096

// mismatches holds what the checks and the dry runs have found. Set logger before use.
type mismatches struct {
	logger *slog.Logger

	mu     sync.Mutex // guards the fields below
	latest []*Mismatch
	pages  map[uint64]pageMismatch // by a hash of the key and the variant
}

// A pageMismatch is the latest mismatch of one page.
type pageMismatch struct {
	listed         *Mismatch
	request        cachekey.Sketch
	answer, stored origin.Digest
}

// compare records a mismatch if e, whose digest is stored, differs from the handler's answer. It reports
// whether e should be dropped. That does not help a page which differs on every run, so such a page is kept.
func (ms *mismatches) compare(w witness, e *entry.Entry, stored origin.Digest, age time.Duration) (drop bool) {
	if !w.digest.Differs(stored) {
		return false
	}
	foundBy := counters.Check
	if w.dry {
		foundBy = counters.DryRun
		w.route.DryMismatches.Add(1)
	}
	m := &Mismatch{Route: w.route.Name(), Time: time.Now(), Path: w.path, Age: age, Tags: invalidation.NamesOf(e.Tags), Headers: e.Sketch.Differing(w.sketch)}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.pages == nil || len(ms.pages) >= maxMismatchedPages {
		ms.pages = map[uint64]pageMismatch{}
	}
	page := xxhash.Sum64String(w.key + e.Variant)
	before, now := ms.pages[page], pageMismatch{m, w.sketch, w.digest, stored}
	switch known := before.listed != nil && before.listed.EveryRun; {
	case before.listed == nil, w.digest == before.answer, stored == before.answer: // some answer has come twice
	case !known && e.Began.Sub(before.listed.Time) >= time.Minute: // the data may have changed twice
	case !known && !w.dry && stored == before.stored: // shared runs agree, so the handler reads what is hidden from them
	case !known && slices.ContainsFunc(before.request.Differing(w.sketch), w.mayExplain):
		// This is a leak or a clock, and only two requests that are alike can tell which. It is listed in one row.
		ms.latest = slices.DeleteFunc(ms.latest, func(old *Mismatch) bool { return old == before.listed })
	default:
		now.listed, before.listed.EveryRun = before.listed, true
		ms.pages[page] = now
		if !w.route.DiffersOnEveryRun.Swap(true) {
			ms.logger.Warn("doorstep: a page differs on every run, as one with a time or a random value does, so it cannot be checked",
				"route", m.Route, "path", m.Path)
		}
		return false
	}
	ms.pages[page] = now
	ms.latest = append(ms.latest[max(len(ms.latest)-maxMismatches+1, 0):], m)
	if count := w.route.Mismatches.Add(1); count&(count-1) == 0 { // the first, second, fourth and so on
		ms.logger.Warn("doorstep: the cache had another response than the handler gave",
			"found_by", foundBy, "route", m.Route, "path", m.Path, "age", m.Age, "differing_request_headers", m.Headers, "so_far", count)
	}
	return true
}

// list returns a copy of the latest, oldest first.
func (ms *mismatches) list() (list []Mismatch) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.latest {
		c := *m
		c.Tags, c.Headers = slices.Clone(m.Tags), slices.Clone(m.Headers)
		list = append(list, c)
	}
	return list
}
