package redisstore

import (
	"maps"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/inval"
)

// resendPeriod is how long a delivered invalidation is remembered, in case Redis
// loses it before every node has fetched it. Time without Redis does not count.
const resendPeriod = 3 * time.Second

// A tagSet is bounded: past the log's capacity it becomes "everything".
type tagSet map[inval.Tag]struct{}

func (s *tagSet) add(tag inval.Tag) {
	if *s == nil {
		*s = tagSet{}
	} else if len(*s) >= inval.Capacity {
		*s = tagSet{inval.All: {}}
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
	unsent        tagSet
	recent, older tagSet
	rotated       time.Time
}

func (o *outbox) add(tags []inval.Tag) *batch {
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

// sent records an exchange that delivered tags. In a new epoch, those that were
// delivered just before must go again.
func (o *outbox) sent(tags []inval.Tag, newEpoch bool) {
	for _, tag := range tags {
		delete(o.unsent, tag)
	}
	switch {
	case newEpoch:
		o.unsent.addAll(o.older)
		o.unsent.addAll(o.recent)
		o.older, o.recent, o.rotated = nil, nil, time.Now()
	case time.Since(o.rotated) >= resendPeriod:
		o.older, o.recent, o.rotated = o.recent, nil, time.Now()
	}
	for _, tag := range tags {
		o.recent.add(tag)
	}
}
