package middleware

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	tier "github.com/doorstep/doorstep/internal/cache"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/route"
)

// refresh starts a background run to replace an entry, unless one is in
// progress, the last one failed recently, or the node has its fill of them.
func (m *miss) refresh(found tier.Found) {
	node, old := m.x.node, found.Entry
	if !old.Backoff.Due(found.Age) || !node.refreshSlots.TryAcquire(1) {
		return
	}
	key := variantKey(m.key, found.Vary(), m.shared.Header)
	s := node.leadRefresh(key, m)
	if s == nil {
		node.refreshSlots.Release(1)
		return
	}

	old.Backoff.Begin()

	// All that the run needs of the request is copied now, while it is still ours.
	visit, ctx := newVisit(fleet.WithBudget(route.Outlive(m.shared.Context())), nil)
	visit.enter(m.shared, node.routes.Route(m.x.pattern))
	ctx, cancel := context.WithTimeout(ctx, m.cache.policy.RefreshTimeout)
	r := m.shared.Clone(ctx)
	r.Body = http.NoBody
	background := *m
	background.shared, background.background = r, true
	background.x.w, background.x.r, background.x.visit = &noClient{header: http.Header{}}, r, visit

	go func() {
		defer node.refreshes.Done()
		defer node.refreshSlots.Release(1)
		defer cancel()
		defer context.AfterFunc(node.life, cancel)()
		defer s.Leave()
		defer visit.countRefresh()
		defer background.logPanic()
		defer func() { old.Backoff.End(time.Since(old.GeneratedAt)) }()
		background.lead(ctx, s, key)
	}()
}

// leadRefresh returns the seat for a new refresh, which Close will wait for, or nil.
func (n *Node) leadRefresh(key string, m *miss) *seat {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.life.Err() != nil {
		return nil
	}
	s := n.flights.Lead(key, m.limits())
	if s != nil {
		n.refreshes.Add(1)
	}
	return s
}

// logPanic takes the place of the server's recoverer. It must be deferred.
func (m *miss) logPanic() {
	v := recover()
	if err, _ := v.(error); v == nil || errors.Is(err, http.ErrAbortHandler) {
		return
	}
	m.x.node.config.Logger.Error("doorstep: a background refresh panicked",
		"route", m.x.pattern, "panic", fmt.Sprint(v), "stack", string(debug.Stack()))
}

// noClient is the writer of a background run. It only ever sees a response that
// is not being recorded, and tells its handler to stop.
type noClient struct{ header http.Header }

var errNoClient = errors.New("doorstep: a background refresh has no client")

func (c *noClient) Header() http.Header     { return c.header }
func (*noClient) WriteHeader(int)           {}
func (*noClient) Write([]byte) (int, error) { return 0, errNoClient }
func (*noClient) FlushError() error         { return errNoClient }

// A handler that sets deadlines should not fail for want of a connection.
func (*noClient) SetReadDeadline(time.Time) error  { return nil }
func (*noClient) SetWriteDeadline(time.Time) error { return nil }
