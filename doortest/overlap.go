package doortest

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/overlap"
	"github.com/doorstep/doorstep/internal/store"
)

// Responses are those of requests that overlapped, in the order in which they were sent.
type Responses []*Response

// HandlerRuns returns how many of the requests ran the handler. Background
// refreshes are no request's; the door's Stats count those.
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

// Overlap serves n copies of r at once, dealing them out among the handlers, of
// which a fleet has one for each node. However quick the handler is, the door
// holds back its runs until all n requests have gone as far as they can.
func Overlap(t testing.TB, n int, r *http.Request, handlers ...http.Handler) Responses {
	t.Helper()
	needBubble(t)
	if len(handlers) == 0 {
		t.Fatal("doortest: Overlap needs a handler")
	}
	again := repeater(t, r)
	responses := make(Responses, n)
	var wg sync.WaitGroup
	for i := range responses {
		wg.Go(func() { responses[i] = Do(t, handlers[i%len(handlers)], again()) })
	}
	wg.Wait()
	return responses
}

// repeater returns a function that makes copies of r, whose handler runs are held back.
func repeater(t testing.TB, r *http.Request) func() *http.Request {
	t.Helper()
	var body []byte
	if r.Body != nil {
		var err error
		if body, err = io.ReadAll(r.Body); err != nil {
			t.Fatal(err)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	return func() *http.Request {
		c := r.Clone(overlap.Ask(r.Context()))
		c.Body = io.NopCloser(bytes.NewReader(body))
		return c
	}
}

// NoLeak fails the test if a route gives one user's response to another. a and b
// must be the same read by two users, each of whom is due a 2xx with a body of
// their own. One may be anonymous.
//
// It sends them overlapping and one after the other, in both orders. Before each
// pair it invalidates everything in door, and lets some seconds pass.
func NoLeak(t testing.TB, door *doorstep.Door, h http.Handler, a, b *http.Request) {
	t.Helper()
	needBubble(t)
	if a.Method != b.Method || a.Host != b.Host || a.URL.String() != b.URL.String() {
		t.Fatal("doortest: NoLeak needs two requests for the same URL; others share nothing anyway")
	}
	users := [2]func() *http.Request{repeater(t, a), repeater(t, b)}
	for _, how := range [...]string{"while", "after"} {
		for first := range users {
			if err := door.InvalidateAll(t.Context()); err != nil {
				t.Fatal(err)
			}
			Pass(store.SoloPeriod) // or the door might remember not to coalesce
			var early *Response
			var wg sync.WaitGroup
			wg.Go(func() { early = Do(t, h, users[first]()) })
			if synctest.Wait(); how == "after" {
				wg.Wait()
			}
			late := Do(t, h, users[1-first]())
			wg.Wait()

			names := [2]string{"a", "b"}
			switch outcome := late.Door.Outcome; {
			case outcome == doorstep.Hit || outcome == doorstep.Follower || outcome == doorstep.Stale:
				t.Errorf("%s leaks: %s came %s %s was served, and got %s's response as a %s. Use PerUser, or name the user's header in Config.CredentialHeaders.",
					late.line, names[1-first], how, names[first], names[first], outcome)
			case early.Code/100 != 2 || late.Code/100 != 2:
				t.Errorf("%s: NoLeak needs both users to succeed, but %s got %d and %s got %d", late.line, names[first], early.Code, names[1-first], late.Code)
			case bytes.Equal(early.Body.Bytes(), late.Body.Bytes()):
				t.Errorf("%s: the handler gave a and b the same body, so either it leaks or they are not two users", late.line)
			default:
				continue
			}
			return
		}
	}
}
