package admit

import (
	"hash/maphash"
	"maps"
)

const (
	// maxBaselines bounds the routes that have a baseline, and the tenants within
	// routes. Further routes share one, and further tenants use their route's.
	maxBaselines = 1000
	// memory is the most samples that a baseline is the mean of.
	memory = 400
	// wellKnown is how many samples make a baseline trustworthy.
	wellKnown = 50
	// shortMemory is what its past counts for once it has been found wrong.
	shortMemory = 16
)

// A baseline is a mean latency while the origin is not congested.
type baseline struct {
	mean   float64 // in seconds
	weight float64 // how many samples stand behind it
}

func (b *baseline) known() bool { return b != nil && b.weight >= fewSamples }

func (b *baseline) learn(seconds float64) {
	if b != nil {
		b.weight = min(b.weight+1, memory)
		b.mean += (max(seconds, instant) - b.mean) / b.weight
	}
}

// A class is the runs of one tenant on one route. Fair shares change the mix of
// tenants as the limit moves, and with the route's baseline alone that would
// look like a change in the origin.
type class struct {
	route  *baseline
	tenant *baseline // nil if there is none
}

// baseline returns the better of the two, which may not be known yet.
func (c class) baseline() *baseline {
	if c.tenant.known() {
		return c.tenant
	}
	return c.route
}

// A tenantID is a hash of a tenant's name, which a client may make long. It is zero for no name.
type tenantID uint64

var tenantSeed = maphash.MakeSeed()

func idOf(tenant string) tenantID {
	if tenant == "" {
		return 0
	}
	return tenantID(maphash.String(tenantSeed, tenant))
}

type classKey struct {
	route  *baseline
	tenant tenantID
}

type baselines struct {
	routes  map[Route]*baseline
	tenants map[classKey]*baseline
}

func (b *baselines) of(route Route, tenant tenantID) class {
	if b.routes[route] == nil && len(b.routes) >= maxBaselines {
		route = Route{}
	}
	if b.routes[route] == nil {
		b.routes[route] = new(baseline)
	}
	key := classKey{b.routes[route], tenant}
	if tenant != 0 && b.tenants[key] == nil && len(b.tenants) < maxBaselines {
		b.tenants[key] = new(baseline)
	}
	return class{key.route, b.tenants[key]}
}

// prune makes room in a full table of tenants: it halves every weight, and drops
// the tenants that are too rare to stay known.
func (b *baselines) prune() {
	if len(b.tenants) >= maxBaselines {
		maps.DeleteFunc(b.tenants, func(_ classKey, tenant *baseline) bool {
			tenant.weight /= 2
			return !tenant.known()
		})
	}
}

// meet learns the baselines that are not known yet, from runs that were slowed by so much.
func meet(samples []sample, slowdown float64) {
	for _, s := range samples {
		for _, b := range []*baseline{s.route, s.tenant} {
			if !s.failed && b != nil && (!b.known() || !s.compared && b == s.route || !s.own && b == s.tenant) {
				b.learn(s.took / slowdown)
			}
		}
	}
}

// vouch goes on learning young baselines, if the runs that have well-known ones were not slowed.
func vouch(samples []sample) {
	var n, took, expected float64
	for _, s := range samples {
		if s.baseline().weight >= wellKnown && (s.own || s.tenant == nil) {
			n, took, expected = n+1, took+s.took, expected+s.expected
		}
	}
	if n < 2*fewSamples || took > 1.15*expected {
		return
	}
	for _, s := range samples {
		if b := s.baseline(); s.compared && !s.failed && b.weight < wellKnown {
			b.learn(s.took)
		}
	}
}

// refine adds uncongested runs to their baselines, in which older runs then count for at most so many.
func refine(samples []sample, past float64) {
	for _, s := range samples {
		s.route.weight = min(s.route.weight, past)
		if s.tenant != nil {
			s.tenant.weight = min(s.tenant.weight, past)
		}
	}
	for _, s := range samples {
		if !s.failed {
			s.route.learn(s.took)
			s.tenant.learn(s.took)
		}
	}
}

// rebase replaces the baselines of a round's runs, which were slowed by so much.
// Tenants that took no part in it fall back to their routes.
func (b *baselines) rebase(samples []sample, slowdown float64) {
	type sum struct{ took, n float64 }
	sums := map[*baseline]sum{}
	for _, s := range samples {
		for _, base := range []*baseline{s.route, s.tenant} {
			sums[base] = sum{sums[base].took + s.took, sums[base].n + 1}
		}
	}
	for base, s := range sums {
		if base.known() {
			// A route with few samples moves mostly as the others did.
			const prior = 4
			base.mean = max((prior*base.mean*slowdown+s.took)/(prior+s.n), instant)
			base.weight = fewSamples + s.n
		}
	}
	maps.DeleteFunc(b.tenants, func(_ classKey, tenant *baseline) bool { return sums[tenant].n == 0 })
}
