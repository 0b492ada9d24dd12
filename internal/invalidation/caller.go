package invalidation

import (
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
)

// A write is also recorded under tags that stand for its caller. No response has them. Each
// signed-in read looks up its own caller's, so other readers of the same entry still hit.

func userTag(id string) Tag { return callerTag(All.hash(id)) }

func appendCallers(tags []Tag, credentials []cachekey.Credential) []Tag {
	for _, c := range credentials {
		tags = append(tags, callerTag(c.Hash))
	}
	return tags
}

// OwnWrites returns the cutoff that the writes of r's caller put on a response whose run began at the given number
// and time. That is zero unless the run began before such a write, or within a SettleTime of it that has ended.
// inFleet is nil for this node's runs. For another node's, it is [Log.WritesOf] in the fleet's log.
func (l *Log) OwnWrites(r *cachekey.Request, seq uint64, began time.Time, inFleet func(caller Tag) Cutoff) (c Cutoff) {
	if l.lastWrite.Load() == 0 {
		return c
	}
	var credentials [8]cachekey.Credential
	var room [8]Tag
	callers := appendCallers(room[:0], r.AppendCredentials(credentials[:0]))
	if r.User != "" {
		callers = append(callers, userTag(r.User))
	}
	if len(callers) == 0 && r.Nested && (inFleet != nil || l.HasAnyWrite(seq)) {
		return Cutoff{began, Hard} // the caller is hidden, and may be any of those who wrote
	}
	for _, caller := range callers {
		c = c.and(l.WritesOf(caller, seq, began))
		if inFleet != nil {
			c = c.and(inFleet(caller))
		}
	}
	return c
}

// HasAnyWrite reports whether any caller has written after the given number.
func (l *Log) HasAnyWrite(seq uint64) bool { return l.lastWrite.Load() > seq }

// WritesOf is [Log.OwnWrites] for one of a caller's tags.
func (l *Log) WritesOf(caller Tag, seq uint64, began time.Time) (c Cutoff) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if seq < l.callers.floor {
		return Cutoff{began, Hard}
	}
	if !l.callers.recent.hasWrite(caller) && !l.callers.older.hasWrite(caller) {
		return c
	}
	for _, strength := range [...]Strength{Hard, ErrorsOnly} {
		r := l.callers.get(caller, strength)
		if r.number == 0 {
			continue
		}
		heard := l.start.Add(r.heard)
		if r.number > seq {
			c = c.and(Cutoff{heard, strength})
		} else if end := heard.Add(l.SettleTime); l.SettleTime > 0 && began.Before(end) && time.Since(end) >= 0 {
			c = c.and(Cutoff{end, strength})
		}
	}
	return c
}
