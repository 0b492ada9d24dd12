// Package metrics exports a door's statistics to Prometheus.
//
//	prometheus.MustRegister(metrics.NewCollector(door))
//
// The series are named doorstep_*, and are read from the door on each scrape.
// For a second door, use [prometheus.WrapRegistererWith] to tell the two apart.
package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/doorstep/doorstep"
)

// NewCollector returns a collector of the door's statistics.
func NewCollector(door *doorstep.Door) prometheus.Collector { return collector{door} }

type collector struct{ door *doorstep.Door }

type series struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

var all []series

func define(name, help string, labels ...string) series {
	s := series{prometheus.NewDesc("doorstep_"+name, help, labels, nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		s.kind = prometheus.CounterValue
	}
	all = append(all, s)
	return s
}

var (
	requests     = define("requests_total", "Requests, by how they ended.", "route", "outcome", "reason")
	notModified  = define("not_modified_total", "304 responses that the door sent.", "route")
	handlerRuns  = define("handler_runs_total", "Handler runs, background refreshes included.", "route")
	refreshes    = define("refreshes_total", "Handler runs in the background.", "route")
	failed       = define("failed_refreshes_total", "Refreshes that ended in an error, a panic, a time-out or a refusal.", "route")
	runSeconds   = define("handler_seconds", "How long handler runs took.", "route")
	running      = define("handlers_running", "Handler runs in progress.", "route")
	peakRunning  = define("handlers_running_peak", "The most handler runs that have been in progress at once.", "route")
	suspended    = define("suspended", "1 for a route whose caching is suspended.", "route")
	loadMultiple = define("load_multiple", "Requests per handler run since the start.", "route")
	mismatched   = define("mismatches_total", "Stored responses that were found to differ from the handler's, in a dry run too.", "route")
	dryRequests  = define("dry_run_requests_total", "Requests in a dry run, by how they would have ended.", "route", "outcome")
	mismatches   = define("dry_run_mismatches_total", "Requests that a live chain would have given another response.", "route")

	memory      = define("memory_bytes", "Size of the stored responses.")
	memoryLimit = define("memory_limit_bytes", "Limit on the size of the stored responses.")
	evictions   = define("evictions_total", "URLs dropped to stay within the memory limit.")
	forgotten   = define("forgotten_total", "Responses dropped because the log of invalidations had forgotten too much.")
	ceiling     = defineCeiling("ceiling_")
	dryCeiling  = defineCeiling("dry_run_ceiling_")
	flights     = define("flights", "Shared handler runs in progress.")
	breakerOpen = define("breaker_open", "1 while the node has given up on Redis.")
	unshared    = define("unshared_total", "Look-ups, leases and entries that did not get through to Redis.", "reason")
)

type ceilingSeries struct{ used, size, peak, waiting, waits, waited series }

func defineCeiling(prefix string) ceilingSeries {
	return ceilingSeries{
		used:    define(prefix+"used", "Handler runs at work under a ceiling."),
		size:    define(prefix+"size", "Handler runs that the ceilings allow."),
		peak:    define(prefix+"peak", "The most handler runs that have been at work at once."),
		waiting: define(prefix+"waiting", "Requests that wait for a slot."),
		waits:   define(prefix+"waits_total", "Requests that have waited for a slot."),
		waited:  define(prefix+"wait_seconds_total", "Time that requests have waited for a slot."),
	}
}

func (c ceilingSeries) collect(ch chan<- prometheus.Metric, s doorstep.CeilingStats) {
	emit(ch, c.used, s.CeilingUsed)
	emit(ch, c.size, s.CeilingSize)
	emit(ch, c.peak, s.CeilingPeak)
	emit(ch, c.waiting, s.CeilingWaiting)
	emit(ch, c.waits, s.CeilingWaits)
	emit(ch, c.waited, s.CeilingWaited.Seconds())
}

func (collector) Describe(ch chan<- *prometheus.Desc) {
	for _, s := range all {
		ch <- s.desc
	}
}

func emit[N uint64 | int | float64](ch chan<- prometheus.Metric, s series, value N, labels ...string) {
	ch <- prometheus.MustNewConstMetric(s.desc, s.kind, float64(value), labels...)
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	stats := c.door.Stats()
	for route, counts := range stats.Routes {
		collectRoute(ch, strings.ToValidUTF8(route, "?"), counts)
	}
	for _, route := range stats.Suspended {
		emit(ch, suspended, 1, strings.ToValidUTF8(route, "?"))
	}
	emit(ch, memory, stats.MemoryBytes)
	emit(ch, memoryLimit, stats.MemoryLimit)
	emit(ch, evictions, stats.Evictions)
	emit(ch, forgotten, stats.Forgotten)
	ceiling.collect(ch, stats.CeilingStats)
	if stats.DryRunCeiling.CeilingSize > 0 {
		dryCeiling.collect(ch, stats.DryRunCeiling)
	}
	emit(ch, flights, stats.Flights)
	open := 0
	if stats.BreakerOpen {
		open = 1
	}
	emit(ch, breakerOpen, open)
	for reason, n := range stats.Unshared {
		emit(ch, unshared, n, reason)
	}
}

func collectRoute(ch chan<- prometheus.Metric, route string, c doorstep.Counts) {
	ended := func(n uint64, outcome doorstep.Outcome, reason string) {
		emit(ch, requests, n, route, string(outcome), reason)
	}
	ended(c.MemoryHits, doorstep.Hit, "memory")
	ended(c.RedisHits, doorstep.Hit, "redis")
	ended(c.Stale, doorstep.Stale, "")
	ended(c.Followers-c.GaveUp, doorstep.Follower, "")
	if c.GaveUp > 0 {
		ended(c.GaveUp, doorstep.Follower, "gave-up")
	}
	ended(c.Skipped, doorstep.Skipped, "")
	ended(c.MissReasons["cold"], doorstep.Miss, "cold") // so that there is a series before the first miss
	for reason, n := range c.MissReasons {
		if reason != "cold" {
			ended(n, doorstep.Miss, reason)
		}
	}
	for reason, n := range c.Bypasses {
		ended(n, doorstep.Bypass, reason)
	}
	for layer, n := range c.Refusals {
		ended(n, doorstep.Refused, layer)
	}
	emit(ch, notModified, c.NotModified, route)
	emit(ch, handlerRuns, c.HandlerRuns, route)
	emit(ch, refreshes, c.Refreshes, route)
	emit(ch, failed, c.FailedRefreshes, route)
	emit(ch, mismatched, c.Mismatched, route)
	emit(ch, loadMultiple, c.LoadMultiple(), route)
	emit(ch, running, c.Running, route)
	emit(ch, peakRunning, c.PeakRunning, route)
	buckets := map[float64]uint64{}
	for bound, n := range c.RunTimes.AtMost {
		buckets[bound.Seconds()] = n
	}
	ch <- prometheus.MustNewConstHistogram(runSeconds.desc, c.RunTimes.Count, c.RunTimes.Sum.Seconds(), buckets, route)

	if dry := c.DryRun; dry.Requests > 0 {
		emit(ch, dryRequests, dry.Hits, route, string(doorstep.Hit))
		emit(ch, dryRequests, dry.Followers, route, string(doorstep.Follower))
		emit(ch, dryRequests, dry.Shed, route, string(doorstep.Refused))
		emit(ch, dryRequests, dry.Runs, route, string(doorstep.Miss))
		emit(ch, mismatches, dry.Mismatches, route)
	}
}
