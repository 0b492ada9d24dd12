//go:build linux

package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// The service.
const (
	nodes    = 3
	poolSize = 6 // database connections of each node
	ttl      = 15 * time.Second
	// patience is how long a request waits for a connection before it gets 503.
	patience = 500 * time.Millisecond
	// A query sums up the reviews of a product's brand, and then waits as if for a disk.
	brands      = 500
	reviewsEach = 500
	usualWait   = 3 * time.Millisecond
	slowWait    = 30 * time.Millisecond
)

// The load.
const (
	products   = 50_000
	popular    = 100 // the most read products, which have the lowest numbers
	skew       = 1.2 // of Zipf's law
	writeEvery = 500 // requests
	// A burst asks for one cold product, and a surge for as many different ones.
	coldProduct = products
	burstSize   = 1000
	burstLength = 100 * time.Millisecond
	// A crawler asks the slow database for so many cold products at once.
	crawlSize   = 6 * poolSize * nodes
	lastProduct = coldProduct + burstSize + crawlSize
)

type phase int

const (
	warmUp phase = iota // which is not measured
	steady
	coldBurst
	coldSurge
	slowDatabase
	bulkInvalidation
	redisFrozen
	redisKilled
	recovery
	phases
)

func (p phase) String() string {
	return [...]string{"warm-up", "steady", "burst", "surge", "slow DB", "purge", "Redis frozen", "Redis killed", "recovery"}[p]
}

type plan struct {
	rate int
	// phase is how long each lasts, but for the two of the outage, and recovery.
	phase, outage time.Duration
}

var (
	fullPlan  = plan{rate: 3000, phase: 4 * time.Second, outage: 20 * time.Second}
	shortPlan = plan{rate: 500, phase: time.Second, outage: 12 * time.Second}
)

// start returns when a phase begins, and for phases when the last one ends.
func (p plan) start(of phase) (at time.Duration) {
	for ph := range of {
		switch ph {
		case redisFrozen, redisKilled:
			at += p.outage / 2
		case recovery: // which must outlast catchUp, or that promise would go unchecked
			at += catchUp + 2*time.Second
		default:
			at += p.phase
		}
	}
	return at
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
	zipf := rand.NewZipf(rng, skew, 1, products-1)
	var all []request
	for due := time.Duration(0); due < p.start(phases); due += time.Duration(rng.ExpFloat64() * float64(time.Second) / float64(p.rate)) {
		r := request{due: due, node: rng.IntN(nodes), product: int(zipf.Uint64())}
		if len(all)%writeEvery == writeEvery-1 {
			r.kind = write
		}
		all = append(all, r)
	}
	for i := range burstSize {
		offset := burstLength * time.Duration(i) / burstSize
		all = append(all,
			request{due: p.start(coldBurst) + offset, node: i % nodes, product: coldProduct},
			request{due: p.start(coldSurge) + offset, node: i % nodes, product: coldProduct + 1 + i})
	}
	all = append(all, request{due: p.start(bulkInvalidation), kind: writeAll})
	for i := range crawlSize {
		all = append(all, request{due: p.start(slowDatabase) + p.phase/2, node: i % nodes, product: lastProduct - i})
	}
	slices.SortStableFunc(all, func(a, b request) int { return cmp.Compare(a.due, b.due) })
	return all
}
