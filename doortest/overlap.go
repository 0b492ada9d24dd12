package doortest

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/doorstep/doorstep/internal/request"
)

// Responses are those of requests that overlapped, in the order in which they were sent.
type Responses []*Response

// HandlerRuns returns how many of the requests ran the handler. It leaves out
// background refreshes, which the door's Stats count.
func (rs Responses) HandlerRuns() int {
	return rs.count(func(r *Response) bool { return r.Door.HandlerRan })
}

// Count returns how many of the responses have the status.
func (rs Responses) Count(status int) int {
	return rs.count(func(r *Response) bool { return r.Code == status })
}

func (rs Responses) count(is func(*Response) bool) (n int) {
	for _, r := range rs {
		if is(r) {
			n++
		}
	}
	return n
}

// Overlap serves n copies of r at once. For a fleet, give one handler for each node;
// they get the requests in turn. However quick the handler is, the door
// holds back its runs until all n requests have gone as far as they can.
//
// Outer middleware must not hold a [sync.Mutex] around the chain: synctest cannot
// tell that the other requests are waiting for it, and the test hangs.
func Overlap(t testing.TB, n int, r *http.Request, handlers ...http.Handler) Responses {
	t.Helper()
	needBubble(t)
	if n < 1 || len(handlers) == 0 {
		t.Fatal("doortest: Overlap needs at least one request and one handler")
	}
	again := repeat(t, r)
	// A bubble's clock moves only when every goroutine is waiting, so the shortest sleep will do.
	hold := func() { time.Sleep(time.Nanosecond) }
	responses := make(Responses, n)
	var wg sync.WaitGroup
	for i := range responses {
		wg.Go(func() { responses[i] = Do(t, handlers[i%len(handlers)], again(hold)) })
	}
	wg.Wait()
	if responses.count(func(r *Response) bool { return r.Door.Outcome != "" }) == 0 {
		t.Errorf("%s: no request met a chain, so none overlapped and no handler run was counted; the first got %d", responses[0].line, responses[0].Code)
	}
	return responses
}

// A repeater makes copies of a request. hold is called before each one's handler.
type repeater func(hold func()) *http.Request

func repeat(t testing.TB, r *http.Request) repeater {
	t.Helper()
	var body []byte
	if r.Body != nil {
		var err error
		if body, err = io.ReadAll(r.Body); err != nil {
			t.Fatal(err)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	return func(hold func()) *http.Request {
		c := r.Clone(request.WithHooks(r.Context(), request.Hooks{HandlerStart: hold}))
		c.Body = io.NopCloser(bytes.NewReader(body))
		return c
	}
}
