package middleware

import (
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/route"
)

// Stats is what a node has done since it started.
type Stats struct {
	// Counts is the sum over all routes.
	Counts
	// Routes has the counts of each route pattern. Requests that matched none are under "(unmatched)".
	Routes map[string]Counts
	// Suspended lists the routes that are suspended, in order.
	Suspended []string

	// MemoryBytes is the size of the stored responses, of at most MemoryLimit.
	// Evictions counts the URLs that were dropped to stay within it.
	MemoryBytes, MemoryLimit, Evictions uint64
	// Forgotten counts the responses, in memory or from Redis, that were dropped only
	// because too many other invalidations had come since they were last in use.
	Forgotten uint64
	// CeilingStats is the sum over the live ceilings, and DryRunCeiling over those of dry runs.
	CeilingStats
	DryRunCeiling CeilingStats
	// Ceilings has each live ceiling by itself. The list only grows, so an index always means the same one.
	Ceilings []CeilingState
	// Flights is the shared handler runs in progress.
	Flights int
	// BreakerOpen reports that the node has given up on Redis for now.
	BreakerOpen bool
	// Unshared counts the look-ups, leases and entries that did not get through to
	// Redis, each of which may cost the fleet a handler run. It is by reason:
	// "breaker", "behind", "slow", "queue" or "error".
	Unshared map[string]uint64

	// Mismatches are the latest 100, oldest first.
	Mismatches []Mismatch
}

// A Mismatch is a request for which the cache had another status, Location or body than the handler gave.
// Dry runs find them, and so does the check of [Config.Check], which also drops the entry.
type Mismatch struct {
	Route string
	// Time is when it was found.
	Time time.Time
	// Path is the response's path, without its query. It is empty for a private response.
	Path string
	// Age is how old the stored response was, and Tags are the names that its handler gave it.
	// The tags that pgwatch gave it have no names, so a last element, in brackets, counts them.
	Age  time.Duration
	Tags []string
	// Headers names, never with their values, what differed between this request and the one
	// that the stored response answered. If one of them identifies a user, the route leaks.
	// If none matters, the data changed without an invalidation. Besides headers it may hold
	// "(peer)" for the address, "(query)" for an ignored parameter, and "(unknown)" for another node's entry.
	Headers []string
	// EveryRun reports that the page has since differed on every run, as one with a clock does.
	// It is then not reported again, and its entries are not dropped.
	EveryRun bool
}

// Counts says how requests ended. Each is counted when it ends, and under one
// [Outcome]: a refusal that a stale answer replaced is Stale.
type Counts struct {
	// Requests is the sum of the outcomes.
	Requests uint64

	MemoryHits, RedisHits, Stale, Misses, Followers, Skipped uint64
	// GaveUp counts the Followers whose time ran out, or whose client left, before they had an answer.
	GaveUp uint64
	// MissReasons and Bypasses are by reason, and Refusals by layer.
	MissReasons, Bypasses, Refusals map[string]uint64

	// NotModified counts the 304s that the door sent, whatever their outcome.
	NotModified uint64
	// HandlerRuns includes the background Refreshes.
	HandlerRuns, Refreshes uint64
	// FailedRefreshes counts those that ended in an error, a panic, a time-out or a refusal.
	FailedRefreshes uint64
	// RunTimes says how long the handler runs took.
	RunTimes RunTimes
	// Running is the handler runs in progress, and PeakRunning the most that one route has had at once.
	Running, PeakRunning int
	// Mismatched counts every [Mismatch], of checks and of dry runs, also those that Stats no longer lists.
	Mismatched uint64

	// DryRun is what would have happened to the requests that met a dry run.
	DryRun DryRunCounts
}

// LoadMultiple returns the requests per handler run: how many times its load the
// origin would take without the door.
func (c Counts) LoadMultiple() float64 { return float64(c.Requests) / float64(max(c.HandlerRuns, 1)) }

// HitRate returns the share of the requests that were answered without a handler run of their own:
// hits, stale answers, and followers that did not give up.
func (c Counts) HitRate() float64 {
	return float64(c.MemoryHits+c.RedisHits+c.Stale+c.Followers-c.GaveUp) / float64(max(c.Requests, 1))
}

// RunTimes is a histogram of the times of handler runs that have ended.
type RunTimes struct {
	Count uint64
	Sum   time.Duration
	// AtMost has, for some times from 1 ms to 10 s, the runs that took no longer.
	AtMost map[time.Duration]uint64
}

// Mean returns the mean time, or zero.
func (t RunTimes) Mean() time.Duration { return t.Sum / time.Duration(max(t.Count, 1)) }

func (t *RunTimes) add(timer *counters.Timer) {
	buckets, sum := timer.Ended()
	var count uint64
	for i, n := range buckets {
		count += n
		if i < len(counters.RunBounds) {
			t.AtMost[counters.RunBounds[i]] += count
		}
	}
	t.Count, t.Sum = t.Count+count, t.Sum+sum
}

// DryRunCounts says what a chain would have done, had it been live.
type DryRunCounts struct {
	// Requests is the sum of Hits (stale ones included), Followers, Shed and Runs.
	Requests, Hits, Followers, Shed, Runs uint64
	// Mismatches counts the hits and followers that would have got another body than the handler gave.
	Mismatches uint64
}

// HitRate returns the share of the requests that the cache would have answered.
func (c DryRunCounts) HitRate() float64 { return float64(c.Hits) / float64(max(c.Requests, 1)) }

// Stats returns a copy of the node's statistics.
func (n *Node) Stats() Stats {
	s := Stats{
		Routes:      map[string]Counts{},
		MemoryLimit: uint64(n.config.MaxMemory),
		Mismatches:  n.mismatches.list(),
		Flights:     n.flights.Len(),
		BreakerOpen: n.fleet != nil && n.fleet.BreakerOpen(),
	}
	if n.fleet != nil {
		s.Unshared = n.fleet.Unshared()
	}
	s.Forgotten = n.log.Forgotten()
	s.MemoryBytes, s.Evictions = n.memory.Usage()
	for _, route := range n.routes.All() {
		var c Counts
		c.add(route)
		s.add(route)
		s.Routes[route.Name()] = c
		if route.Suspended.Load() {
			s.Suspended = append(s.Suspended, route.Name())
		}
	}
	slices.Sort(s.Suspended)
	n.mu.Lock()
	defer n.mu.Unlock()
	s.CeilingStats, s.DryRunCeiling = sumGates(n.gates), sumGates(n.dryGates)
	s.Ceilings = listGates(n.gates)
	return s
}

func (c *Counts) add(r *route.Route) {
	if c.Bypasses == nil {
		c.MissReasons, c.Bypasses, c.Refusals = map[string]uint64{}, map[string]uint64{}, map[string]uint64{}
		c.RunTimes.AtMost = make(map[time.Duration]uint64, len(counters.RunBounds))
	}
	c.RunTimes.add(&r.Timer)
	running, peak := r.Timer.Running()
	c.Running, c.PeakRunning = c.Running+running, max(c.PeakRunning, peak)
	c.FailedRefreshes += r.FailedRefreshes.Load()
	c.NotModified += r.NotModified.Load()
	c.HandlerRuns += r.Runs.Load()
	c.Refreshes += r.Refreshes.Load()
	c.Mismatched += r.Mismatches.Load()
	c.DryRun.Mismatches += r.DryMismatches.Load()
	for label, n := range r.Requests() {
		c.Requests += n
		switch label.Outcome {
		case counters.Hit:
			if label.Reason == counters.FromMemory {
				c.MemoryHits += n
			} else {
				c.RedisHits += n
			}
		case counters.Stale:
			c.Stale += n
		case counters.Miss:
			c.Misses += n
			c.MissReasons[label.Reason] += n
		case counters.Follower:
			c.Followers += n
			if label.Reason == counters.GaveUp {
				c.GaveUp += n
			}
		case counters.Skipped:
			c.Skipped += n
		case counters.Bypass:
			c.Bypasses[label.Reason] += n
		case counters.Refused:
			c.Refusals[label.Reason] += n
		}
		c.DryRun.add(label.Predicted, n)
	}
}

func (c *DryRunCounts) add(predicted counters.Outcome, n uint64) {
	switch predicted {
	case counters.Hit:
		c.Hits += n
	case counters.Follower:
		c.Followers += n
	case counters.Refused:
		c.Shed += n
	case counters.Miss:
		c.Runs += n
	default:
		return
	}
	c.Requests += n
}
