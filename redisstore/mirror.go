package redisstore

import (
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// A mirror is this node's copy of one epoch of the fleet's log. Entries from
// Redis are checked against it, so that they need not share a Cluster slot with the log.
type mirror struct {
	epoch uint64 // zero until Redis has answered
	invalidation.Log
}

// A stamp is the place in the fleet's log at which a run began.
type stamp struct{ epoch, number uint64 }

func (l *sharedLog) stamp() stamp {
	m := l.mirror.Load()
	return stamp{m.epoch, m.Seq()}
}

// applyMessage applies a pub/sub message that continues the mirror. After any other
// message the node may have missed something, so it fetches the log.
func (l *sharedLog) applyMessage(text string) {
	n, ok := parseMessage(text)
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := l.stamp(); ok && l.inStep() && n.epoch == at.epoch && n.after <= at.number {
		l.applyLocked(n, invalidation.Now())
	} else {
		l.wake()
	}
}

// applyLocked updates the mirror first and the node's log second; see validate.
func (l *sharedLog) applyLocked(n news, when invalidation.Span) {
	own, m := l.conn.host.Log, l.mirror.Load()
	if n.epoch != m.epoch {
		m = &mirror{epoch: n.epoch}
		l.mirror.Store(m)
		own.MarkGap()
	}
	if m.Seq() < n.after { // the log has dropped members that this node never saw
		m.Forget(n.after)
		own.Forget(0)
	}
	var events []invalidation.Event
	for i, member := range n.members {
		if n.numbers[i] <= m.Seq() { // both an exchange and a message have brought it
			continue
		}
		l.lastMember = member
		if e, ok := parseMember(member); ok {
			m.Replay(when, e, n.numbers[i])
			events = append(events, e)
		} else {
			m.Skip(n.numbers[i])
		}
	}
	own.Apply(when, events)
	l.restampIfDueLocked()
}

// validate reports whether an entry from Redis may be used, and shortens its lifetime
// if it was expired. The caller must first read the seq of the node's log. No invalidation is missed:
//
//   - One that the node's log had by then is in the outbox or the mirror. It leaves the
//     outbox only once it is in the mirror, and they are checked in that order.
//   - A later one has a number above that seq, so reads of the entry will see it.
func (l *sharedLog) validate(res *entry.Response, s stamp) bool {
	if !l.inStep() || l.outbox.outdates(res.Tags...) {
		return false
	}
	m := l.mirror.Load()
	if s.epoch != m.epoch {
		return false
	}
	made := res.GeneratedAt
	res.MissedWrite = func(caller invalidation.Tag) invalidation.Cutoff {
		if l.outbox.outdates(caller) {
			return invalidation.Cutoff{At: made, Strength: invalidation.Hard}
		}
		return m.WritesOf(caller, s.number, made)
	}
	var checkpoint invalidation.Checkpoint
	checkpoint.Start(s.number)
	state := m.Check(&checkpoint, res.Tags)
	if state == invalidation.Expired {
		cutoff, _ := m.Expiry(&checkpoint, res.GeneratedAt, res.Tags, 0)
		*res = res.CutOff(cutoff)
	}
	if checkpoint.Forgotten() {
		l.conn.host.Log.CountForgotten()
	}
	return state != invalidation.Invalid
}
