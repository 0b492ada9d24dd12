package middleware

import (
	"hash/maphash"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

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
	source string // counters.Check or counters.DryRun
	route  *route.Route
	key    string
	path   string // "" if it is private
	sketch cachekey.Sketch
	digest origin.Digest
}

func newWitness(q *cache.Query, d *entry.Draft, size int, source string) witness {
	w := witness{source, q.Route, q.Key, "", q.Request.Sketch(), origin.DigestOf(d, size, q.Policy.MaxBody)}
	if !q.Request.Private {
		w.path = q.Request.URL.EscapedPath()
	}
	return w
}

func digestOfEntry(e *entry.Entry, maxBody int) origin.Digest {
	content, _ := e.Content() // a body that cannot be unpacked differs from the handler's
	return origin.DigestOf(&entry.Draft{Status: e.Status, Header: e.Header(), Body: content}, len(content), maxBody)
}

const maxMismatches, maxMismatchedPages = 100, 4096

// mismatches holds what the checks and the dry runs have found. Set logger before use.
type mismatches struct {
	logger *slog.Logger

	mu     sync.Mutex // guards the fields below
	seed   maphash.Seed
	latest []*Mismatch
	pages  map[uint64]mismatchedPage // by a hash of the key and the variant
}

type mismatchedPage struct {
	listed *Mismatch
	answer origin.Digest // the handler's, at the latest mismatch
}

// compare records a mismatch if e differs from the handler's answer. It reports whether e should be
// dropped. That does not help a page which differs on every run, and such a page is listed only once.
func (ms *mismatches) compare(w witness, e *entry.Entry, age time.Duration) (drop bool) {
	stored, dry := digestOfEntry(e, e.ContentSize()), w.source == counters.DryRun
	if !w.digest.Differs(stored) {
		return false
	}
	m := &Mismatch{Route: w.route.Name(), Time: time.Now(), Path: w.path, Age: age, Tags: invalidation.NamesOf(e.Tags), Headers: e.Sketch.Differing(w.sketch)}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.pages == nil || len(ms.pages) >= maxMismatchedPages {
		ms.pages, ms.seed = map[uint64]mismatchedPage{}, maphash.MakeSeed()
	}
	page := maphash.Comparable(ms.seed, [...]string{w.key, e.Variant})
	before := ms.pages[page]
	// Three runs in a short time have given three answers. In a dry run all three
	// saw their own requests, so those must be alike too, or a leak would pass for a clock.
	everyRun := before.listed != nil && w.digest != before.answer && stored != before.answer &&
		(before.listed.EveryRun || e.Began.Sub(before.listed.Time) < time.Minute && (!dry || allAreIDs(m.Headers)))
	if dry {
		w.route.DryMismatches.Add(1)
	}
	if everyRun {
		before.listed.EveryRun, ms.pages[page] = true, mismatchedPage{before.listed, w.digest}
		if !w.route.DiffersOnEveryRun.Swap(true) {
			ms.logger.Warn("doorstep: a page differs on every run, so it cannot be checked. It holds a time or a random value, or depends on what differed between its requests",
				"route", m.Route, "path", m.Path, "differing_request_headers", m.Headers)
		}
		return false
	}
	ms.pages[page] = mismatchedPage{m, w.digest}
	ms.latest = append(ms.latest[max(len(ms.latest)-maxMismatches+1, 0):], m)
	if count := w.route.Mismatches.Add(1); count&(count-1) == 0 { // the first, second, fourth and so on
		ms.logger.Warn("doorstep: the cache had another response than the handler gave",
			"found_by", w.source, "route", m.Route, "path", m.Path, "age", m.Age, "differing_request_headers", m.Headers, "so_far", count)
	}
	return true
}

func allAreIDs(headers []string) bool {
	return !slices.ContainsFunc(headers, func(name string) bool { return !cachekey.IsID(name) })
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
