package flight

import (
	"bufio"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Mode is what a [Recorder] does with a response's body.
type Mode uint8

const (
	// Record keeps the body. Flushed bytes also go to the client, in the background.
	Record Mode = iota
	// Hold keeps the body and sends nothing, so that the response can still be replaced.
	Hold
	// Pass sends the body straight to the client.
	Pass
)

// An Escape is why a [Recorder] had to switch to [Pass].
type Escape uint8

const (
	// TooLarge is a body over the limit.
	TooLarge Escape = iota
	// Endless is a response that is still being flushed past the limit.
	Endless
	// Hijacked is a connection that the handler took over.
	Hijacked
	// NoRoom is a body that [Recorder.Reserve] did not allow.
	NoRoom
)

// An Owner makes the decisions for a [Recorder].
type Owner interface {
	// Choose sees the final status and header, once.
	Choose(status int, header http.Header) Mode
	// Escaped is called before the Recorder starts to pass a response that it
	// was told to keep, and so before anything can block on the client.
	Escaped(Escape)
	// SendHeader writes the status and header to the client, and reports
	// whether the body should follow. It may be called on another goroutine.
	// With status 0 it must only set the header.
	SendHeader(status int, header http.Header) bool
}

// A Recorder is an [http.ResponseWriter] that captures a response for sharing.
// While it records, the handler never waits for the client. Its header starts
// empty, so it holds only what the handler sets.
//
// When the handler has returned, call [Recorder.Seal], publish the response,
// and then call [Recorder.Send] or [Recorder.Wait].
type Recorder struct {
	// Reserve, unless nil, is asked before the body grows to the given size.
	Reserve func(size int) bool
	// StillFlushing, unless nil, is called on each flush that comes a second or more after the first.
	StillFlushing func()
	// Head reports the answer to a HEAD, whose body need not agree with Content-Length.
	Head bool

	owner       Owner
	maxBody     int
	maxFlushing time.Duration

	header     http.Header // the handler's, which it may change at any time
	res        Response
	mode       Mode
	length     int64 // the declared Content-Length, or -1
	firstFlush time.Time
	out        outlet
	sealed     bool
	// stepAside is set by Send if the handler wrote nothing. All later calls go straight to the client.
	stepAside bool
}

// A Response is what a [Recorder] captured.
type Response struct {
	// Status is zero if the handler wrote nothing.
	Status int
	// Header is as it stood when the status was written.
	Header http.Header
	Body   []byte
	// Size is how many bytes the handler wrote, kept or not.
	Size int
	// Broken reports a body that disagrees with Content-Length, or a second and different status.
	Broken bool
	// Trailers reports that the handler set trailers.
	Trailers bool
	// Passed reports that the body was not kept.
	Passed bool
	// Started reports that part of the response has gone to the client.
	Started bool
}

// NewRecorder returns a Recorder in front of client. It keeps at most maxBody
// bytes, and takes a response that is flushed for longer than maxFlushing for a stream.
func NewRecorder(client http.ResponseWriter, owner Owner, maxBody int, maxFlushing time.Duration) *Recorder {
	r := &Recorder{owner: owner, maxBody: maxBody, maxFlushing: maxFlushing, header: http.Header{}, length: -1}
	r.out.client, r.out.owner = client, owner
	return r
}

// Header implements [http.ResponseWriter].
func (r *Recorder) Header() http.Header {
	if r.stepAside {
		return r.out.client.Header()
	}
	return r.header
}

// Unwrap lets [http.ResponseController] reach the client's deadlines.
func (r *Recorder) Unwrap() http.ResponseWriter { return r.out.client }

// WriteHeader implements [http.ResponseWriter].
func (r *Recorder) WriteHeader(status int) {
	switch {
	case r.stepAside:
		r.out.client.WriteHeader(status)
	case r.sealed:
	case r.res.Status != 0:
		r.res.Broken = r.res.Broken || status != r.res.Status
	case status < 100 || status > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as net/http does
	case status < 200 && status != http.StatusSwitchingProtocols:
		r.inform(status)
	default:
		r.begin(status)
	}
}

// inform sends a 1xx response, and leaves the client's header as it was.
func (r *Recorder) inform(status int) {
	h := r.out.client.Header()
	outer := maps.Clone(h)
	maps.Copy(h, r.header.Clone())
	r.out.client.WriteHeader(status)
	clear(h)
	maps.Copy(h, outer)
}

func (r *Recorder) begin(status int) {
	r.res.Status, r.res.Header = status, snapshot(r.header)
	r.out.status, r.out.header = status, r.res.Header
	if declared := r.res.Header["Content-Length"]; len(declared) > 0 && hasBody(status) && !r.Head {
		n, err := strconv.ParseUint(strings.TrimSpace(declared[0]), 10, 63)
		r.length, r.res.Broken = int64(n), err != nil || len(declared) > 1
	}
	r.mode = r.owner.Choose(status, r.res.Header)
	if r.mode == Pass {
		r.out.drain()
	} else if r.length > 0 {
		r.grow(r.length)
	}
}

// grow makes room for a body of the given size, or switches to Pass.
func (r *Recorder) grow(size int64) {
	switch room := min(max(size, 2*int64(cap(r.out.body))), int64(r.maxBody)); {
	case size > room:
		r.escape(TooLarge)
	case size <= int64(cap(r.out.body)):
	case r.Reserve != nil && !r.Reserve(int(room)):
		r.escape(NoRoom)
	case r.out.body != nil || size == r.length: // otherwise the first append allocates, and need not zero the memory
		r.out.grow(int(room))
	}
}

// snapshot copies h under canonical names, so that a header assigned as
// h["set-cookie"] cannot slip past the rules.
func snapshot(h http.Header) http.Header {
	c := h.Clone()
	for name, values := range h {
		if canonical := http.CanonicalHeaderKey(name); canonical != name {
			c[canonical] = slices.Concat(c[canonical], values)
			delete(c, name)
		}
	}
	return c
}

func hasBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}

func (r *Recorder) escape(why Escape) {
	r.mode = Pass
	r.owner.Escaped(why)
	r.out.drain()
}

// Write implements [http.ResponseWriter].
func (r *Recorder) Write(p []byte) (int, error) {
	switch {
	case r.stepAside:
		return r.out.client.Write(p)
	case r.sealed:
		return 0, http.ErrHandlerTimeout
	case r.res.Status == 0:
		r.begin(http.StatusOK)
	}
	if !hasBody(r.res.Status) && len(p) > 0 {
		return 0, http.ErrBodyNotAllowed
	}
	r.res.Size += len(p)
	if r.mode != Pass {
		r.grow(int64(len(r.out.body) + len(p)))
	}
	if r.mode == Pass {
		return r.out.write(p)
	}
	r.out.keep(p)
	return len(p), nil
}

// Flush implements [http.Flusher].
func (r *Recorder) Flush() { _ = r.FlushError() }

// FlushError is Flush for [http.ResponseController].
func (r *Recorder) FlushError() error {
	switch {
	case r.stepAside:
		return http.NewResponseController(r.out.client).Flush()
	case r.sealed:
		return http.ErrHandlerTimeout
	case r.res.Status == 0:
		r.begin(http.StatusOK)
	}
	if r.mode == Record {
		switch {
		case r.firstFlush.IsZero():
			r.firstFlush = time.Now()
		case time.Since(r.firstFlush) >= r.maxFlushing:
			r.escape(Endless)
		case time.Since(r.firstFlush) >= time.Second && r.StillFlushing != nil:
			r.StillFlushing()
		}
	}
	switch r.mode {
	case Pass:
		return http.NewResponseController(r.out.client).Flush()
	case Record:
		r.out.flushSoon()
	case Hold:
	}
	return nil
}

// Hijack implements [http.Hijacker].
func (r *Recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if r.res.Status != 0 && r.mode != Pass {
		r.escape(Hijacked)
	}
	conn, rw, err := http.NewResponseController(r.out.client).Hijack()
	if err == nil && r.res.Status == 0 {
		r.res.Status, r.mode, r.out.opened = http.StatusSwitchingProtocols, Pass, true
		r.owner.Escaped(Hijacked)
	}
	return conn, rw, err
}

// Seal ends the recording and returns it, without waiting for the client to
// read. A header that has started to leave has left by then. The Recorder never changes the body afterwards.
func (r *Recorder) Seal() Response {
	r.sealed, r.res.Passed = true, r.mode == Pass
	r.res.Started = r.out.stop() || r.res.Passed
	r.res.Body = r.out.body
	if r.mode != Pass && r.length >= 0 && r.length != int64(len(r.res.Body)) {
		r.res.Broken = true
	}
	for name := range r.header {
		r.res.Trailers = r.res.Trailers || strings.HasPrefix(name, http.TrailerPrefix)
	}
	return r.res
}

// Wait returns once the Recorder has stopped using the client's writer.
func (r *Recorder) Wait() { r.out.wait() }

// Send gives the client whatever it has not had yet of the response, trailers included.
//
// If the handler wrote nothing, Send writes nothing, and only hands on the header. From
// then on the Recorder passes everything through: echo, for one, writes a handler's
// error to the same writer after its middleware has returned.
func (r *Recorder) Send() {
	if r.res.Status == 0 {
		r.stepAside = true
		r.owner.SendHeader(0, snapshot(r.header))
		return
	}
	r.out.wait()
	if r.res.Trailers {
		// HTTP/1.1 sends trailers only if it knows of them before the header leaves.
		r.copyTrailers(func(name string) bool { return strings.HasPrefix(name, http.TrailerPrefix) })
	}
	r.out.drain()
	for _, line := range r.res.Header["Trailer"] {
		for declared := range strings.SplitSeq(line, ",") {
			r.copyTrailers(func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(declared)) })
		}
	}
}

func (r *Recorder) copyTrailers(wanted func(name string) bool) {
	for name, values := range r.header {
		if wanted(name) {
			r.out.client.Header()[name] = values
		}
	}
}
