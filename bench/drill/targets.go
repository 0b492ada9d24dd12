//go:build linux

package main

import (
	"errors"
	"fmt"
)

// A target is a figure of doorstep's, and the most that it may be.
type target struct {
	name       string
	got, limit float64
}

func (t target) met() bool { return t.got <= t.limit }

// targets holds doorstep's runs against the others.
func targets(noCache, cacheAside, doorstep, watched *history) []target {
	bare, aside, ours := summarise(noCache), summarise(cacheAside), summarise(doorstep)
	away, asideAway := doorstep.during(redisFrozen, redisKilled), cacheAside.during(redisFrozen, redisKilled)
	reads := away.count(func(x exchange) bool { return x.kind == read })
	lost := away.count(func(x exchange) bool { return x.kind == read && unserved(x) })
	return []target{
		{"5xx and 429, with cache-aside's as the limit", float64(ours.count(unserved)), float64(aside.count(unserved))},
		{"p95 against no cache", ours.latency(95) / bare.latency(95), 0.1},
		{"% of reads that fail without Redis", 100 * float64(lost) / float64(reads), 0.1},
		{"handler runs without Redis, against cache-aside", float64(len(away.queries)) / float64(len(asideAway.queries)), 1.0 / 3},
		{"p99 ms without Redis", away.latency(99), 2*doorstep.during(steady, steady).latency(99) + 5},
		{fmt.Sprintf("s late, for the %d most read products", popular), ours.oldestPopular.Seconds(), 7},
		{"s late, for any product with pgwatch", watched.audit().oldest.Seconds(), 1},
	}
}

// missed returns an error that names each target that was not met.
func missed(targets []target) error {
	var errs []error
	for _, t := range targets {
		if !t.met() {
			errs = append(errs, fmt.Errorf("missed a target: %s is %.3f, over %.3f", t.name, t.got, t.limit))
		}
	}
	return errors.Join(errs...)
}
