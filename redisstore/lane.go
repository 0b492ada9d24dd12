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
	classLog   // sent at once, in no lane
)

// maxTrips is how many round trips a lane may have under way. Misses use the last
// three classes, which together cannot fill a default client's pool of connections.
var maxTrips = [...]int{classCounter: 4, classLock: 4, classLookup: 4, classLease: 2, classEntry: 2}

const (
	// A pipeline is small enough that Redis keeps no other lane waiting for long. Its
	// size counts its arguments, and replies as large as the previous pipeline's.
	maxPipelineCalls = 512
	maxPipelineBytes = 1 << 20
	// A call in a queue counts as its arguments and callOverhead.
	maxQueuedBytes = 64 << 20
	callOverhead   = 4 << 10
	// tripTimeouts is how many time-outs a round trip gets before it is abandoned. It
	// outlasts its callers, so that a slow handshake still yields a connection.
	tripTimeouts = 8
)

// A lane carries one class of calls to one server. A call that finds it idle
// goes at once. Calls that arrive meanwhile go together, as the next pipeline,
// so that a surge needs no more connections than a trickle.
type lane struct {
	conn     *conn
	maxTrips int

	mu          sync.Mutex // guards the fields below
	queue       []*call
	queuedBytes int
	replyBytes  int // the mean size of the latest pipeline's replies
	trips       int
	departed    time.Time   // when the latest trip began
	timer       *time.Timer // for the next trip, if that is not due yet
}

// A laneKey keeps a Cluster's masters apart, since a pipeline is as slow as its slowest server.
type laneKey struct {
	class  class
	master string
}

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, f func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// reloadSlots has a Cluster client look for a new master. By itself it does so
// only when it retries a command, and it is not allowed to retry ours.
func (c *conn) reloadSlots() {
	if cluster, ok := c.client.(clusterClient); ok {
		cluster.ReloadState(c.life)
	}
}

// submit queues a call in its lane.
func (c *conn) submit(k *call) {
	key := laneKey{class: k.script.class}
	// Until Redis has answered once, MasterForKey would wait for the network.
	if cluster, ok := c.client.(clusterClient); ok && c.log.stamp().epoch != 0 {
		if master, err := cluster.MasterForKey(c.life, k.keys[0]); err == nil {
			key.master = master.Options().Addr
		}
	}
	l, ok := c.lanes.Load(key)
	if !ok {
		l, _ = c.lanes.LoadOrStore(key, &lane{conn: c, maxTrips: maxTrips[key.class]})
	}
	l.(*lane).add(k)
}

func (l *lane) add(k *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	size := callOverhead + totalLength(k.args)
	if l.queuedBytes+size > maxQueuedBytes {
		k.finish(nil, errQueueFull)
		return
	}
	l.queue, l.queuedBytes = append(l.queue, k), l.queuedBytes+size
	l.dispatchLocked()
}

// dispatchLocked begins a trip if one is due. Trips to a slow Redis overlap, evenly
// spaced, or a call would spend much of its time-out waiting for the trip before.
func (l *lane) dispatchLocked() {
	if len(l.queue) == 0 || l.trips == l.maxTrips {
		return
	}
	if wait := l.conn.timeout/6 - time.Since(l.departed); l.trips > 0 && wait > 0 {
		if l.timer == nil {
			l.timer = time.AfterFunc(wait, l.onTimer)
		}
		return
	}
	if calls := l.takeLocked(); len(calls) > 0 {
		l.trips++
		l.departed = time.Now()
		go l.conn.send(calls, l.endTrip)
	}
}

func (l *lane) onTimer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = nil
	l.dispatchLocked()
}

// takeLocked removes the next pipeline from the queue.
func (l *lane) takeLocked() (calls []*call) {
	for size := 0; len(l.queue) > 0 && len(calls) < maxPipelineCalls && size < maxPipelineBytes; {
		k := l.queue[0]
		l.queue[0], l.queue = nil, l.queue[1:]
		l.queuedBytes -= callOverhead + totalLength(k.args)
		if l.conn.BreakerOpen() || !k.state.CompareAndSwap(queued, sent) {
			k.finish(nil, errNotTried)
			continue
		}
		calls = append(calls, k)
		size += totalLength(k.args) + l.replyBytes
	}
	return calls
}

func (l *lane) endTrip(answered []*call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trips--
	l.replyBytes = 0
	for _, k := range answered {
		l.replyBytes += totalLength(k.reply) / len(answered)
	}
	l.dispatchLocked()
}

// send executes calls in one round trip, and then calls end with them. If the trip
// is overdue, end is called at that moment, with none: go-redis heeds no cancellation
// while it reads, so send may go on for seconds. send sets no deadline, because a
// client with ContextTimeoutEnabled would drop a connection whose handshake outlasts it.
func (c *conn) send(calls []*call, end func(answered []*call)) {
	ctx := context.Background()
	if len(calls) == 1 {
		ctx = calls[0].ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	overdue := time.AfterFunc(tripTimeouts*c.timeout, func() {
		cancel()
		end(nil)
	})
	if execute(ctx, c.client, calls); overdue.Stop() {
		end(calls)
	}
}

func totalLength(texts []string) (n int) {
	for _, text := range texts {
		n += len(text)
	}
	return n
}
