package middleware

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"strings"
)

// A tap is a ResponseWriter that gives a layer its say just before a response
// leaves. Unlike a recorder it shares the client's header, and delays nothing
// past a flush.
type tap struct {
	client  http.ResponseWriter
	watcher watcher
	// hold is how many bytes may be kept back until the handler returns. A tap
	// that holds any must be ended with finish.
	hold int

	status   int         // the first final status; 101 after a hijack
	second   int         // a different one that followed
	header   http.Header // as it stood when a held status was written
	held     []byte
	implicit bool // the status came with a Write, and is handed on so: httptest sniffs only then
	left     bool // the watcher has been told
	finished bool // the handler has returned
	muted    bool // the watcher wants the body dropped
}

// A watcher is told when the status is known and the header can still change,
// and again after a hijack.
type watcher interface{ leaving(*tap) }

type watcherFunc func(*tap)

func (f watcherFunc) leaving(t *tap) { f(t) }

func (t *tap) Header() http.Header         { return t.client.Header() }
func (t *tap) Unwrap() http.ResponseWriter { return t.client }

func (t *tap) WriteHeader(status int) {
	switch {
	case t.status != 0:
		if status != t.status {
			t.second = status
		}
		if t.left {
			t.client.WriteHeader(status) // a recorder further out must learn of it too
		}
	case status < 200 && status != http.StatusSwitchingProtocols:
		t.client.WriteHeader(status)
	default:
		t.status = status
		// Trailers are set after the body, and must not be taken for headers. A
		// recoverer's 500 must reach a recorder while the panic can still be seen.
		if t.hold == 0 || status == http.StatusSwitchingProtocols || status >= http.StatusInternalServerError || len(t.Header()["Trailer"]) > 0 {
			_ = t.leave() // nothing is held, so nothing can fail
		} else {
			t.header = t.Header().Clone()
		}
	}
}

func (t *tap) Write(p []byte) (int, error) {
	if t.status == 0 {
		t.implicit = true
		t.WriteHeader(http.StatusOK)
	}
	if !t.left && len(t.held)+len(p) <= t.hold {
		t.held = append(t.held, p...)
		return len(p), nil
	}
	if err := t.leave(); err != nil {
		return 0, err
	}
	if t.muted {
		return len(p), nil
	}
	return t.client.Write(p)
}

func (t *tap) leave() (err error) {
	if t.left {
		return nil
	}
	t.left = true
	if t.header != nil { // what the handler has set since then came too late, unless it is a trailer
		maps.DeleteFunc(t.Header(), func(name string, _ []string) bool { return !strings.HasPrefix(name, http.TrailerPrefix) })
		maps.Copy(t.Header(), t.header)
	}
	t.watcher.leaving(t)
	if !t.implicit || t.status != http.StatusOK || t.second != 0 {
		t.client.WriteHeader(t.status)
	}
	if len(t.held) > 0 && !t.muted {
		_, err = t.client.Write(t.held)
	}
	if t.held = nil; t.second != 0 {
		t.client.WriteHeader(t.second)
	}
	return err
}

func (t *tap) Flush() { _ = t.FlushError() }

func (t *tap) FlushError() error {
	if t.status == 0 {
		t.WriteHeader(http.StatusOK)
	}
	if err := t.leave(); err != nil {
		return err
	}
	return http.NewResponseController(t.client).Flush()
}

func (t *tap) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if t.status != 0 {
		if err := t.leave(); err != nil {
			return nil, nil, err
		}
	}
	conn, rw, err := http.NewResponseController(t.client).Hijack()
	if err == nil {
		// Whatever was announced, the rest is no ordinary response.
		t.status, t.left = http.StatusSwitchingProtocols, true
		t.watcher.leaving(t)
	}
	return conn, rw, err
}

// finish sends what was held. If the handler wrote nothing, neither does the
// tap, so that outer middleware can still choose the status.
func (t *tap) finish() {
	t.finished = true
	switch {
	case t.status != 0:
		_ = t.leave() // nothing can be done for a client that has gone
	case !t.left:
		t.status, t.left = http.StatusOK, true
		t.watcher.leaving(t)
	}
}
