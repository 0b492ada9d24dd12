package redisstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
)

const (
	// pollInterval bounds the delay that a lost pub/sub message causes.
	pollInterval = 500 * time.Millisecond
	// retryInterval is the pause after a failed exchange. It is short so that the
	// loop, and not requests, uses up the failures that open the breaker.
	retryInterval = 50 * time.Millisecond
	// page bounds the tags that one exchange carries each way, to stay far inside the time-out.
	page = 2048
	// logLifetime lets the log of a fleet that is gone expire.
	logLifetime = 24 * time.Hour
)

// After a restart the client's pool is full of dead connections, which over TLS
// it finds only by using them. Were each to cost a probe, the breaker would stay
// open for as many seconds. Repeating an exchange only repeats its invalidations.
var exchangeScript = func() script {
	s := load("exchange")
	s.repeats = 256
	return s
}()

// A stamp is the place in the fleet's log at which a run began.
type stamp struct{ epoch, number uint64 }

// A mirror is this node's copy of one epoch of the fleet's log. Entries from
// Redis are checked against it, so that they need not share a Cluster slot with the log.
type mirror struct {
	epoch uint64 // zero until Redis has answered
	invalidation.Log
}

// A sharedLog keeps a node in step with the fleet's invalidations. One goroutine
// sends this node's and fetches everyone's, in one script. Invalidations that
// arrive together share that call, and a node applies its own just once, when
// they come back.
type sharedLog struct {
	conn   *conn
	outbox outbox
	mirror atomic.Pointer[mirror]
	wakeup chan struct{}
	tried  chan struct{} // closed after the first round

	// The mirror can vouch for entries only while these are equal. A lapse is a
	// failed round, or an invalidation that this node applied without Redis.
	lapses, madeGood atomic.Uint64
}

func newSharedLog(c *conn) *sharedLog {
	l := &sharedLog{conn: c, wakeup: make(chan struct{}, 1), tried: make(chan struct{})}
	l.mirror.Store(new(mirror))
	l.lapses.Store(1)
	return l
}

func (l *sharedLog) wake() {
	select {
	case l.wakeup <- struct{}{}:
	default:
	}
}

func (l *sharedLog) inStep() bool { return l.lapses.Load() == l.madeGood.Load() }

func (l *sharedLog) stamp() stamp {
	m := l.mirror.Load()
	return stamp{m.epoch, m.Seq()}
}

// vouches reports whether an entry from Redis is valid. The caller must have
// taken the entry's seq first: an invalidation reaches the mirror, or counts
// as a lapse, before it reaches the node's log, so one of the two checks sees it.
func (l *sharedLog) vouches(s stamp, tags []invalidation.Tag) bool {
	if !l.inStep() {
		return false
	}
	var mark invalidation.Checkpoint
	mark.Start(s.number)
	m := l.mirror.Load()
	return s.epoch == m.epoch && m.Check(&mark, tags) == invalidation.Valid
}

func (c *conn) Invalidate(ctx context.Context, tags []invalidation.Tag) error {
	l := c.log
	b := l.outbox.add(tags)
	l.wake()
	err := errNotTried
	if c.worthTrying(ctx) {
		select {
		case <-b.done:
			err = b.err
		case <-time.After(c.timeout):
			err = errTimeout
		}
		if err == nil {
			return nil
		}
		fleet.BudgetOf(ctx).MarkRedisFailed()
	}
	l.lapses.Add(1)
	c.host.Invalidate(tags...)
	l.wake()
	return fmt.Errorf("%w; the invalidation holds on this node, and will reach the others later", err)
}

func (l *sharedLog) run() {
	c := l.conn
	err := l.round(c.attempt)
	close(l.tried)
	for {
		pause, wakeup := pollInterval, l.wakeup
		if err != nil {
			pause, wakeup = retryInterval, nil
		}
		select {
		case <-wakeup:
		case <-time.After(pause):
		case <-c.life.Done():
			l.finish()
			return
		}
		if err = l.round(c.attempt); err == nil {
			c.catchUp()
		}
	}
}

// finish makes a last try, even past an open breaker: nobody else will deliver these.
func (l *sharedLog) finish() {
	if !l.outbox.pending() {
		return
	}
	err := l.round(func(ctx context.Context, s script, keys []string, args ...string) ([]string, error) {
		return l.conn.bounded(ctx, s, keys, args)
	})
	if err != nil {
		l.conn.host.Logger.Error("doorstep: closing with invalidations that the fleet has not heard of", "error", err)
	}
}

type caller func(ctx context.Context, s script, keys []string, args ...string) ([]string, error)

// round exchanges until everything is sent and the mirror is up to date.
func (l *sharedLog) round(call caller) (err error) {
	lapses := l.lapses.Load() // before the outbox: a lapse's tags are in there first
	b := l.outbox.take()
	for behind := true; err == nil && (behind || len(l.outbox.unsent) > 0); {
		behind, err = l.exchange(call)
	}
	if err != nil {
		l.lapses.Add(1)
	} else {
		l.madeGood.Store(lapses)
	}
	b.finish(err)
	return err
}

func (l *sharedLog) exchange(call caller) (behind bool, _ error) {
	c, at := l.conn, l.stamp()
	args := []string{
		hex(at.epoch), strconv.FormatUint(at.number, 10), hex(rand.Uint64() | 1), c.channel(),
		strconv.Itoa(invalidation.Capacity), strconv.Itoa(page), millis(logLifetime),
	}
	var tags []invalidation.Tag
	for tag := range maps.Keys(l.outbox.unsent) {
		if tags, args = append(tags, tag), append(args, hex(uint64(tag))); len(tags) == page {
			break
		}
	}
	reply, err := call(context.Background(), exchangeScript, []string{c.prefix + "log"}, args...)
	if err != nil {
		return false, err
	}
	news, err := parseNews(reply)
	if err != nil {
		return false, err
	}
	if news.epoch != at.epoch && l.outbox.resend(news.age) {
		l.lapses.Add(1) // the new epoch's entries may be older than those invalidations
		l.wake()
	}
	l.outbox.sent(tags)
	l.apply(news)
	return l.stamp().number < news.latest, nil
}

// news is what an exchange returned.
type news struct {
	epoch, floor, latest uint64
	age                  time.Duration // of the epoch, at most
	tags                 []invalidation.Tag
	numbers              []uint64
}

func parseNews(reply []string) (n news, err error) {
	if len(reply) < 4 || len(reply)%2 != 0 {
		return n, fmt.Errorf("%w: the log's reply has %d parts", fleet.ErrUnavailable, len(reply))
	}
	parse := func(text string, base int) uint64 {
		value, bad := strconv.ParseUint(text, base, 64)
		err = errors.Join(err, bad)
		return value
	}
	pairs, tail := reply[:len(reply)-4], reply[len(reply)-4:]
	n.epoch, n.floor, n.latest = parse(tail[0], 16), parse(tail[1], 10), parse(tail[2], 10)
	n.age = time.Duration(parse(tail[3], 10)) * time.Second
	for pair := range slices.Chunk(pairs, 2) {
		// On a member that is no tag, ParseUint gives 0, which invalidates everything.
		tag, _ := strconv.ParseUint(pair[0], 16, 64)
		n.tags, n.numbers = append(n.tags, invalidation.Tag(tag)), append(n.numbers, parse(pair[1], 10))
	}
	return n, err
}

// apply updates the mirror first and the node second; see vouches.
func (l *sharedLog) apply(n news) {
	host, m := l.conn.host, l.mirror.Load()
	if n.epoch != m.epoch {
		m = &mirror{epoch: n.epoch}
		l.mirror.Store(m)
		host.MarkGap()
	}
	if m.Seq() < n.floor { // the log has forgotten some that we never saw
		m.Replay(invalidation.All, n.floor)
		host.Invalidate(invalidation.All)
	}
	for i, tag := range n.tags {
		m.Replay(tag, n.numbers[i])
	}
	if len(n.tags) > 0 {
		host.Invalidate(n.tags...)
	}
}

func hex(n uint64) string { return strconv.FormatUint(n, 16) }
