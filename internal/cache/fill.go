// Package cache holds stored responses: in [Memory], and behind that in the fleet.
// A [Fill] is one attempt to get a response that memory lacks, and a [Refresher]
// schedules such attempts in the background.
package cache

import (
	"context"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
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
	// Route counts the hits on what the query brings into memory.
	Route *route.Route
	// Refreshing reports that a stale entry will not do.
	Refreshing bool
}

// Find returns what memory holds now.
func (q *Query) Find() Found {
	var buf [512]byte
	return q.Memory.Find(append(buf[:0], q.Key...), &q.Request)
}

// VariantKey returns the key of the request's variant, among responses that vary on the given headers.
func (q *Query) VariantKey(vary []string) string {
	return cachekey.VariantKey(q.Key, vary, string(q.Request.AppendVariant(nil, vary)))
}

func (q *Query) satisfiedBy(found Found) bool {
	return found.Fresh() || !q.Refreshing && found.CanServeStale()
}

// A Fill is one attempt to get a response. It owns the invalidation number, the
// expired entry and the fleet's lease. Whoever begins one must defer [Fill.End].
type Fill struct {
	query *Query
	// Seq is the latest invalidation that the response will reflect. It is read
	// before Found is, so an invalidation that Found has missed has a later number.
	Seq uint64
	// Found is the best entry so far, and Tier is where it came from.
	Found Found
	Tier  string
	// HitForPass reports that another node's response could not be shared.
	HitForPass bool

	lease  fleet.Lease // nil without a fleet
	ending fleet.Ending
}

// Begin begins a Fill, and looks in memory again. That closes this gap:
//
//  1. A misses, and leads a flight.
//  2. B misses.
//  3. A stores its entry, and its flight ends.
//  4. B finds no flight, and leads one. Without a second look it would run the handler again.
func (q *Query) Begin() Fill {
	f := Fill{query: q, Tier: counters.FromMemory, ending: fleet.Failed}
	if q.Fleet != nil {
		f.lease = q.Fleet.WriteOnly(q.Key)
	}
	f.look()
	return f
}

func (f *Fill) look() {
	f.Seq = f.query.Memory.log.Seq()
	f.Found = f.query.Find()
}

// Recheck reports whether what Begin found, or else what Redis has, makes a handler run needless.
// If search has a Hold it contends for the key's lease, and may wait for another node's run.
func (f *Fill) Recheck(ctx context.Context, search fleet.Search) bool {
	q := f.query
	if done := q.satisfiedBy(f.Found); done || q.Fleet == nil {
		return done
	}
	search.Accept = func(stored entry.Response, seq uint64) bool {
		e := entry.New(stored, seq, q.Route)
		if !q.Policy.Allows(e) || q.Memory.distrusts(&stored) || e.For(&q.Request, q.Memory.log) != e {
			return false
		}
		offered, matches := Found{Entry: e, Age: time.Since(e.GeneratedAt)}, e.Matches(&q.Request)
		// Another variant is of use only under the bare key, where it teaches us the Vary.
		if !matches && search.Key != q.Key {
			return false
		}
		if held := q.Find(); offered.Fresh() || matches && (held.Entry == nil || offered.Age < held.Age) {
			q.Memory.Apply(q.Key, Change{Entry: e})
		}
		f.Found, f.Seq = offered, seq
		return q.satisfiedBy(offered)
	}
	var answer fleet.Answer
	answer, f.lease = q.Fleet.GetOrLease(ctx, search)
	switch answer {
	case fleet.Accepted:
		f.Tier = counters.FromRedis
		return true
	case fleet.HitForPass:
		f.HitForPass = true
		q.Memory.Apply(q.Key, Change{HitForPass: true})
	case fleet.Run:
	}
	f.look() // time has passed
	return false
}

// Store makes e the key's entry, and reports whether it was kept. With hitForPass
// it may only be revalidated, so requests still do not wait for each other.
func (f *Fill) Store(e *entry.Entry, hitForPass bool) bool {
	q := f.query
	change := Change{Request: &q.Request, Began: e.Began, HitForPass: hitForPass}
	if e.EvictAfter > 0 {
		change.Entry = e
	} else {
		f.ending = fleet.Unstored
	}
	stored := q.Memory.Apply(q.Key, change)
	if stored && f.lease != nil {
		// Under the bare key, a node that knows nothing of this URL learns its Vary.
		f.lease.Publish(&e.Response, q.Key, cachekey.VariantKey(q.Key, e.Vary, e.Variant))
	}
	return stored
}

// MarkHitForPass records that the run which began at the given time cannot be shared.
// It ends the Fill at once, so that other nodes do not wait for the rest of a stream.
func (f *Fill) MarkHitForPass(began time.Time) {
	f.query.Memory.Apply(f.query.Key, Change{Request: &f.query.Request, Began: began, HitForPass: true})
	f.ending = fleet.Unshareable
	f.End()
}

// End frees the lease, unless an entry has taken its place. It may be called again.
func (f *Fill) End() {
	if f.lease != nil {
		f.lease.End(f.ending)
	}
}

// WouldStore reports whether Store would keep e now, unless a later run has overtaken it.
func (f *Fill) WouldStore(e *entry.Entry) bool {
	return e.EvictAfter > 0 && f.query.Memory.log.Check(&e.Checkpoint, e.Tags) != invalidation.Invalid
}
