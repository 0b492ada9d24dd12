package middleware

import (
	"context"
	"net/http"
	"time"

	tier "github.com/doorstep/doorstep/internal/cache"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
)

// lead gets a flight its response: from memory, from the fleet or from the
// handler. Only a handler run also answers the leader's own request.
func (m *miss) lead(ctx context.Context, s *seat, key string) (_ result, answered bool) {
	// The last flight may have stored its entry after this request looked.
	seq := m.x.node.log.Seq()
	found := m.find()
	if m.satisfied(found) {
		res := result{entry: found.Entry, seq: seq, from: tierMemory}
		s.Finish(res)
		return res, false
	}

	var lease fleet.Lease = noLease{}
	if m.usesFleet() {
		var res result
		var answer fleet.Answer
		search := m.search(key, &res)
		search.Hold, search.MaxWait = m.cache.flight.Stall, m.cache.flight.MaxWait
		switch answer, lease = m.x.node.fleet.GetOrLease(ctx, search); {
		case answer == fleet.Accepted:
			s.Finish(res)
			return res, false
		case ctx.Err() != nil:
			lease.End(fleet.Failed)
			m.giveUp()
			return result{}, true
		case answer == fleet.HitForPass:
			m.x.node.memory.Apply(m.key, tier.Change{Solo: true})
			s.Finish(result{})
		}
		seq = m.x.node.log.Seq()
		found = m.find()
	}
	(&run{miss: m, seat: s, lease: lease, seq: seq, prior: found}).do(ctx)
	return result{}, true
}

// satisfied reports whether found makes a handler run needless.
func (m *miss) satisfied(found tier.Found) bool {
	return found.Fresh() || !m.background && found.CanServeStale()
}

func (m *miss) usesFleet() bool { return m.cache.stores && m.x.node.fleet != nil }

// search returns a search that takes what it finds into memory, and sets res if that ends it.
func (m *miss) search(key string, res *result) fleet.Search {
	node := m.x.node
	return fleet.Search{Key: key, Accept: func(stored entry.Response, seq uint64) bool {
		e := entry.New(stored, seq, node.routes.Route(m.x.pattern))
		offered, matches := tier.Found{Entry: e, Age: time.Since(e.GeneratedAt)}, e.Matches(m.shared.Header)
		// Another variant is of use only under the bare key, where it teaches us the Vary.
		if !matches && key != m.key {
			return false
		}
		if held := m.find(); offered.Fresh() || matches && (held.Entry == nil || offered.Age < held.Age) {
			node.memory.Apply(m.key, tier.Change{Entry: e})
		}
		*res = result{entry: e, seq: seq, from: tierRedis}
		return m.satisfied(offered)
	}}
}

// runAlone runs the handler for this request only. The response may still be stored.
func (m *miss) runAlone() {
	r := &run{miss: m, lease: noLease{}}
	if m.usesFleet() {
		r.lease = m.x.node.fleet.WriteOnly(m.key)
	}
	r.seq = m.x.node.log.Seq()
	r.prior = m.find()
	r.do(m.x.r.Context())
}

// readOnly answers a HEAD or a Range request, which use the cache but never fill it.
func (m *miss) readOnly(found tier.Found) {
	ctx := m.x.r.Context()
	if m.usesFleet() && !m.reload {
		var res result
		answer, _ := m.x.node.fleet.GetOrLease(ctx, m.search(variantKey(m.key, found.Vary(), m.shared.Header), &res))
		if found = m.find(); answer == fleet.Accepted && found.CanServeStale() {
			m.answerStored(found, tierRedis)
			return
		}
	}
	reason := bypassRange
	if m.x.r.Method == http.MethodHead {
		reason = bypassHead
	}
	if !found.CanServeOnError() {
		m.cache.bypass(m.x, reason)
		return
	}
	m.forward = statusBypass(reason)
	(&run{miss: m, lease: noLease{}, prior: found, bypass: reason}).do(ctx)
}

// noLease stands in where no fleet takes part.
type noLease struct{}

func (noLease) Publish(*entry.Response, ...string) {}
func (noLease) End(fleet.Ending)                   {}
