package middleware

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/doorstep/doorstep/internal/admit"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
)

// A slot is one request's place under a ceiling. It stands between the handler and
// the client, to see when the handler waits for the client.
type slot struct {
	intercept.Writer
	ticket     admit.Ticket
	background bool        // no client waits for the run
	responding atomic.Bool // the response has begun
	ended      atomic.Bool // the handler has returned

	// The handler's context and request are fields so that they cost no allocation.
	context slotContext
	request http.Request
}

// A slotKey finds, in a handler's context, its slot under one gate.
type slotKey struct{ gate *admit.Gate }

type slotContext struct {
	context.Context
	key  slotKey
	slot *slot
}

func (c *slotContext) Value(key any) any {
	if key == c.key {
		return c.slot
	}
	return c.Context.Value(key)
}

// run calls handle with a writer and a body that report to the slot, and reports whether the run failed.
func (s *slot) run(gate *admit.Gate, x exchange, handle func(exchange)) (failed bool) {
	defer s.ended.Store(true)
	s.Client, s.BeforeSend, s.background = x.w, s.beginResponse, x.state.Background
	s.context = slotContext{x.r.Context(), slotKey{gate}, s}
	s.request = *x.r.WithContext(&s.context)
	if body := x.r.Body; body != nil && body != http.NoBody {
		s.request.Body = &upload{body, s, x.r.ContentLength}
	}
	defer copyBack(x.r, &s.request)
	x.w, x.r = s, &s.request
	handle(x)
	return max(s.Status, s.Second) >= http.StatusInternalServerError || s.context.Err() != nil
}

// beginResponse gives up the slot if the response has no foreseeable end. That includes a hijack.
func (s *slot) beginResponse(*intercept.Writer) {
	s.responding.Store(true)
	if httpcache.IsStream(s.Status, s.Header()) {
		s.ticket.Leave()
	}
}

func (s *slot) Write(p []byte) (int, error) {
	s.ticket.BeginClientCall()
	defer s.ticket.EndClientCall()
	return s.Writer.Write(p)
}

func (s *slot) Flush() { _ = s.FlushError() }

// FlushError gives up the slot: a response that is flushed is a stream, whatever its type.
func (s *slot) FlushError() error {
	s.ticket.Leave()
	return s.Writer.FlushError()
}

// An upload is the body of a request that has a slot.
type upload struct {
	body io.ReadCloser
	slot *slot
	left int64 // of its declared length, or negative. A decoder need not read on to io.EOF.
}

func (u *upload) Read(p []byte) (n int, err error) {
	u.slot.ticket.BeginClientCall()
	defer func() {
		u.slot.ticket.EndClientCall()
		if u.left -= int64(n); (err == io.EOF || u.left == 0) && !u.slot.responding.Load() { //nolint:errorlint // Read returns it unwrapped
			u.slot.ticket.Rejoin()
		}
	}()
	return u.body.Read(p)
}

// Close may block too: net/http reads what is left of the body.
func (u *upload) Close() error {
	u.slot.ticket.BeginClientCall()
	defer u.slot.ticket.EndClientCall()
	return u.body.Close()
}
