package redisstore

import (
	"maps"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// resendMargin is how long before the end of an epoch an invalidation must have
// been delivered for every node to have fetched it.
const resendMargin = 3 * time.Second

// A tagSet is bounded: past the log's capacity it becomes "everything".
type tagSet map[invalidation.Tag]struct{}

func (s *tagSet) add(tag invalidation.Tag) {
	if *s == nil {
		*s = tagSet{}
	} else if len(*s) >= invalidation.Capacity {
		*s = tagSet{invalidation.All: {}}
	}
	(*s)[tag] = struct{}{}
}

func (s *tagSet) addAll(other tagSet) {
	for tag := range maps.Keys(other) {
		s.add(tag)
	}
}

// A batch is the invalidations that wait for one round.
type batch struct {
	tags tagSet
	done chan struct{}
	err  error // set before done is closed
}

func (b *batch) finish(err error) {
	if b != nil {
		b.err = err
		close(b.done)
	}
}

// An outbox holds this node's invalidations until the fleet is sure to have them.
type outbox struct {
	mu   sync.Mutex // guards next
	next *batch

	// These belong to the log's goroutine.
	unsent tagSet
	// recent and older say when tags were delivered, for all that were after the time forgotten.
	recent, older      map[invalidation.Tag]time.Time
	rotated, forgotten time.Time
	contact            time.Time // the latest exchange
}

func (o *outbox) add(tags []invalidation.Tag) *batch {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.next == nil {
		o.next = &batch{done: make(chan struct{})}
	}
	for _, tag := range tags {
		o.next.tags.add(tag)
	}
	return o.next
}

// take moves the waiting batch, if there is one, to unsent.
func (o *outbox) take() *batch {
	o.mu.Lock()
	b := o.next
	o.next = nil
	o.mu.Unlock()
	if b != nil {
		o.unsent.addAll(b.tags)
	}
	return b
}

func (o *outbox) pending() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.next != nil || len(o.unsent) > 0
}

// sent records an exchange that delivered tags.
func (o *outbox) sent(tags []invalidation.Tag) {
	o.contact = time.Now()
	for _, tag := range tags {
		if o.recent == nil || len(o.recent) >= invalidation.Capacity {
			if o.older != nil {
				o.forgotten = o.rotated
			}
			o.older, o.recent, o.rotated = o.recent, map[invalidation.Tag]time.Time{}, o.contact
		}
		o.recent[tag] = o.contact
		delete(o.unsent, tag)
	}
}

// resend queues again what other nodes may have missed before an epoch of the
// given age, and reports whether there was any. After a failover, this node may
// have gone on writing to the old master well into the new epoch.
func (o *outbox) resend(epochAge time.Duration) (queued bool) {
	if o.recent == nil {
		return false
	}
	since := time.Now().Add(-max(epochAge, time.Since(o.contact)) - resendMargin)
	if o.forgotten.After(since) {
		o.unsent.add(invalidation.All)
		return true
	}
	for _, delivered := range [...]map[invalidation.Tag]time.Time{o.older, o.recent} {
		for tag, at := range delivered {
			if at.After(since) {
				o.unsent.add(tag)
				queued = true
			}
		}
	}
	return queued
}
