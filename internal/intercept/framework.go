package intercept

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// A ginResponse is gin's writer. It keeps the status back until the body begins.
type ginResponse interface {
	http.ResponseWriter
	Status() int
	Size() int
	Written() bool
	WriteHeaderNow()
}

// An echoResponse is echo's writer.
type echoResponse interface {
	Before(func())
	After(func())
}

// Serve has h answer r into w, which is a layer's writer. It reports whether part of
// the response went past w, straight to the client.
//
// Under gin and echo, h is an adapter's, and the real handler writes to a pooled context.
// Some adapters redirect only part of that context's writer to w, and some never restore it. Serve allows for both.
func Serve(h http.Handler, w http.ResponseWriter, r *http.Request) (escaped bool) {
	client, wrapped := frameworkWriter(w)
	if !wrapped {
		h.ServeHTTP(w, r)
		return false
	}
	a := &adapted{layer: w}
	if gin, ok := client.(ginResponse); ok {
		a.gin, a.outerStatus, a.outerHeader, a.size = gin, gin.Status(), gin.Header().Clone(), gin.Size()
	}
	returned := false
	defer func() {
		if returned {
			return
		}
		// The framework's recoverer may write to a, and no layer would send that on.
		if a.begun && !a.flushed { // the recoverer would think that a status was sent, and leave an empty 200
			client.WriteHeader(http.StatusInternalServerError)
		}
		*a = adapted{layer: client, begun: true}
	}()
	h.ServeHTTP(a, r)
	returned = true
	a.beginIfAsked()
	a.noteEscape()
	return a.escaped
}

// UnderFramework reports whether w is gin's or echo's writer, or a wrapper around one.
func UnderFramework(w http.ResponseWriter) bool {
	client, _ := frameworkWriter(w)
	return client != nil
}

// UnderServer reports whether w is the writer of net/http's server or of httptest, or unwraps to one.
// Any other writer may hide a framework's. That includes [http.TimeoutHandler]'s, which cannot flush.
func UnderServer(w http.ResponseWriter) bool {
	if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return UnderServer(wrapper.Unwrap())
	}
	_, flushes := w.(http.Flusher)
	t := reflect.TypeOf(w)
	return flushes && t.Kind() == reflect.Pointer && strings.HasPrefix(t.Elem().PkgPath(), "net/http")
}

// frameworkWriter returns gin's or echo's writer, if w is a wrapper around one.
func frameworkWriter(w http.ResponseWriter) (client http.ResponseWriter, wrapped bool) {
	for ; ; wrapped = true {
		switch wrapper := w.(type) {
		case ginResponse, echoResponse:
			return w, wrapped
		case interface{ Unwrap() http.ResponseWriter }:
			w = wrapper.Unwrap()
		default:
			return nil, false
		}
	}
}

// adapted is the writer that an adapter is given.
type adapted struct {
	layer http.ResponseWriter

	gin         ginResponse // nil under echo
	outerStatus int         // what gin had before the handler ran
	outerHeader http.Header
	status      int // the handler's, while it is kept back
	size        int // gin's, after the layer's latest write

	begun, flushed, escaped bool
}

func (a *adapted) Header() http.Header         { return a.layer.Header() }
func (a *adapted) Unwrap() http.ResponseWriter { return a.layer }

// WriteHeader keeps the status back under gin, whose c.JSON sets Content-Type after it.
func (a *adapted) WriteHeader(status int) {
	switch {
	case status <= 0 && a.gin != nil: // gin's way to say "no change"
	case a.gin == nil || a.begun:
		a.begun = a.begun || status >= http.StatusOK
		a.layer.WriteHeader(status)
	default:
		a.status = status
		a.gin.WriteHeader(status) // c.AbortWithStatus may have gin send it
	}
}

// begin hands the layer the status and the header, with whatever the handler set on gin's own writer.
func (a *adapted) begin() {
	if a.gin == nil || a.begun {
		a.begun = true
		return
	}
	a.begun = true
	outer := a.gin.Header()
	for name, values := range outer {
		if before, was := a.outerHeader[name]; !slices.Equal(values, before) {
			outer[name] = before
			if !was {
				delete(outer, name)
			}
			a.layer.Header()[name] = values
		}
	}
	status := cmp.Or(a.status, a.gin.Status())
	if !a.gin.Written() {
		a.gin.WriteHeader(a.outerStatus) // the layers may send another response
	}
	a.layer.WriteHeader(status)
}

func (a *adapted) beginIfAsked() {
	if a.status != 0 {
		a.begin()
	}
}

// noteEscape sees whether gin has written more than the layer gave it. It does nothing
// after a flush, since a layer may then be using gin's writer on another goroutine.
func (a *adapted) noteEscape() {
	if a.gin != nil && !a.flushed && a.gin.Size() != a.size {
		a.escaped = true
	}
}

func (a *adapted) Write(p []byte) (int, error) {
	a.begin()
	a.noteEscape()
	n, err := a.layer.Write(p)
	if a.gin != nil && !a.flushed {
		a.size = a.gin.Size()
	}
	return n, err
}

func (a *adapted) Flush() { _ = a.FlushError() }

func (a *adapted) FlushError() error {
	a.begin()
	a.noteEscape()
	a.flushed = true
	return http.NewResponseController(a.layer).Flush()
}

func (a *adapted) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	a.beginIfAsked()
	if a.status == http.StatusSwitchingProtocols {
		a.gin.WriteHeaderNow()
	}
	a.flushed = true
	return http.NewResponseController(a.layer).Hijack()
}
