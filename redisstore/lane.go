package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A class is a kind of call that never queues behind the other kinds.
type class uint8

const (
	classCounter class = iota // quotas and buckets
	classLock
	classLookup
	classLease // renewals, and the ends of runs that stored nothing
	classEntry // entries on their way to Redis
)

// maxTrips is how many round trips a lane may have under way. Those of the last
// three, which carry what misses ask for, cannot fill a default client's pool.
var maxTrips = [...]int{classCounter: 4, classLock: 4, classLookup: 4, classLease: 2, classEntry: 2}

const (
	// A batch is small enough that Redis keeps no other lane waiting for long. Its
	// bytes are its arguments, and replies like the previous batch's.
	maxBatchCalls = 512
	maxBatchBytes = 1 << 20
	// A call in a queue counts as its arguments and callOverhead.
	maxQueuedBytes = 64 << 20
	callOverhead   = 4 << 10
	// A batch of largeBatch calls that outlasts the time-out shows a Redis that
	// cannot keep up, where a small one may only have met a new connection.
	largeBatch = 64
	// yieldPeriod is how long what misses ask for is then kept to one trip a lane.
	yieldPeriod = 3 * time.Second
)

// A lane carries one class of calls to one server. A call that finds it idle
// goes at once. Calls that arrive meanwhile go together, as the next pipeline,
// so that a surge needs no more connections than a trickle.
type lane struct {
	conn  *conn
	class class
	idle  chan []*call // the goroutines that have carried a batch wait here for the next

	mu          sync.Mutex // guards the fields below
	queue       []*call
	queuedBytes int
	replyBytes  int // the mean size of the latest batch's replies
	trips       int
	quick       bool      // the latest trip to end was quick
	departed    time.Time // when the latest trip began
	timerSet    bool
	overrun     time.Time // when a trip last showed that Redis cannot keep up
}

type laneKey struct {
	class  class
	master string
}

// laneOf keeps a Cluster's masters apart, since a pipeline is as slow as its slowest server.
func (c *conn) laneOf(k *call) *lane {
	key := laneKey{class: k.script.class}
	// Until the client has been answered once, it would ask the network for the slots.
	if cluster, ok := c.client.(clusterClient); ok && c.breaker.answered.Load() {
		if master, err := cluster.MasterForKey(c.life, k.keys[0]); err == nil {
			key.master = master.Options().Addr
		}
	}
	c.lanesMu.Lock()
	defer c.lanesMu.Unlock()
	if c.lanes[key] == nil {
		c.lanes[key] = &lane{conn: c, class: key.class, idle: make(chan []*call)}
	}
	return c.lanes[key]
}

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, f func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

func (l *lane) submit(k *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queuedBytes += k.bytes(); l.queuedBytes > maxQueuedBytes {
		l.queuedBytes -= k.bytes()
		k.finish(nil, errQueueFull)
		return
	}
	l.queue = append(l.queue, k)
	l.dispatchLocked()
}

// dispatchLocked begins a trip if one is due. A quick Redis gets two at a time.
// For a slow one they overlap, evenly spaced, or a call would spend much of its
// time-out waiting for the trip before its own.
func (l *lane) dispatchLocked() {
	if len(l.queue) == 0 || l.trips >= l.maxTripsLocked() {
		return
	}
	atOnce := l.trips == 0 || l.trips == 1 && l.quick
	if wait := l.conn.timeout/6 - time.Since(l.departed); !atOnce && wait > 0 {
		if !l.timerSet {
			l.timerSet = true
			time.AfterFunc(wait, l.onTimer)
		}
		return
	}
	if batch := l.takeLocked(); len(batch) > 0 {
		l.trips++
		l.departed = time.Now()
		select {
		case l.idle <- batch:
		default:
			go l.work(batch)
		}
	}
}

// maxTripsLocked has misses leave room for the rest on a Redis that cannot keep
// up. Overlap hides distance, but would only add to its load.
func (l *lane) maxTripsLocked() int {
	if l.class >= classLookup && time.Since(l.overrun) < yieldPeriod {
		return 1
	}
	return maxTrips[l.class]
}

func (l *lane) onTimer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timerSet = false
	l.dispatchLocked()
}

func (l *lane) takeLocked() (batch []*call) {
	for size := 0; len(l.queue) > 0 && len(batch) < maxBatchCalls && size < maxBatchBytes; {
		k := l.queue[0]
		l.queue[0], l.queue = nil, l.queue[1:]
		l.queuedBytes -= k.bytes()
		if l.conn.BreakerOpen() || !k.state.CompareAndSwap(queued, sent) {
			k.finish(nil, errNotTried)
			continue
		}
		batch = append(batch, k)
		size += totalLength(k.args) + l.replyBytes
	}
	return batch
}

// work carries one batch after another. A new goroutine for each would spend a tenth
// of a quick trip on growing its stack. It ends when idle, or after a trip that was written off.
func (l *lane) work(batch []*call) {
	for {
		began := time.Now()
		if !l.conn.send(batch, func() { l.endTrip(len(batch), 0, began) }) {
			return
		}
		replyBytes := 0
		for _, k := range batch {
			replyBytes += totalLength(k.reply)
		}
		l.endTrip(len(batch), replyBytes, began)
		select {
		case batch = <-l.idle:
		case <-time.After(time.Minute): // a Cluster's master may have gone for good
			return
		case <-l.conn.life.Done():
			return
		}
	}
}

func (l *lane) endTrip(calls, replyBytes int, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trips--
	l.quick = l.conn.isQuick(time.Since(began))
	if replyBytes > 0 {
		l.replyBytes = replyBytes / calls
	}
	if calls >= largeBatch && time.Since(began) > l.conn.timeout {
		l.overrun = time.Now()
	}
	l.dispatchLocked()
}

// stalled reports whether no trip has begun for a time-out.
func (l *lane) stalled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.departed) >= l.conn.timeout
}
