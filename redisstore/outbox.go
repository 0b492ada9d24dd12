package redisstore

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// resendMargin is how long before the end of an epoch an invalidation must have
// been delivered for every node to have fetched it.
const resendMargin = 3 * time.Second

// A batch is invalidations that Redis appends together, and only once however often they are sent.
type batch struct {
	id     invalidation.Tag // random, and never zero
	events []invalidation.Event
}

// String is the batch as exchange.lua takes it: its marker, and then its members.
func (b batch) String() string {
	words := []string{marker(b.id)}
	for _, e := range b.events {
		words = append(words, formatMember(e))
	}
	return strings.Join(words, " ")
}

// An outbox holds this node's invalidations until they have come back from the fleet's log.
type outbox struct {
	mu       sync.RWMutex                            // guards the fields below
	pending  map[invalidation.Event]invalidation.Tag // to the ID of the event's batch
	openID   invalidation.Tag                        // of the batch that takes new events
	openSize int
	next     *outcome // of the next round

	// These belong to the log's goroutine.
	delivered []delivery // the latest, oldest first
	forgotten time.Time  // of the latest delivery that was dropped from the list
	contact   time.Time  // of the latest exchange
}

type delivery struct {
	event invalidation.Event
	at    time.Time
}

// add returns the round whose success means that the fleet has the events, and all that came before.
func (o *outbox) add(events ...invalidation.Event) *outcome {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range events {
		if o.openSize%page == 0 {
			o.openID = invalidation.Tag(rand.Uint64() | 1)
		}
		o.openSize++
		if o.pending[e] = o.openID; len(o.pending) > invalidation.Capacity {
			o.pending = map[invalidation.Event]invalidation.Tag{{Tag: invalidation.All}: o.openID}
		}
	}
	return o.next
}

// begin starts the next round, and returns the batches that it must send. None of them takes more events.
func (o *outbox) begin() (*outcome, []batch) {
	o.mu.Lock()
	defer o.mu.Unlock()
	byID := map[invalidation.Tag][]invalidation.Event{}
	for e, id := range o.pending {
		byID[id] = append(byID[id], e)
	}
	var batches []batch
	for id, events := range byID {
		batches = append(batches, batch{id, events})
	}
	current := o.next
	o.next, o.openSize = newOutcome(), 0
	return current, batches
}

// remove is for batches that the mirror has. An event that was added again meanwhile stays.
func (o *outbox) remove(batches []batch) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, b := range batches {
		for _, e := range b.events {
			if o.pending[e] == b.id {
				delete(o.pending, e)
			}
		}
	}
	if len(o.pending) == 0 { // an emptied map stays large, and slow to range over
		o.pending = map[invalidation.Event]invalidation.Tag{}
	}
}

func (o *outbox) isEmpty() bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.pending) == 0
}

// outdates reports whether an invalidation that the mirror may lack applies to a response with the tags.
func (o *outbox) outdates(tags ...invalidation.Tag) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for strength := range invalidation.Strengths {
		has := func(tag invalidation.Tag) bool {
			return o.pending[invalidation.Event{Tag: tag, Strength: strength}] != 0
		}
		if has(invalidation.All) || slices.ContainsFunc(tags, has) {
			return true
		}
	}
	return false
}

// recordExchange notes that Redis has the batches, in case it loses them.
func (o *outbox) recordExchange(batches []batch) {
	o.contact = time.Now()
	for _, b := range batches {
		for _, e := range b.events {
			o.delivered = append(o.delivered, delivery{e, o.contact})
		}
	}
	if excess := len(o.delivered) - invalidation.Capacity; excess > 0 {
		o.forgotten, o.delivered = o.delivered[excess-1].at, o.delivered[excess:]
	}
}

// atRisk returns the delivered events that other nodes may have missed before an epoch
// of the given age. After a failover, this node may have gone on writing to the old
// master well into the new epoch.
func (o *outbox) atRisk(epochAge time.Duration) (events []invalidation.Event) {
	since := time.Now().Add(-max(epochAge, time.Since(o.contact))).Add(-resendMargin)
	if !o.forgotten.IsZero() && o.forgotten.After(since) {
		return invalidation.Events(invalidation.Hard, invalidation.All)
	}
	for _, d := range o.delivered {
		if d.at.After(since) {
			events = append(events, d.event)
		}
	}
	return events
}
