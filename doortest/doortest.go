// Package doortest tests handlers behind their real chain, with no server and no sleep.
//
//	func TestProduct(t *testing.T) {
//		synctest.Test(t, func(t *testing.T) {
//			h := routes(doortest.NewDoor(t, doorstep.Config{}))
//			if runs := doortest.Overlap(t, 100, doortest.Request("GET /products/1", ""), h).HandlerRuns(); runs != 1 {
//				t.Errorf("%d runs", runs)
//			}
//			doortest.Get(t, h, "/products/1").Want(200, doorstep.Hit).WantBody("teapot")
//			doortest.Pass(time.Hour)
//			doortest.Get(t, h, "/products/1").Want(200, doorstep.Miss)
//		})
//	}
//
// [Overlap], [Pass], [NoLeak] and [NewRedis] must be used inside
// [testing/synctest.Test], with a door that was made there.
package doortest

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
)

// NewDoor returns a door that is closed with the test.
func NewDoor(t testing.TB, config doorstep.Config) *doorstep.Door {
	t.Helper()
	door, err := doorstep.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = door.Close() })
	return door
}

// Request returns a request as a server would see it, given a line such as
// "PUT /products/1", a body, and headers such as "Authorization: Bearer a". Like
// [httptest.NewRequest], it panics if they are malformed.
func Request(line, body string, headers ...string) *http.Request {
	method, target, ok := strings.Cut(line, " ")
	if !ok {
		panic(`doortest: "` + line + `" is no request; write a method and a path, such as "GET /"`)
	}
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	for _, header := range headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			panic(`doortest: "` + header + `" is no header; write "Name: value"`)
		}
		r.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	r.Header.Del("Host")
	return r
}

// A Response is a recorded response, and what the door did to give it.
type Response struct {
	*httptest.ResponseRecorder
	// Door is zero if the request met no layer.
	Door doorstep.Result

	t    testing.TB
	line string
}

// Do has h serve r.
func Do(t testing.TB, h http.Handler, r *http.Request) *Response {
	res := &Response{ResponseRecorder: httptest.NewRecorder(), t: t, line: r.Method + " " + r.URL.RequestURI()}
	r, result := doorstep.Observe(r)
	h.ServeHTTP(res.ResponseRecorder, r)
	res.Door = result()
	return res
}

// Get has h serve a GET, with headers such as "Authorization: Bearer a".
func Get(t testing.TB, h http.Handler, target string, headers ...string) *Response {
	return Do(t, h, Request("GET "+target, "", headers...))
}

// Want fails the test unless the response has the status and the outcome, which
// is "" for a request that met no layer. It returns r.
func (r *Response) Want(status int, outcome doorstep.Outcome) *Response {
	r.t.Helper()
	if r.Code != status || r.Door.Outcome != outcome {
		r.t.Errorf("%s: got %d as %q, want %d as %q\nreason: %s\nCache-Status: %s\nbody: %.200s",
			r.line, r.Code, r.Door.Outcome, status, outcome, r.Door.Reason, r.Header().Get("Cache-Status"), r.Body)
	}
	return r
}

// WantBody fails the test unless the body contains text. It returns r.
func (r *Response) WantBody(text string) *Response {
	r.t.Helper()
	if !strings.Contains(r.Body.String(), text) {
		r.t.Errorf("%s: the body lacks %q: %.200s", r.line, text, r.Body)
	}
	return r
}

// Pass lets d go by on the bubble's clock, and returns once the door's background
// work, such as a refresh or a write to Redis, has gone as far as it can.
func Pass(d time.Duration) {
	synctest.Wait() // which panics outside a bubble, before d really passes
	time.Sleep(d)
	synctest.Wait()
}

func needBubble(t testing.TB) {
	t.Helper()
	defer func() {
		t.Helper()
		if recover() != nil {
			t.Fatal("doortest: wrap this test's body in synctest.Test(t, func(t *testing.T) { ... })")
		}
	}()
	synctest.Wait()
}
