package middleware

import (
	"context"
	"errors"
	"net/http"
	"time"

	tier "github.com/doorstep/doorstep/internal/cache"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// A miss is a read for which memory holds nothing fresh.
type miss struct {
	cache  *cache
	key    string
	traits traits
	depth  int
	reload bool

	x          exchange
	shared     *http.Request // x.r without what the key leaves out
	arrived    uint64        // the latest invalidation that the answer must reflect
	forward    string        // how its Cache-Status begins
	background bool          // it refreshes an entry, and has no client
}

// A result is what a flight's leader hands to its followers.
type result struct {
	// entry is nil if the response was not theirs to have.
	entry *entry.Entry
	// seq is the latest invalidation that entry is known to reflect.
	seq uint64
	// from is where the entry was found, or "" if a handler has just made it.
	from   string
	failed bool
	// waited reports that the leader has waited out Redis, and so its followers have.
	waited bool
}

type seat = flight.Member[result]

func (m *miss) serve(x exchange, found tier.Found) {
	m.x, m.shared, m.arrived = x, m.cache.shareable(x.r), x.node.log.Seq()
	if m.shared != x.r {
		found = m.find() // a hidden cookie may have decided the variant
	}
	m.forward = statusForward(found, m.reload)
	switch {
	case !m.reload && found.CanServeStale():
		m.answerStored(found, tierMemory)
	case !m.fills():
		m.readOnly(found)
	case m.reload || found.Solo():
		m.runAlone()
	default:
		m.coalesce(variantKey(m.key, found.Vary(), m.shared.Header))
	}
}

func (m *miss) find() tier.Found {
	var buf [256]byte
	return m.x.node.memory.Find(append(buf[:0], m.key...), m.shared.Header)
}

// fills reports whether the handler's answer to this request is the whole response.
func (m *miss) fills() bool { return m.x.r.Method == http.MethodGet && m.traits&hasRange == 0 }

func (m *miss) limits() flight.Limits {
	return flight.Limits{Stall: m.cache.flight.Stall, MaxFollowers: m.cache.flight.MaxFollowers}
}

// coalesce joins flights until one of them yields a response for this request.
func (m *miss) coalesce(key string) {
	patience := m.x.r.Context()
	if maxWait := m.cache.flight.MaxWait; maxWait > 0 {
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(patience, maxWait)
		defer cancel()
	}
	var s *seat
	for {
		if s = m.x.node.flights.Join(key, m.limits(), s); s == nil {
			m.fail(overloaded("flight", "Too many requests are waiting for this resource (Flight.MaxFollowers)."))
			return
		}
		res, answered := m.attend(patience, s, key)
		if answered || m.take(res) {
			return
		}
		// The response was another variant, or was invalidated while it was made.
		key = variantKey(m.key, res.entry.Vary, m.shared.Header)
	}
}

// attend follows a flight, or leads it, until the request is answered or the flight has a result.
func (m *miss) attend(patience context.Context, s *seat, key string) (_ result, answered bool) {
	defer s.Leave()
	// Since this request looked, another may have fetched a stale entry from the
	// fleet and begun its refresh. That is then the flight, and not one to wait for.
	if m.usesFleet() {
		if found := m.find(); found.CanServeStale() {
			s.Leave()
			m.answerStored(found, tierMemory)
			return result{}, true
		}
	}
	for {
		switch res, event := s.Wait(patience); event {
		case flight.Finished:
			return res, false
		case flight.Leading:
			return m.lead(s.Detach(m.x.r.Context()), s, key)
		case flight.Setback:
			if found := m.find(); found.CanServeOnError() {
				s.Leave()
				m.answerFallback(found, 0)
				return result{}, true
			}
		case flight.Expired:
			s.Leave()
			if m.x.r.Context().Err() == nil {
				m.runAlone() // only Flight.MaxWait is over
			} else {
				m.giveUp()
			}
			return result{}, true
		}
	}
}

// take answers the request as a flight's result demands, and reports false if
// it needs another flight.
func (m *miss) take(res result) bool {
	e := res.entry
	if res.waited {
		fleet.BudgetOf(m.x.r.Context()).MarkRedisFailed()
	}
	if res.failed {
		if found := m.find(); found.CanServeOnError() {
			m.answerFallback(found, 0)
			return true
		}
	}
	switch {
	case e == nil && res.failed:
		m.x.refuse(overloaded("flight", "The handler failed twice for this resource."))
		return true
	case e == nil:
		m.runAlone()
		return true
	case !e.Matches(m.shared.Header):
		return false
	// A run that began after this request arrived is new enough whatever has
	// happened since. Without that, a tag that is invalidated faster than the
	// handler answers would starve its followers.
	case res.seq < m.arrived && m.x.node.log.Check(&e.Checkpoint, e.Tags) == invalidation.Invalid:
		return false
	case res.from != "":
		m.answerStored(tier.Found{Entry: e, Age: time.Since(e.GeneratedAt)}, res.from)
	default:
		m.x.visit.settle(Follower, "")
		m.answer(e, m.forward+"; collapsed")
	}
	return true
}

// giveUp answers a request whose context ended while it waited. Silence would
// become an empty 200 under middleware that only sets a deadline.
func (m *miss) giveUp() {
	if found := m.find(); found.CanServeOnError() {
		m.answerFallback(found, 0)
		return
	}
	refusal := overloaded("flight", "The request ended while it waited for the handler.")
	if errors.Is(m.x.r.Context().Err(), context.DeadlineExceeded) {
		refusal.Status = http.StatusGatewayTimeout
	}
	m.x.visit.settle(Follower, "")
	m.x.sendRefusal(refusal)
}

func (m *miss) fail(refusal Refusal) {
	if found := m.find(); found.CanServeOnError() {
		m.answerFallback(found, 0)
	} else {
		m.x.refuse(refusal)
	}
}

// answerStored serves an entry that is fresh, or may be served while it is refreshed.
func (m *miss) answerStored(found tier.Found, from string) {
	if !found.Fresh() && m.fills() {
		m.refresh(found)
	}
	status := statusHit
	switch {
	case found.Age >= found.Entry.Fresh:
		m.x.visit.settle(Stale, whileRefreshing)
		status += statusStale(found, whileRefreshing)
	case from == tierRedis:
		status = statusRedisHit
		fallthrough
	default:
		m.x.visit.settle(Hit, from)
	}
	m.answer(found.Entry, status)
}

// answerFallback serves an entry in place of an error, whose status may be unknown.
func (m *miss) answerFallback(found tier.Found, status int) {
	if found.Age < found.Entry.Fresh { // another run has filled it meanwhile
		m.x.visit.settle(Hit, tierMemory)
		m.answer(found.Entry, m.forward+statusForwarded(status))
		return
	}
	m.x.visit.settle(Stale, insteadOfError)
	m.answer(found.Entry, forwardStale+statusForwarded(status)+statusStale(found, insteadOfError))
}

func (m *miss) answer(e *entry.Entry, cacheStatus string) {
	scopeOf(m.x.r.Context()).notes.include(e)
	if e.Serve(m.x.w, m.x.r, m.traits.delivery(time.Since(e.GeneratedAt), cacheStatus)) {
		m.x.visit.sentNotModified()
	}
	showPattern(m.x.r, m.x.pattern)
}
