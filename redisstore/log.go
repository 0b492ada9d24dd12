package redisstore

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

const (
	// retryInterval is the pause after a failed exchange. It is short so that the
	// loop, and not requests, uses up the failures that open the breaker.
	retryInterval = 50 * time.Millisecond
	// page bounds the tags that one exchange carries each way, to stay far inside the time-out.
	page = 2048
	// logLifetime lets the log of a fleet that is gone expire.
	logLifetime = 24 * time.Hour
)

var exchangeScript = newScript(classLog, "exchange")

// A sharedLog keeps a node in step with the fleet's invalidations. One goroutine
// sends this node's and fetches everyone's, in one script: the exchange. Invalidations
// that arrive together share an exchange. A node applies its own when they come back.
type sharedLog struct {
	conn     *conn
	outbox   outbox
	wakeup   chan struct{} // begins a round, unless the last one failed
	retryNow chan struct{} // begins a round in any case
	tried    *outcome      // done after the first round

	// These belong to the log's goroutine.
	heard      time.Time // when the latest round that succeeded began; zero before the first
	lastMarker string    // of the latest batch to leave the outbox
	warmed     bool      // since the breaker was last open
	// lost is nil if the latest round succeeded, and otherwise a copy of heard.
	lost atomic.Pointer[time.Time]

	mirror     atomic.Pointer[mirror]
	restamping atomic.Bool
	mu         sync.Mutex // held while news is applied; guards the fields below
	lastMember string     // the mirror's latest, as Redis spells it
	restamped  stamp      // of the latest restamp
}

func newSharedLog(c *conn) *sharedLog {
	l := &sharedLog{conn: c, wakeup: make(chan struct{}, 1), retryNow: make(chan struct{}, 1), tried: newOutcome()}
	l.outbox.pending, l.outbox.next = map[invalidation.Event]invalidation.Tag{}, newOutcome()
	l.mirror.Store(new(mirror))
	l.lost.Store(new(time.Time))
	return l
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (l *sharedLog) wake() { signal(l.wakeup) }

// enqueue returns the next round, which will carry the events.
func (l *sharedLog) enqueue(events []invalidation.Event) *outcome {
	defer l.wake()
	return l.outbox.add(events...)
}

func (l *sharedLog) inStep() bool { return l.lost.Load() == nil }

func (c *conn) Lost() (since time.Time, lost bool) {
	if at := c.log.lost.Load(); at != nil {
		return *at, true
	}
	return since, false
}

func (l *sharedLog) run() {
	c := l.conn
	l.round()
	close(l.tried.done)
	for {
		pause, wakeup := c.poll, l.wakeup
		switch {
		case c.BreakerOpen():
			pause, wakeup, l.warmed = c.retry, nil, false
		case !l.inStep():
			pause, wakeup = retryInterval, nil
		default:
			c.catchUp()
		}
		select {
		case <-wakeup:
		case <-l.retryNow:
		case <-time.After(pause):
		case <-c.life.Done():
			return
		}
		l.round()
	}
}

// round exchanges until the outbox's batches are sent and the mirror is up to date.
func (l *sharedLog) round() {
	began := time.Now()
	current, batches := l.outbox.begin()
	defer close(current.done)
	for unsent, behind := batches, true; behind || len(unsent) > 0; {
		n := 0
		for size := 0; n < len(unsent) && size < page; n++ {
			size += len(unsent[n].events)
		}
		behind, current.err = l.exchange(unsent[:n])
		l.conn.breaker.recordProbe(current.err)
		if current.err != nil {
			l.lost.Store(new(l.heard))
			l.conn.reloadSlots()
			return
		}
		unsent = unsent[n:]
	}
	l.outbox.remove(batches)
	if len(batches) > 0 {
		l.lastMarker = marker(batches[0].id)
	}
	l.heard = began
	l.lost.Store(nil)
}

// exchange sends batches and fetches a page of the log. It reports whether the log has more.
func (l *sharedLog) exchange(batches []batch) (behind bool, _ error) {
	c, began, watch := l.conn, time.Now(), l.conn.watch.own.Load()
	k := l.exchangeCall(batches, time.Duration(watch))
	go c.send([]*call{k}, func([]*call) {})
	if _, err := waitFor(k.done, c.timeout); err != nil {
		return false, err
	}
	if k.err != nil {
		return false, k.err
	}
	r, err := parseExchange(k.reply)
	if err != nil {
		return false, err
	}
	if !l.warmed && !c.isQuick(time.Since(began)) {
		l.warmed = true
		c.warmUp()
	}
	c.distance.measure(time.Since(began))
	c.distance.farthest.Store(int64(r.farthest))
	if c.distance.report() > r.farthest.Milliseconds() { // tell the fleet now that this node is the farthest
		l.wake()
	}
	c.watch.told.Store(watch)
	c.watch.heard(r.watch)
	if r.epoch != l.stamp().epoch {
		l.enqueue(l.outbox.atRisk(r.age))
	}
	l.outbox.recordExchange(batches)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyLocked(r.news, l.spanOf(r.quiet))
	return l.stamp().number < r.latest, nil
}

func (l *sharedLog) exchangeCall(batches []batch, watch time.Duration) *call {
	l.mu.Lock()
	defer l.mu.Unlock()
	c, at := l.conn, l.stamp()
	args := []string{
		hex(at.epoch), strconv.FormatUint(at.number, 10), l.lastMember, l.lastMarker, hex(rand.Uint64() | 1),
		c.channel(), strconv.Itoa(invalidation.Capacity), strconv.Itoa(page), millis(logLifetime),
		strconv.FormatInt(watch.Milliseconds(), 10), strconv.FormatInt(c.distance.report(), 10),
	}
	for _, b := range batches {
		args = append(args, b.String())
	}
	return newCall(context.Background(), exchangeScript, []string{c.logKey(), c.keyBesideLog("watch"), c.keyBesideLog("far")}, args...)
}

// spanOf says when the invalidations that an exchange fetched happened. The log holds
// no times, but a node that is in step hears of each at once. quiet is the time since the latest.
func (l *sharedLog) spanOf(quiet time.Duration) invalidation.Span {
	when := invalidation.Now()
	if !l.inStep() {
		when.Earliest = l.heard
	}
	if l.heard.IsZero() {
		when.Latest = when.Latest.Add(-quiet)
	}
	return when
}
