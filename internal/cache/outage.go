package cache

import (
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/entry"
)

// The share of the origin that refreshes may use while Redis is away. It is a
// token bucket, which gains baseRate a second and one token for every readsPerToken reads.
const (
	baseRate      = 10
	readsPerToken = 10
	maxRate       = 64
	maxTokens     = 320
	// reserve is the part of the bucket that only the most read keys may use. Those are as
	// many keys as popularRate refreshes a second can keep within the outage's limit.
	reserve     = 256
	popularRate = 50
	// maxRunning bounds the refreshes in progress. The other keys get half of them.
	maxRunning = 8
)

// An outage bounds how old an answer can be while a node hears no invalidations.
// An entry that has been unconfirmed for longer than a limit is refreshed on use,
// as far as a share of the origin allows. A nil *outage does nothing.
type outage struct {
	limit time.Duration
	lost  func() (since time.Time, lost bool)
	keys  *popularity
	reads atomic.Int64 // since the bucket was last filled

	// The Refresher's lock guards these.
	since     time.Time // which outage the bucket is for
	filled    time.Time
	tokens    float64
	running   int
	threshold uint16 // the most read keys have more reads than this
	ranked    time.Time
}

// BoundOutages makes m report entries as [Found.Overdue] once they have gone
// unconfirmed for limit. lost says since when the node has heard nothing. It must
// be called before m is used.
func (m *Memory) BoundOutages(limit time.Duration, lost func() (since time.Time, lost bool)) {
	m.outage = &outage{limit: limit, lost: lost, keys: m.index.popularity}
}

// overdue returns for how long e has been due for a refresh, or zero. An entry
// was confirmed when its run began, and for as long as the node was in step.
func (o *outage) overdue(e *entry.Entry) time.Duration {
	if o == nil {
		return 0
	}
	since, lost := o.lost()
	if !lost {
		return 0
	}
	return max(min(time.Since(since), time.Since(e.Began))-o.limit, 0)
}

func (o *outage) countRead() {
	if o == nil {
		return
	}
	if _, lost := o.lost(); lost {
		o.reads.Add(1)
	}
}

// beginLocked reports whether the share allows a refresh of the key with this hash. If so, it counts as running.
func (o *outage) beginLocked(hash uint64) bool {
	o.fillLocked()
	if time.Since(o.ranked) >= time.Second {
		o.ranked, o.threshold = time.Now(), o.keys.threshold(min(int(popularRate*o.limit.Seconds()), reserve))
	}
	spare, room := float64(reserve), maxRunning/2
	if reads, _ := o.keys.of(hash); reads > o.threshold {
		spare, room = 0, maxRunning
	}
	if o.tokens < spare+1 || o.running >= room {
		return false
	}
	o.tokens--
	o.running++
	return true
}

func (o *outage) fillLocked() {
	if since, _ := o.lost(); !since.Equal(o.since) {
		o.since, o.filled, o.tokens = since, since, 0
	}
	// Wait until maxRate allows a whole token. Sooner, it would discard what a burst of reads has earned.
	elapsed := time.Since(o.filled).Seconds()
	if elapsed*maxRate < 1 {
		return
	}
	earned := baseRate*elapsed + float64(o.reads.Swap(0))/readsPerToken
	o.filled, o.tokens = time.Now(), min(o.tokens+min(earned, maxRate*elapsed), maxTokens)
}
