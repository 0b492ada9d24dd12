package advice

import (
	"cmp"
	"math"
	"slices"

	"github.com/doorstep/doorstep/internal/counters"
)

// The evidence is pairs of requests. Two requests with equal responses show how many hits their differing
// inputs have cost. Two requests for one page, whatever their responses, show whether an input is safe to ignore.

const (
	// minSeen is how many samples must have had an input before it counts as common, or as new on every request.
	minSeen = 16
	// minProofs is how many pairs for one page must have had equal responses before a line is offered.
	minProofs = 10
	// maxSets bounds notes.differed. A route that reaches it gets no more lines, since evidence against them would be lost.
	maxSets = 64
)

// windows holds a number of requests for the current window, and for the one before.
type windows [2]float64

func (w windows) sum() float64 { return w[0] + w[1] }

type tally struct {
	lost    windows // the hits that it has cost; several inputs of one kind divide a hit
	blocked windows // the requests that had it as a cookie or a credential, or with a new value
	size    int     // of the largest body

	seen, fresh int // the samples that had it, and those in which its value was not a recent one
	recent      [32]uint64
	equal       int // the pairs that differed in it, and had equal responses
	proofs      int // of those, the pairs for one page that differed in nothing known to choose the response
}

func (t *tally) isUnique() bool { return t.seen > 0 && t.fresh*10 >= t.seen*9 }

// tallyLocked returns the cause's tally. A new one may take the place of the rarest.
func (n *notes) tallyLocked(c cause) *tally {
	if n.tallies[c] != nil {
		return n.tallies[c]
	}
	if len(n.tallies) >= maxNames {
		rarest, least := cause{}, math.Inf(1)
		for c, t := range n.tallies {
			if use := float64(t.seen) + t.lost[0]; use < least || use == least && cmp.Or(cmp.Compare(c.name, rarest.name), cmp.Compare(c.kind, rarest.kind)) < 0 {
				rarest, least = c, use
			}
		}
		delete(n.tallies, rarest)
	}
	n.tallies[c] = new(tally)
	return n.tallies[c]
}

func (n *notes) chooses(c cause) bool {
	choosers := n.choosers.Load()
	return choosers != nil && (*choosers)[c]
}

// compareLocked counts a request's inputs, and pairs it with earlier ones.
func (n *notes) compareLocked(sampling Sampling, m *Miss, reason cause) {
	s := newSample(m, reason, n.random)
	var private []cause // its cookies and credentials
	for _, in := range s.inputs {
		t := n.tallyLocked(in.cause)
		fresh := !slices.Contains(t.recent[:], in.value)
		if t.seen++; fresh {
			t.recent[t.fresh%len(t.recent)] = in.value
			t.fresh++
		}
		if in.kind == cookie || in.isCredential() {
			private = append(private, in.cause)
		} else if fresh {
			t.blocked[0] += sampling.weight
		}
	}
	for _, c := range private {
		if c.isCredential() || !slices.ContainsFunc(private, cause.isCredential) { // beside a credential, a cookie costs nothing
			n.tallyLocked(c).blocked[0] += sampling.weight
		}
	}
	if earlier, weight := n.byResponse.meet(s.responseKey, s, sampling.weight, n.random); earlier != nil && earlier.response == s.response {
		n.chargeLocked(s.differing(earlier), weight)
	}
	switch earlier, _ := n.byPage.meet(sampling.page, s, sampling.weight, n.random); {
	case earlier == nil:
	case m.Reason == counters.Invalidated:
		n.weighLocked(earlier, s, []cause{reason}, nil)
	case n.advisor.Log.Settling(earlier.at, m.Response.Tags).At.IsZero(): // no write has come between them
		n.weighLocked(earlier, s, s.differing(earlier), private)
	}
	n.findChoosersLocked()
}

// chargeLocked counts lost hits against the inputs in which two requests with equal responses differed.
// If one input is new on every request, only its kind is charged: ignoring the others would gain nothing.
func (n *notes) chargeLocked(differing []cause, weight float64) {
	count, unique := map[string]float64{}, map[string]bool{}
	for _, c := range differing {
		t := n.tallyLocked(c)
		t.equal++
		if count[c.kind]++; t.isUnique() || !c.splitsEntries() {
			unique[c.kind] = true
		}
	}
	for _, c := range differing {
		if c.splitsEntries() && (len(unique) == 0 || unique[c.kind]) {
			n.tallyLocked(c).lost[0] += weight / count[c.kind]
		}
	}
}

// weighLocked takes two requests for one page as evidence for or against ignoring what they differed in.
func (n *notes) weighLocked(earlier, s *sample, differing, private []cause) {
	stillPrivate := func(c cause) bool { return c.isCredential() || n.chooses(c) || n.tallyLocked(c).equal == 0 }
	switch {
	case earlier.response == s.response && !slices.ContainsFunc(differing, n.chooses) && !slices.ContainsFunc(private, stillPrivate):
		for _, c := range differing {
			n.tallyLocked(c).proofs++
		}
	case !earlier.response.Differs(s.response), len(differing) == 0, len(n.differed) == maxSets:
	case !slices.ContainsFunc(n.differed, func(set []cause) bool { return isSubset(set, differing) }):
		n.differed = append(slices.DeleteFunc(n.differed, func(set []cause) bool { return isSubset(differing, set) }), differing)
	}
}

func isSubset(part, whole []cause) bool {
	return !slices.ContainsFunc(part, func(c cause) bool { return !slices.Contains(whole, c) })
}

// findChoosersLocked decides which inputs choose the response. In each set of inputs that came with different
// responses, that is the one that came with equal responses least often, or all of those that tie. An input
// with few samples does not set that minimum, or a common input that chooses the response could pass as harmless.
func (n *notes) findChoosersLocked() {
	if len(n.differed) == 0 {
		return
	}
	choosers := map[cause]bool{}
	for _, set := range n.differed {
		least := math.MaxInt
		for _, c := range set {
			if t := n.tallies[c]; t != nil && t.seen >= minSeen {
				least = min(least, t.equal)
			}
		}
		for _, c := range set {
			if t := n.tallies[c]; t == nil || t.equal <= least {
				choosers[c] = true
			}
		}
	}
	n.choosers.Store(&choosers)
}
