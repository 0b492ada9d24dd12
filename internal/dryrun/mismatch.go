package dryrun

import (
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/route"
)

// A Mismatch is a request to which a chain, had it been live, would have given
// another status, Location or body than the handler did.
type Mismatch struct {
	Route string
	// Age is how old the stored response was.
	Age time.Duration
	// Headers names, never with their values, the request headers in which it differed
	// from the request that the stored response answered. If one of them identifies a
	// user, the route leaks. If none matters, the data changed without an invalidation.
	Headers []string
}

const (
	maxMismatches = 100
	// A client chooses its headers' names, so these bound a Mismatch.
	maxMismatchHeaders = 32
	maxMismatchName    = 64
)

// sampleSeed is secret, so that the hash of a credential tells nothing about it.
var sampleSeed = maphash.MakeSeed()

// A sample is what a dry run remembers of one request and the handler's answer.
type sample struct {
	route   *route.Route
	headers map[string]uint64 // a hash of each request header
	digest  uint64            // of the answer. One over the limit has none, and so equals no entry.
}

func hashHeader(h http.Header) map[string]uint64 {
	hashes := make(map[string]uint64, len(h))
	for name := range h {
		hashes[name] = maphash.Bytes(sampleSeed, []byte(strings.Join(h[name], "\n")))
	}
	return hashes
}

// compare reports a mismatch unless e is the answer that the handler gave.
func (sh *Shadow) compare(s sample, e *entry.Entry, age time.Duration) {
	content, _ := e.Content() // a dry run's entries are its own, and whole
	if s.digest == entry.Digest(e.Status, e.Get("Location"), content) {
		return
	}
	m := Mismatch{Route: s.route.Name(), Age: age, Headers: differing(e.RequestHashes, s.headers)}
	// A route whose body holds the time mismatches on every request.
	if count := s.route.Mismatches.Add(1); count&(count-1) == 0 {
		sh.Logger.Warn("doorstep: in a dry run, the cache would have given another response than the handler",
			"route", m.Route, "age", m.Age, "differing_request_headers", m.Headers, "so_far", count)
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.mismatches = append(sh.mismatches[max(len(sh.mismatches)-maxMismatches+1, 0):], m)
}

func differing(then, now map[string]uint64) []string {
	var names []string
	for _, side := range [...]map[string]uint64{then, now} {
		for name := range side {
			if then[name] != now[name] {
				names = append(names, strings.Clone(name[:min(len(name), maxMismatchName)]))
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return slices.Clone(names[:min(len(names), maxMismatchHeaders)])
}

// Mismatches returns the latest, oldest first.
func (sh *Shadow) Mismatches() []Mismatch {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	list := slices.Clone(sh.mismatches)
	for i := range list {
		list[i].Headers = slices.Clone(list[i].Headers)
	}
	return list
}
