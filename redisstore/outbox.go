package redisstore

import (
	"slices"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// resendMargin is how long before the end of an epoch an invalidation must have
// been delivered for every node to have fetched it.
const resendMargin = 3 * time.Second

// A memberSet says of each member whether Redis has it. It is bounded: past the
// log's capacity it becomes "everything".
type memberSet map[member]bool

func (s *memberSet) add(m member) {
	if *s == nil {
		*s = memberSet{}
	} else if _, known := (*s)[m]; !known && len(*s) >= invalidation.Capacity {
		*s = memberSet{{tag: invalidation.All}: false}
	}
	(*s)[m] = false
}

func (s memberSet) has(tag invalidation.Tag) bool {
	for strength := range invalidation.Strengths {
		if _, ok := s[member{tag, kind(strength)}]; ok {
			return true
		}
	}
	return false
}

// A batch is the callers that wait for one round.
type batch struct {
	done chan struct{}
	err  error // set before done is closed
}

func (b *batch) finish(err error) {
	if b != nil {
		b.err = err
		close(b.done)
	}
}

// An outbox holds this node's invalidations until they have come back from the fleet's log.
type outbox struct {
	mu      sync.RWMutex // guards the fields below
	next    *batch
	queued  memberSet // for the next round
	sending memberSet // from rounds that have not succeeded yet

	// These belong to the log's goroutine. recent and older say when members were
	// delivered, for all that were after the time forgotten.
	recent, older      map[member]time.Time
	rotated, forgotten time.Time
	contact            time.Time // the latest exchange
}

// add returns the batch whose success means that the fleet has the members, and all that came before.
func (o *outbox) add(members []member) *batch {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.next == nil {
		o.next = &batch{done: make(chan struct{})}
	}
	for _, m := range members {
		o.queued.add(m)
	}
	return o.next
}

// begin starts a round, and returns its batch, if there is one.
func (o *outbox) begin() *batch {
	o.mu.Lock()
	defer o.mu.Unlock()
	for m := range o.queued {
		o.sending.add(m)
	}
	b := o.next
	o.next, o.queued = nil, nil
	return b
}

// end is for a round that has succeeded: the mirror has all that it sent.
func (o *outbox) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sending = nil
}

// unsent returns up to a page of the round's members that Redis lacks.
func (o *outbox) unsent() (members []member) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for m, sent := range o.sending {
		if !sent {
			members = append(members, m)
		}
		if len(members) == page {
			break
		}
	}
	return members
}

func (o *outbox) pending() bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.queued)+len(o.sending) > 0
}

// outdates reports whether an invalidation that the mirror may lack applies to a response with the tags.
func (o *outbox) outdates(tags []invalidation.Tag) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	has := func(tag invalidation.Tag) bool { return o.queued.has(tag) || o.sending.has(tag) }
	return has(invalidation.All) || slices.ContainsFunc(tags, has)
}

// sent records an exchange that delivered members.
func (o *outbox) sent(members []member) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.contact = time.Now()
	for _, m := range members {
		if o.recent == nil || len(o.recent) >= invalidation.Capacity {
			if o.older != nil {
				o.forgotten = o.rotated
			}
			o.older, o.recent, o.rotated = o.recent, map[member]time.Time{}, o.contact
		}
		o.recent[m], o.sending[m] = o.contact, true
	}
}

// resend queues again what other nodes may have missed before an epoch of the
// given age. After a failover, this node may have gone on writing to the old
// master well into the new epoch.
func (o *outbox) resend(epochAge time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.recent == nil {
		return
	}
	since := time.Now().Add(-max(epochAge, time.Since(o.contact)) - resendMargin)
	if o.forgotten.After(since) {
		o.sending.add(member{tag: invalidation.All})
		return
	}
	for _, delivered := range [...]map[member]time.Time{o.older, o.recent} {
		for m, at := range delivered {
			if at.After(since) {
				o.sending.add(m)
			}
		}
	}
}
