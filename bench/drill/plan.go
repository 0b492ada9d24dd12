//go:build linux

package main

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

// The service.
const (
	nodes    = 3
	poolSize = 6  // database connections of each node
	ceiling  = 18 // doorstep's, on each node
	ttl      = time.Minute
	// patience is how long a request waits for a connection before it gets 503.
	patience = 500 * time.Millisecond
	// A query sums up a product's reviews, and then waits as if for a disk.
	reviewsEach = 500
	usualWait   = 3 * time.Millisecond
	slowWait    = 30 * time.Millisecond
)

// The load.
const (
	products    = 500
	skew        = 1.2 // of Zipf's law
	writeEvery  = 500 // requests
	coldProduct = products
	burstSize   = 1000
	burstLength = 100 * time.Millisecond
	// A crawler asks the slow database for so many cold products at once, which puts the ceiling to the test.
	crawlSize   = 2 * ceiling * nodes
	lastProduct = coldProduct + crawlSize
)

type phase int

const (
	warmUp phase = iota // which is not measured
	steady
	coldBurst
	bulkInvalidation
	slowDatabase
	redisFrozen
	redisKilled
	recovery
	phases
)

func (p phase) String() string {
	return [...]string{"warm-up", "steady", "cold burst", "bulk invalidation", "slow database", "Redis frozen", "Redis killed", "recovery"}[p]
}

type plan struct {
	rate  int
	phase time.Duration
}

func (p plan) check() error {
	if p.rate < 100 || p.rate > 20_000 || p.phase < time.Second || p.phase > time.Minute {
		return errors.New("give a -rate from 100 to 20000, and a -phase from 1s to 1m")
	}
	return nil
}

// start returns when a phase begins, and for phases when the last one ends.
func (p plan) start(of phase) time.Duration {
	if of == phases { // recovery must outlast catchUp, or that promise would go unchecked
		return p.start(recovery) + max(p.phase, catchUp+time.Second)
	}
	return time.Duration(of) * p.phase
}

type kind uint8

const (
	read kind = iota
	write
	writeAll
)

// A request is sent when it is due, whatever has become of those before it.
type request struct {
	due           time.Duration
	kind          kind
	node, product int
}

// requests returns the load, which is the same each time.
func (p plan) requests() []request {
	rng := rand.New(rand.NewPCG(1, 2))
	popular := rand.NewZipf(rng, skew, 1, products-1)
	var all []request
	for due := time.Duration(0); due < p.start(phases); due += time.Duration(rng.ExpFloat64() * float64(time.Second) / float64(p.rate)) {
		r := request{due: due, node: rng.IntN(nodes), product: int(popular.Uint64())}
		if len(all)%writeEvery == writeEvery-1 {
			r.kind = write
		}
		all = append(all, r)
	}
	for i := range burstSize {
		all = append(all, request{due: p.start(coldBurst) + burstLength*time.Duration(i)/burstSize, node: i % nodes, product: coldProduct})
	}
	all = append(all, request{due: p.start(bulkInvalidation), kind: writeAll})
	for i := range crawlSize {
		all = append(all, request{due: p.start(slowDatabase) + p.phase/2, node: i % nodes, product: lastProduct - i})
	}
	slices.SortStableFunc(all, func(a, b request) int { return cmp.Compare(a.due, b.due) })
	return all
}
