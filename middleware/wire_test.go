package middleware_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A wire is net/http's own client, connected to its own server.
type wire struct {
	t      *testing.T
	client *http.Client
	url    string
	major  int
}

func protocols(major int) *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(major == 1)
	p.SetUnencryptedHTTP2(major == 2)
	return p
}

// pipes is a listener in memory, so that a server can run on a bubble's clock.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}
func (p pipes) Close() error   { p.close(); return nil }
func (p pipes) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

// overPipes runs test in a bubble, over HTTP/1.1 and HTTP/2.
func overPipes(t *testing.T, test func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire)) {
	for _, major := range []int{1, 2} {
		kit.Bubble(t, fmt.Sprint("HTTP", major), func(t *testing.T, door *doorstep.Door) {
			test(t, door, func(h http.Handler) wire {
				l := pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
				l.close = sync.OnceFunc(func() { close(l.closed) })
				server := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute, Protocols: protocols(major), ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0)}
				go func() { _ = server.Serve(l) }()
				transport := &http.Transport{Protocols: protocols(major), DialContext: func(context.Context, string, string) (net.Conn, error) {
					near, far := net.Pipe()
					l.conns <- far
					return near, nil
				}}
				t.Cleanup(func() {
					transport.CloseIdleConnections()
					_ = server.Close()
					kit.Pass(time.Minute)
				})
				return wire{t, &http.Client{Transport: transport}, "http://door.test", major}
			})
		})
	}
}

// overTCP serves h on loopback.
func overTCP(t *testing.T, major int, h http.Handler) wire {
	server := httptest.NewUnstartedServer(h)
	server.Config.Protocols = protocols(major)
	server.Start()
	transport := &http.Transport{Protocols: protocols(major), MaxIdleConnsPerHost: 32}
	t.Cleanup(server.Close)
	t.Cleanup(transport.CloseIdleConnections)
	return wire{t, &http.Client{Transport: transport}, server.URL, major}
}

func (w wire) open(ctx context.Context, target string, headers ...string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, w.url+target, nil)
	if err != nil {
		return nil, err
	}
	kit.Add(r.Header, headers...)
	res, err := w.client.Do(r)
	if err == nil && res.ProtoMajor != w.major {
		w.t.Errorf("the answer came over %s", res.Proto)
	}
	return res, err
}

// want fetches target, and checks for a 200 with the body.
func (w wire) want(ctx context.Context, target, body string, headers ...string) *http.Response {
	w.t.Helper()
	res, err := w.open(ctx, target, headers...)
	if err != nil {
		w.t.Errorf("GET %s: %v", target, err)
		return &http.Response{}
	}
	defer res.Body.Close()
	if got, err := io.ReadAll(res.Body); err != nil || res.StatusCode != 200 || string(got) != body {
		w.t.Errorf("GET %s: %d %.80q, error %v; want 200 %.80q", target, res.StatusCode, got, err, body)
	}
	return res
}

func TestALeadersDisconnectHurtsNoFollower(t *testing.T) {
	overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
		origin := heedful(3 * time.Second)
		w := serve(kit.Public(door, kit.Minute).Handler(origin))
		ctx, disconnect := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() {
			if _, err := w.open(ctx, "/"); err == nil {
				t.Error("the leader got an answer")
			}
		})
		synctest.Wait()
		wg.Go(func() { w.want(t.Context(), "/", "v1") })
		kit.Pass(time.Second)
		disconnect()
		kit.Pass(time.Second)
		w.want(t.Context(), "/", "v1")
		wg.Wait()
		origin.WantRuns(t, 1)
	})
}

func TestAPanicAbortsOnlyTheLeadersConnection(t *testing.T) {
	overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
		w := serve(kit.Public(door, kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			kit.Say(w, "v")
			if time.Sleep(time.Second); run == 1 {
				panic("boom")
			}
			kit.Say(w, "", run)
		})))
		go func() {
			if _, err := w.open(t.Context(), "/"); err == nil {
				t.Error("the leader got half an answer")
			}
		}()
		synctest.Wait()
		w.want(t.Context(), "/", "v2")
		w.want(t.Context(), "/", "v2")
	})
}

func TestASlowLeaderHoldsNoFollowerUp(t *testing.T) {
	chunk := strings.Repeat("x", 1<<19)
	overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) {
			for range 2 {
				kit.Say(w, chunk)
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Second)
			}
		})
		h := kit.Public(door, kit.Minute).Handler(origin)
		slow := serve(h)
		slow.client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 16}
		start := time.Now()
		unread, err := slow.open(t.Context(), "/")
		if err != nil || time.Since(start) > 100*time.Millisecond {
			t.Fatalf("the flush arrived after %v, with error %v", time.Since(start), err)
		}
		defer unread.Body.Close()
		if serve(h).want(t.Context(), "/", chunk+chunk); time.Since(start) != 2*time.Second {
			t.Errorf("the follower was served after %v, want 2s", time.Since(start))
		}
		if got, err := io.ReadAll(unread.Body); err != nil || string(got) != chunk+chunk {
			t.Errorf("the leader got %d bytes, and error %v", len(got), err)
		}
		origin.WantRuns(t, 1)
	})
}

func TestStreamsReachEveryReader(t *testing.T) {
	for contentType, within := range map[string]time.Duration{"text/event-stream": 0, "application/x-ndjson": 15200 * time.Millisecond} {
		overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
			chain := kit.Public(door, kit.Minute).Coalesce(doorstep.Flight{})
			if within == 0 {
				chain = chain.Ceiling(1) // each event stream gives the slot back
			}
			w := serve(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", contentType)
				for r.Context().Err() == nil {
					kit.Say(w, "event\n")
					_ = http.NewResponseController(w).Flush()
					time.Sleep(time.Second)
				}
			})))
			start := time.Now()
			for range 4 {
				res, err := w.open(t.Context(), "/")
				if err != nil {
					t.Fatal(err)
				}
				defer res.Body.Close()
				if line, err := bufio.NewReader(res.Body).ReadString('\n'); line != "event\n" {
					t.Fatalf("read %q, error %v", line, err)
				}
				go func() { _, _ = io.Copy(io.Discard, res.Body) }()
				synctest.Wait()
			}
			if d := time.Since(start); d > within {
				t.Errorf("%s: four readers had their first event after %v", contentType, d)
			}
		})
	}
}

func TestOddResponsesPassThroughWhole(t *testing.T) {
	large := strings.Repeat("x", 1<<20+1)
	overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			switch r.URL.Path {
			case "/large":
				kit.Say(w, large[:10])
				kit.Say(w, large[10:])
			case "/declared":
				w.Header().Set("Trailer", "X-Sum")
				kit.Say(w, "body")
				w.Header().Set("X-Sum", "1")
			case "/undeclared":
				kit.Say(w, "body")
				w.Header().Set(http.TrailerPrefix+"X-Sum", "1")
			}
		})
		w := serve(kit.Public(door, kit.Minute).Ceiling(1).Handler(origin))
		for range 2 {
			w.want(t.Context(), "/large", large)
			for _, target := range []string{"/declared", "/undeclared"} {
				if res := w.want(t.Context(), target, "body"); res.Trailer.Get("X-Sum") != "1" {
					t.Errorf("%s has trailers %v", target, res.Trailer)
				}
			}
		}
		origin.WantRuns(t, 6)
	})
}

func TestEarlyHintsAreNotFinal(t *testing.T) {
	overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
		w := serve(kit.Public(door, kit.Minute).Ceiling(1).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			kit.Say(w, "v", run)
		})))
		var hint string
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { hint = h.Get("Link"); return nil },
		})
		for range 2 {
			if res := w.want(ctx, "/", "v1"); len(res.Header["Link"]) != 1 || hint != "</a.css>" {
				t.Errorf("the hint was %q and the final Link %q", hint, res.Header["Link"])
			}
		}
	})
}

func TestCompressionOnEitherSide(t *testing.T) {
	body := strings.Repeat("compress me ", 500)
	origin := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		kit.Say(w, body)
	})
	overPipes(t, func(t *testing.T, door *doorstep.Door, serve func(http.Handler) wire) {
		chain, compress := kit.Public(door, kit.Minute).Handler, chimw.Compress(5)
		for target, h := range map[string]http.Handler{"/outside": compress(chain(origin)), "/inside": chain(compress(origin))} {
			w := serve(h)
			for range 2 {
				if !w.want(t.Context(), target, body).Uncompressed {
					t.Errorf("%s was not compressed", target)
				}
				w.want(t.Context(), target, body, "Accept-Encoding: identity")
			}
		}
	})
}

func TestFiveUpgradesAreFiveConnections(t *testing.T) {
	h := kit.Public(kit.Door(t, doorstep.Config{}), kit.Minute).Ceiling(1).Handler(kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, run int) {
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n%d\n", run)
		_, _ = io.Copy(io.Discard, rw)
	}))
	w := overTCP(t, 1, h)
	for i := 1; i <= 7; i++ {
		headers := []string{"Connection: Upgrade", "Upgrade: websocket"}
		if i > 5 {
			headers = nil // a hijack that the request did not announce
		}
		res, err := w.open(t.Context(), "/", headers...)
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		if line, err := bufio.NewReader(res.Body).ReadString('\n'); res.StatusCode != 101 || line != fmt.Sprintln(i) {
			t.Errorf("upgrade %d: status %d, line %q, error %v", i, res.StatusCode, line, err)
		}
	}
}

func TestEveryBodyIsItsOwnKeys(t *testing.T) {
	body := func(target string) string { return strings.Repeat(target, 200) }
	h := kit.Public(kit.Door(t, doorstep.Config{}), doorstep.Policy{TTL: time.Hour}).Handler(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { kit.Say(w, body(r.URL.Path)) }))
	for _, major := range []int{1, 2} { // 16,000 responses in all
		w := overTCP(t, major, h)
		var wg sync.WaitGroup
		for client := range 32 {
			wg.Go(func() {
				for i := 0; i < 250 && !t.Failed(); i++ {
					target := fmt.Sprint("/", (client+i)%16)
					w.want(t.Context(), target, body(target))
				}
			})
		}
		wg.Wait()
	}
}
