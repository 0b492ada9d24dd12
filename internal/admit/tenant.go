package admit

import (
	"hash/maphash"
	"math"
)

// scaleSamples is how many answers give a tenant its first scale.
const scaleSamples = 8

// Names are kept as hashes, since a client may make them long.
var hashSeed = maphash.MakeSeed()

// A tenant has a scale: the cost of its runs over that of their route's. Samples are divided by it. Fair
// shares change the mix of tenants as the limit moves, which would otherwise look like a change in the origin.
type tenant struct {
	hash           uint64
	votes, samples int
	scale          float64
}

// tenants is a table of a route's most frequent tenants.
type tenants [256]tenant

// tenantOf returns nil for a request without a tenant, or whose place in the table a more frequent one has.
func (r *route) tenantOf(name string) *tenant {
	if name == "" {
		return nil
	}
	if r.tenants == nil {
		r.tenants = new(tenants)
	}
	hash := maphash.String(hashSeed, name)
	t := &r.tenants[hash%uint64(len(r.tenants))]
	if t.votes == 0 {
		*t = tenant{hash: hash}
	}
	if t.hash != hash {
		t.votes--
		return nil
	}
	t.votes = min(t.votes+1, 2*scaleSamples)
	return t
}

func (t *tenant) isScaled() bool { return t != nil && t.samples >= scaleSamples }

func (t *tenant) currentScale() float64 {
	if t.isScaled() {
		return max(t.scale, 0.001)
	}
	return 1
}

// addFirst takes one of a tenant's first answers, as a multiple of its route's latency.
func (t *tenant) addFirst(ratio float64) {
	t.samples++
	if t.scale += (ratio - t.scale) / float64(t.samples); t.isScaled() && t.scale > 0.5 && t.scale < 2 {
		t.scale = 1 // so few do not show a small difference
	}
}

// rescale compares each answer with the others of its batch. That fixes only the ratios of the
// scales, so outside a limit they are also drawn toward 1, which keeps the baseline in seconds.
func (r *route) rescale(b *batch) {
	var answers reading
	for _, s := range b.samples {
		if s.outcome == succeeded {
			answers.add(reading{count: 1, took: min(s.took, b.clip)})
		}
	}
	for _, s := range b.samples {
		if t := s.tenant; t.isScaled() && s.outcome == succeeded {
			change := (min(s.took, b.clip)/answers.latency() - 1) / 80
			if r.limit == nil {
				change -= math.Log(s.scale) / 16384
			}
			t.scale = t.currentScale() * math.Exp(change)
		}
	}
}
