// Package counters counts what happens to requests, for each route. Nothing that serves a request reads the counts.
package counters

import (
	"maps"
	"sync"
	"sync/atomic"
)

// An Outcome is how a request ended at the door.
type Outcome string

// The outcomes. Package middleware describes them.
const (
	Hit      Outcome = "hit"
	Stale    Outcome = "stale"
	Miss     Outcome = "miss"
	Follower Outcome = "follower"
	Bypass   Outcome = "bypass"
	Skipped  Outcome = "skipped"
	Refused  Outcome = "refused"
)

// Reasons that refine an outcome.
const (
	FromMemory      = "memory"
	FromRedis       = "redis"
	WhileRevalidate = "stale-while-revalidate"
	IfError         = "stale-if-error"
	Uncached        = "uncached" // a bypass through a chain without a cache
	DryRun          = "dry-run"
	Check           = "check"
	Suspended       = "suspended"
	GaveUp          = "gave-up"
)

// Why a request found nothing to be served. Where its response was not stored either, a miss has that reason instead.
const (
	Cold        = "cold"
	Variant     = "variant"
	Expired     = "expired"
	Invalidated = "invalidated"
	Evicted     = "evicted"
	Reload      = "reload"
)

// A Label names one way for a request to end. All parts come from fixed sets.
type Label struct {
	Outcome Outcome
	Reason  string
	// Predicted is how a dry run found that it would have ended.
	Predicted Outcome
	// Write reports a request that was not a read.
	Write bool
}

// MemoryHit is the label of most requests.
var MemoryHit = Label{Outcome: Hit, Reason: FromMemory}

// Counts are one route's counters. A memory hit touches only the atomic ones. The zero value is ready.
type Counts struct {
	NotModified, Runs, Refreshes, FailedRefreshes, Mismatches, DryMismatches atomic.Uint64
	Timer                                                                    Timer

	hits   atomic.Uint64
	mu     sync.Mutex // guards others
	others map[Label]uint64
}

// Count counts one request.
func (c *Counts) Count(label Label, handlerRan, notModified bool) {
	if handlerRan {
		c.Runs.Add(1)
	}
	if notModified {
		c.NotModified.Add(1)
	}
	if label == MemoryHit {
		c.hits.Add(1)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.others == nil {
		c.others = map[Label]uint64{}
	}
	c.others[label]++
}

// Requests returns how many requests have ended in each way.
func (c *Counts) Requests() map[Label]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := map[Label]uint64{MemoryHit: c.hits.Load()}
	maps.Copy(counts, c.others)
	return counts
}

// Total returns how many requests have ended.
func (c *Counts) Total() (total uint64) {
	for _, n := range c.Requests() {
		total += n
	}
	return total
}
