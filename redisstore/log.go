package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/doorstep/doorstep/internal/entry"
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

// Repeating an exchange only repeats its invalidations.
var exchangeScript = load("exchange").repeatable()

// A stamp is the place in the fleet's log at which a run began.
type stamp struct{ epoch, number uint64 }

// A mirror is this node's copy of one epoch of the fleet's log. Entries from
// Redis are checked against it, so that they need not share a Cluster slot with the log.
type mirror struct {
	epoch uint64 // zero until Redis has answered
	last  string // the latest member, as Redis spells it; it belongs to the log's goroutine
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

	// heard is when the latest round that succeeded began, and zero before the
	// first. It belongs to the log's goroutine.
	heard time.Time
	// lost holds heard unless the latest round succeeded.
	lost atomic.Pointer[time.Time]

	restamped  stamp // of the latest restamp; it belongs to the log's goroutine
	restamping atomic.Bool
}

func newSharedLog(c *conn) *sharedLog {
	l := &sharedLog{conn: c, wakeup: make(chan struct{}, 1), tried: make(chan struct{})}
	l.mirror.Store(new(mirror))
	l.lost.Store(new(time.Time))
	return l
}

func (l *sharedLog) wake() {
	select {
	case l.wakeup <- struct{}{}:
	default:
	}
}

func (l *sharedLog) inStep() bool { return l.lost.Load() == nil }

func (c *conn) Lost() (since time.Time, lost bool) {
	if at := c.log.lost.Load(); at != nil {
		return *at, true
	}
	return since, false
}

func (l *sharedLog) stamp() stamp {
	m := l.mirror.Load()
	return stamp{m.epoch, m.Seq()}
}

// validate reports whether an entry from Redis may be used, and cuts it off if it has
// expired. The caller must have taken the entry's seq first. An invalidation that the node's log had by then is in the
// outbox or the mirror, and leaves the first only once it is in the second, so one
// of the checks below sees it. Any later one is seen in the node's log.
func (l *sharedLog) validate(res *entry.Response, s stamp) bool {
	if !l.inStep() || l.outbox.outdates(res.Tags) {
		return false
	}
	m := l.mirror.Load()
	if s.epoch != m.epoch {
		return false
	}
	made := res.GeneratedAt
	res.MissedWrite = func(caller invalidation.Tag) invalidation.Cutoff {
		if l.outbox.outdates([]invalidation.Tag{caller}) {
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

func (l *sharedLog) run() {
	c := l.conn
	err := l.round(c.attempt)
	close(l.tried)
	for {
		pause, wakeup := c.idle(pollInterval), l.wakeup
		if err != nil {
			c.awaitMending()
			pause, wakeup = retryInterval, nil
		}
		select {
		case <-wakeup:
		case <-time.After(pause):
		case <-c.life.Done():
			return
		}
		if err = l.round(c.attempt); err == nil {
			c.catchUp()
		}
	}
}

// round exchanges until everything is sent and the mirror is up to date.
func (l *sharedLog) round(call caller) (err error) {
	began, b := time.Now(), l.outbox.begin()
	members := l.outbox.unsent()
	for behind := true; err == nil && (behind || len(members) > 0); members = l.outbox.unsent() {
		behind, err = l.exchange(call, members)
	}
	if err != nil {
		if l.conn.host.Lossless != nil && l.inStep() {
			l.heard = began // it would have been woken for anything earlier
		}
		l.lost.Store(new(l.heard))
	} else {
		l.outbox.end()
		l.heard = began
		l.lost.Store(nil)
	}
	b.finish(err)
	return err
}

func (l *sharedLog) exchange(call caller, members []member) (behind bool, _ error) {
	c, at, watch := l.conn, l.stamp(), l.conn.watch.own.Load()
	args := []string{
		hex(at.epoch), strconv.FormatUint(at.number, 10), hex(rand.Uint64() | 1), c.channel(),
		strconv.Itoa(invalidation.Capacity), strconv.Itoa(page), millis(logLifetime), l.mirror.Load().last,
		strconv.FormatInt(time.Duration(watch).Milliseconds(), 10),
	}
	for _, m := range members {
		args = append(args, m.String())
	}
	reply, err := call(newCall(context.Background(), exchangeScript, []string{c.prefix + "log", c.watchKey()}, args...))
	if err != nil {
		return false, err
	}
	news, err := parseNews(reply)
	if err != nil {
		return false, err
	}
	if news.epoch != at.epoch {
		l.outbox.resend(news.age)
	}
	c.watch.told.Store(watch)
	c.watch.heard(news.watch)
	l.outbox.sent(members)
	l.apply(news)
	l.restampIfDue()
	return l.stamp().number < news.latest, nil
}

// news is what an exchange returned.
type news struct {
	epoch, floor, latest uint64
	age                  time.Duration // of the epoch, at most
	quiet                time.Duration // since the latest append
	watch                time.Duration // see [watch]
	members              []member
	numbers              []uint64
	last                 string // the last of the members
}

func parseNews(reply []string) (n news, err error) {
	const tailSize = 6
	if len(reply) < tailSize || (len(reply)-tailSize)%2 != 0 {
		return n, fmt.Errorf("%w: the log's reply has %d parts", fleet.ErrUnavailable, len(reply))
	}
	parse := func(text string, base int) uint64 {
		value, bad := strconv.ParseUint(text, base, 64)
		err = errors.Join(err, bad)
		return value
	}
	pairs, tail := reply[:len(reply)-tailSize], reply[len(reply)-tailSize:]
	n.epoch, n.floor, n.latest = parse(tail[0], 16), parse(tail[1], 10), parse(tail[2], 10)
	n.age = time.Duration(parse(tail[3], 10)) * time.Second
	n.quiet = time.Duration(parse(tail[4], 10)) * time.Millisecond
	n.watch = time.Duration(parse(tail[5], 10)) * time.Millisecond
	for pair := range slices.Chunk(pairs, 2) {
		n.members, n.numbers = append(n.members, parseMember(pair[0])), append(n.numbers, parse(pair[1], 10))
		n.last = pair[0]
	}
	return n, err
}

// apply updates the mirror first and the node second; see validate.
func (l *sharedLog) apply(n news) {
	own, m := l.conn.host.Log, l.mirror.Load()
	if n.epoch != m.epoch {
		m = &mirror{epoch: n.epoch}
		l.mirror.Store(m)
		own.MarkGap()
	}
	if m.Seq() < n.floor { // the log has forgotten some that we never saw
		m.Forget(n.floor)
		own.Forget(0)
	}
	m.last = cmp.Or(n.last, m.last)
	var events []invalidation.Event
	when := l.spanOf(n)
	for i, member := range n.members {
		if e, ok := member.event(); ok {
			m.Replay(when, e, n.numbers[i])
			events = append(events, e)
		} else {
			m.Skip(n.numbers[i])
		}
	}
	own.Apply(when, events)
}

// spanOf says when the invalidations in n happened. The log holds no times, but
// a node that is in step hears of each at once.
func (l *sharedLog) spanOf(n news) invalidation.Span {
	when := invalidation.Now()
	if !l.inStep() {
		when.Earliest = l.heard
	}
	if l.heard.IsZero() {
		when.Latest = when.Latest.Add(-n.quiet)
	}
	return when
}
