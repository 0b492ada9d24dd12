// Package cache holds stored responses: in [Memory], and behind that in the fleet.
// A [Query] is one request's view of both, and a [Refresher] schedules refreshes.
package cache

import (
	"context"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/route"
)

// A Query is one request's view of the cache.
type Query struct {
	Memory *Memory
	// Fleet is nil if there is none, or if responses are not stored.
	Fleet   fleet.Conn
	Key     string
	Request cachekey.Request
	// Policy judges an entry from another node, whose settings may differ.
	Policy *entry.Policy
	// Route is given to entries from Redis, to count their hits.
	Route *route.Route
	// Refreshing reports that the query is to replace a stale entry, so only a fresh one satisfies it.
	Refreshing bool
}

// Find returns what memory holds now.
func (q *Query) Find() Found {
	var buf [512]byte
	return q.Memory.Find(append(buf[:0], q.Key...), &q.Request)
}

// VariantKey returns the key of the request's variant, among responses that vary by the given inputs.
func (q *Query) VariantKey(vary []string) string {
	if len(vary) == 0 {
		return q.Key
	}
	return cachekey.VariantKey(q.Key, vary, string(q.Request.AppendVariant(nil, vary)))
}

// Satisfies reports whether found makes a handler run needless.
func (q *Query) Satisfies(found Found) bool {
	return found.Fresh() || !q.Refreshing && found.CanServeStale()
}

// A FleetResult is how a search in the fleet has ended.
type FleetResult struct {
	Answer fleet.Answer
	Lease  fleet.Lease
	// Found is the accepted entry, which reflects the invalidations up to Seq.
	Found Found
	Seq   uint64
}

// SearchFleet looks in Redis, and brings what it finds into memory. If search
// has a Hold, it contends for the key's lease, and may wait for another node's run.
func (q *Query) SearchFleet(ctx context.Context, search fleet.Search) (res FleetResult) {
	search.Accept = func(stored entry.Response, seq uint64) bool {
		e := entry.New(stored, seq, q.Route)
		if !q.Policy.Allows(e) || q.Memory.distrusts(&stored) || e.For(&q.Request, q.Memory.log) != e {
			return false
		}
		offered, matches := Found{Entry: e, Age: time.Since(e.GeneratedAt)}, e.Matches(&q.Request)
		// Another variant is accepted only under the bare key. The caller learns the Vary from it, and searches again.
		if !matches && (search.Key != q.Key || q.Refreshing || !cachekey.CanCompare(e.Vary) || q.Request.Refused(e.Status)) {
			return false
		}
		if held := q.Find(); offered.Fresh() || matches && (held.Entry == nil || offered.Age < held.Age) {
			q.Memory.Apply(q.Key, Change{Entry: e})
		}
		res.Found, res.Seq = offered, seq
		return q.Satisfies(offered)
	}
	res.Answer, res.Lease = q.Fleet.GetOrLease(ctx, search)
	if res.Answer == fleet.HitForPass {
		q.Memory.Apply(q.Key, Change{Pass: PassShared})
	}
	return res
}

// Store makes e the request's entry, and reports whether it was kept. It is then also published under lease, which may be nil.
func (q *Query) Store(e *entry.Entry, pass Pass, lease fleet.Lease) bool {
	change := Change{Request: &q.Request, Began: e.Began, Pass: pass}
	if e.EvictAfter > 0 {
		change.Entry = e
	}
	stored := q.Memory.Apply(q.Key, change)
	if stored && lease != nil {
		// Under the bare key, a node that knows nothing of this URL learns its Vary.
		lease.Publish(&e.Response, q.Key, cachekey.VariantKey(q.Key, e.Vary, e.Variant))
	}
	return stored
}
