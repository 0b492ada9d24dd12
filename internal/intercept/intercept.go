// Package intercept lets a layer act just before a response leaves.
package intercept

import (
	"bufio"
	"net"
	"net/http"
)

// A Writer is a ResponseWriter in front of a client's. Unlike a recorder it
// shares the client's header, and delays nothing past a flush.
type Writer struct {
	Client http.ResponseWriter
	// BeforeSend, unless nil, is called when the status is known and the header can
	// still change, and again after a hijack. It may change Status and set DropBody.
	BeforeSend func(*Writer)
	// Hold is how many bytes may be kept back until the handler returns. A Writer
	// that holds any must be ended with Finish.
	Hold int

	Status   int    // the first final status; 101 after a hijack
	Second   int    // a different one that followed, which means that the handler failed half-way
	Held     []byte // not to be kept past BeforeSend
	Finished bool   // the handler has returned
	DropBody bool

	hold     *hold // from a held status until it is sent
	implicit bool  // a Write implied the status. WriteHeader is then not called, or httptest would not sniff the type
	sent     bool  // BeforeSend has been called
}

func (w *Writer) announce() {
	w.sent = true
	if w.BeforeSend != nil {
		w.BeforeSend(w)
	}
}

// Header implements [http.ResponseWriter].
func (w *Writer) Header() http.Header { return w.Client.Header() }

// Unwrap lets [http.ResponseController] reach the client.
func (w *Writer) Unwrap() http.ResponseWriter { return w.Client }

// WriteHeader implements [http.ResponseWriter].
func (w *Writer) WriteHeader(status int) {
	switch {
	case w.Status != 0:
		if status != w.Status {
			w.Second = status
		}
		if w.sent {
			w.Client.WriteHeader(status) // a recorder further out must learn of it too
		}
	case status < 200 && status != http.StatusSwitchingProtocols:
		w.Client.WriteHeader(status)
	default:
		w.Status = status
		// Trailers are set after the body, and must not be taken for headers.
		if w.Hold == 0 || status == http.StatusSwitchingProtocols || len(w.Header()["Trailer"]) > 0 {
			_ = w.send() // nothing is held, so nothing can fail
		} else {
			w.hold = newHold(w.Header())
			w.Held = w.hold.body
		}
	}
}

func (w *Writer) Write(p []byte) (int, error) {
	if w.Status == 0 {
		w.implicit = true
		w.WriteHeader(http.StatusOK)
	}
	if !w.sent && len(w.Held)+len(p) <= w.Hold {
		w.Held = append(w.Held, p...)
		return len(p), nil
	}
	if err := w.send(); err != nil {
		return 0, err
	}
	if w.DropBody {
		return len(p), nil
	}
	return w.Client.Write(p)
}

func (w *Writer) send() (err error) {
	if w.sent {
		return nil
	}
	if w.hold != nil {
		w.hold.restore(w.Header())
	}
	w.announce()
	if !w.implicit || w.Status != http.StatusOK || w.Second != 0 {
		w.Client.WriteHeader(w.Status)
	}
	if len(w.Held) > 0 && !w.DropBody {
		_, err = w.Client.Write(w.Held)
	}
	if w.hold != nil {
		w.hold.free(w.Held)
	}
	w.hold, w.Held = nil, nil
	if w.Second != 0 {
		w.Client.WriteHeader(w.Second)
	}
	return err
}

// Flush implements [http.Flusher].
func (w *Writer) Flush() { _ = w.FlushError() }

// FlushError is Flush for [http.ResponseController].
func (w *Writer) FlushError() error {
	if w.Status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	if err := w.send(); err != nil {
		return err
	}
	return http.NewResponseController(w.Client).Flush()
}

// Hijack implements [http.Hijacker].
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.Status != 0 {
		if err := w.send(); err != nil {
			return nil, nil, err
		}
	}
	conn, rw, err := http.NewResponseController(w.Client).Hijack()
	if err == nil {
		// Whatever was announced, the rest is no ordinary response.
		w.Status = http.StatusSwitchingProtocols
		w.announce()
	}
	return conn, rw, err
}

// Finish sends what was held. If the handler wrote nothing, neither does the
// Writer, so that outer middleware can still choose the status.
func (w *Writer) Finish() {
	w.Finished = true
	switch {
	case w.Status != 0:
		_ = w.send() // nothing can be done for a client that has gone
	case !w.sent:
		w.Status = http.StatusOK
		w.announce()
	}
}
