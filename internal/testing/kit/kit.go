// Package kit holds what the tests of several packages share. Most of it is for
// use inside a synctest bubble.
package kit

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
)

// Door returns a door that is closed with the test. It logs nothing unless config says so.
func Door(tb testing.TB, config doorstep.Config) *doorstep.Door {
	tb.Helper()
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	config.HarmlessContext = append(slices.Clip(config.HarmlessContext), "kit.planKey") // which only steers a model's handler
	door, err := doorstep.New(config)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = door.Close() })
	return door
}

// Bubble runs test as a subtest under synctest, with a default door.
func Bubble(t *testing.T, name string, test func(*testing.T, *doorstep.Door)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { WithDoor(t, test) })
}

// WithDoor runs test under synctest, with a default door.
func WithDoor(t *testing.T, test func(*testing.T, *doorstep.Door)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, Door(t, doorstep.Config{})) })
}

// Minute is a policy whose entries are fresh for exactly a minute.
var Minute = doorstep.Policy{TTL: time.Minute, Jitter: doorstep.Off}

// Public returns the door's public chain under policy.
func Public(door *doorstep.Door, policy doorstep.Policy) doorstep.Chain {
	return door.Chain().For(doorstep.Public).Cache(policy)
}

// An Origin is a handler that counts its runs.
type Origin struct {
	serve func(w http.ResponseWriter, r *http.Request, run int)
	runs  atomic.Int64
}

// NewOrigin returns an Origin that tells serve the number of each run, from 1.
func NewOrigin(serve func(w http.ResponseWriter, r *http.Request, run int)) *Origin {
	return &Origin{serve: serve}
}

// Numbered returns an Origin that takes delay, sets the headers, and answers "v1", "v2" and so on.
func Numbered(delay time.Duration, headers ...string) *Origin {
	return NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
		time.Sleep(delay)
		Add(w.Header(), headers...)
		Say(w, "v", run)
	})
}

func (o *Origin) ServeHTTP(w http.ResponseWriter, r *http.Request) { o.serve(w, r, int(o.runs.Add(1))) }

// Runs returns how many runs have begun.
func (o *Origin) Runs() int { return int(o.runs.Load()) }

// WantRuns fails the test unless exactly so many runs have begun.
func (o *Origin) WantRuns(tb testing.TB, want int) {
	tb.Helper()
	if got := o.Runs(); got != want {
		tb.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// Say writes text and then the numbers.
func Say(w http.ResponseWriter, text string, numbers ...int) {
	for _, n := range numbers {
		text += fmt.Sprint(n)
	}
	_, _ = w.Write([]byte(text))
}

// Add adds "Name: value" lines to h.
func Add(h http.Header, lines ...string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		h.Add(name, strings.TrimPrefix(value, " "))
	}
}

// Request returns a server's request with the given "Name: value" lines.
func Request(method, target string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, target, nil)
	Add(r.Header, headers...)
	return r
}

// A Reply is a finished request.
type Reply struct {
	*httptest.ResponseRecorder
	// Panic is what reached the outermost recoverer, as text.
	Panic string
	Took  time.Duration
}

// Do serves r.
func Do(h http.Handler, r *http.Request) (reply Reply) {
	reply.ResponseRecorder = httptest.NewRecorder()
	defer func(start time.Time) {
		reply.Took = time.Since(start)
		if v := recover(); v != nil {
			reply.Panic = fmt.Sprint(v)
		}
	}(time.Now())
	h.ServeHTTP(reply.ResponseRecorder, r)
	return reply
}

// Get serves a GET.
func Get(h http.Handler, target string, headers ...string) Reply {
	return Do(h, Request(http.MethodGet, target, headers...))
}

// Field returns a header as it was sent, its lines joined by " | ".
func (r Reply) Field(name string) string {
	return strings.Join(r.Result().Header.Values(name), " | ")
}

// WantStatus fails the test unless the reply has the status and the "Name: value" lines.
func (r Reply) WantStatus(tb testing.TB, status int, headers ...string) {
	tb.Helper()
	if r.Code != status || r.Panic != "" {
		tb.Errorf("got status %d (panic %q, body %.200q), want %d", r.Code, r.Panic, r.Body, status)
	}
	for _, line := range headers {
		name, want, _ := strings.Cut(line, ":")
		if got := r.Field(name); got != strings.TrimPrefix(want, " ") {
			tb.Errorf("got %s: %s, want %s", name, got, line)
		}
	}
}

// Want is WantStatus for the body too.
func (r Reply) Want(tb testing.TB, status int, body string, headers ...string) {
	tb.Helper()
	r.WantStatus(tb, status, headers...)
	if r.Body.String() != body {
		tb.Errorf("got body %.200q, want %.200q", r.Body, body)
	}
}

// A Call is a request in progress.
type Call struct {
	// Cancel disconnects its client.
	Cancel context.CancelFunc
	reply  Reply
	done   chan struct{}
}

// Start serves r on a new goroutine, and returns when the bubble is at rest.
func Start(h http.Handler, r *http.Request) *Call {
	ctx, cancel := context.WithCancel(r.Context())
	c := &Call{Cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer cancel()
		c.reply = Do(h, r.WithContext(ctx))
	}()
	synctest.Wait()
	return c
}

// StartGet starts a GET.
func StartGet(h http.Handler, target string, headers ...string) *Call {
	return Start(h, Request(http.MethodGet, target, headers...))
}

// Wait returns the reply.
func (c *Call) Wait() Reply {
	<-c.done
	return c.reply
}

// Herd makes n requests at once, and returns their replies.
func Herd(n int, request func(i int) Reply) []Reply {
	replies := make([]Reply, n)
	var wg sync.WaitGroup
	for i := range replies {
		wg.Go(func() { replies[i] = request(i) })
	}
	wg.Wait()
	return replies
}

// Count returns how many replies have the status.
func Count(replies []Reply, status int) (n int) {
	for _, r := range replies {
		if r.Code == status && r.Panic == "" {
			n++
		}
	}
	return n
}

// Pass lets d go by, and returns when the bubble is at rest.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A Log collects what a door logs.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Logger returns a logger that writes every level to l.
func (l *Log) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
