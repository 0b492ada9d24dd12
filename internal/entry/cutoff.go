package entry

import (
	"slices"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// CutOff returns a copy of r that is fresh until the cutoff at the latest, and
// keeps past it only the stale windows that its strength allows. Browsers are told
// not to reuse the copy, and it is never revalidated: a validator can be too coarse
// to notice the write.
func (r Response) CutOff(c invalidation.Cutoff) Response {
	if c.At.IsZero() {
		return r
	}
	end := c.At.Sub(r.GeneratedAt) // negative if the cutoff came before the response
	r.CutShort, r.Fresh = r.CutShort || end < r.Fresh, min(r.Fresh, end)
	if c.Strength != invalidation.Soft {
		r.IfError = r.Usable() - r.Fresh
		r.WhileRevalidate = min(r.WhileRevalidate, end-r.Fresh)
	}
	if c.Strength == invalidation.Hard {
		r.IfError = min(r.IfError, end-r.Fresh)
	}
	if r.Fresh < 0 {
		r.Lifetime = httpcache.Lifetime{WhileRevalidate: max(r.Fresh+r.WhileRevalidate, 0), IfError: max(r.Fresh+r.IfError, 0)}
	}
	r.EvictAfter = min(r.EvictAfter, r.Usable())

	r.Fields, r.sharesFields = slices.Clone(r.Fields), false
	for i, f := range r.Fields {
		r.Fields[i].Values = httpcache.Curtail(f.Name, f.Values)
	}
	return r
}

// CanRevalidate reports whether the handler may be asked to confirm the response.
// Only then is it kept past its stale windows.
func (r *Response) CanRevalidate() bool { return r.EvictAfter > r.Usable() }

// Expire returns the entry that takes the place of e, which log has found [invalidation.Expired].
func (e *Entry) Expire(log *invalidation.Log) *Entry {
	return e.cutOffAt(log.Expiry(&e.Checkpoint, e.Began, e.Tags, e.Grace))
}

// cutOffAt returns a copy of e that is cut off, and reflects the expiries up to seq.
func (e *Entry) cutOffAt(cutoff invalidation.Cutoff, seq uint64) *Entry {
	next := New(e.CutOff(cutoff), 0, e.Route)
	next.Began, next.Sketch = e.Began, e.Sketch
	next.Checkpoint.Resume(&e.Checkpoint, seq)
	return next
}

// For returns the entry as r may have it. That is e, unless e is untagged and older than a write by r's caller.
// Then it is nil, or, if that write failed, a copy that may only stand in for an error.
func (e *Entry) For(r *cachekey.Request, log *invalidation.Log) *Entry {
	if !r.Private && !r.Nested || e.IsTagged() {
		return e
	}
	switch cutoff := log.OwnWrites(r, e.Checkpoint.Started(), e.Began, e.MissedWrite); {
	case cutoff.At.IsZero():
		return e
	case cutoff.Strength == invalidation.Hard:
		return nil
	default:
		return e.cutOffAt(cutoff, log.Seq())
	}
}

// FitsFollower is [Entry.For] for a follower that arrived when the log's number was seq. A run that
// began after that is new enough: otherwise a caller who keeps writing would never be answered.
func (e *Entry) FitsFollower(r *cachekey.Request, log *invalidation.Log, seq uint64) bool {
	return e.MissedWrite == nil && e.Checkpoint.Started() >= seq || e.For(r, log) == e
}

// MayPredateWrite reports whether [Entry.For] could withhold e from some signed-in caller.
func (e *Entry) MayPredateWrite(log *invalidation.Log) bool {
	return !e.IsTagged() && (e.MissedWrite != nil || log.HasAnyWrite(e.Checkpoint.Started()))
}

// IsTagged reports whether the handler has said what the response depends on.
func (r *Response) IsTagged() bool { return slices.ContainsFunc(r.Tags, invalidation.Tag.IsNamed) }
