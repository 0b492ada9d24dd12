package flight_test

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/flight"
)

// An owner always chooses one mode, and sends the header as it is.
type owner struct {
	mode    flight.Mode
	client  *httptest.ResponseRecorder
	escapes []flight.Escape
}

func (o *owner) Choose(int, http.Header) flight.Mode { return o.mode }
func (o *owner) Escaped(why flight.Escape)           { o.escapes = append(o.escapes, why) }

func (o *owner) SendHeader(status int, h http.Header) bool {
	for name, values := range h {
		o.client.Header()[name] = values
	}
	if status != 0 {
		o.client.WriteHeader(status)
	}
	return true
}

func say(w http.ResponseWriter, text string) { _, _ = w.Write([]byte(text)) }

func TestRecorder(t *testing.T) {
	flushFor := func(d time.Duration) func(*flight.Recorder) {
		return func(r *flight.Recorder) {
			say(r, "a")
			r.Flush()
			time.Sleep(d)
			say(r, "b")
			r.Flush()
		}
	}
	for name, c := range map[string]struct {
		mode    flight.Mode
		handler func(*flight.Recorder)
		want    flight.Response // without its header
		escapes []flight.Escape
		sent    string // in the end
	}{
		"whole":  {flight.Record, func(r *flight.Recorder) { say(r, "ab"); say(r, "c") }, flight.Response{Status: 200, Body: []byte("abc")}, nil, "abc"},
		"passed": {flight.Pass, func(r *flight.Recorder) { say(r, "ab") }, flight.Response{Status: 200, Passed: true, Started: true}, nil, "ab"},
		"silent": {flight.Record, func(*flight.Recorder) {}, flight.Response{}, nil, ""},
		"too large": {flight.Record, func(r *flight.Recorder) { say(r, "abc"); say(r, "def") },
			flight.Response{Status: 200, Passed: true, Started: true}, []flight.Escape{flight.TooLarge}, "abcdef"},
		"no room": {flight.Record, func(r *flight.Recorder) { r.Reserve = func(n int) bool { return n < 2 }; say(r, "ab") },
			flight.Response{Status: 200, Passed: true, Started: true}, []flight.Escape{flight.NoRoom}, "ab"},
		"short of its length": {flight.Record, func(r *flight.Recorder) { r.Header().Set("Content-Length", "3"); say(r, "ab") },
			flight.Response{Status: 200, Body: []byte("ab"), Broken: true}, nil, "ab"},
		"a HEAD's length": {flight.Record, func(r *flight.Recorder) { r.Head = true; r.Header().Set("Content-Length", "99"); r.WriteHeader(200) },
			flight.Response{Status: 200}, nil, ""},
		"a second status": {flight.Record, func(r *flight.Recorder) { say(r, "a"); r.WriteHeader(500) },
			flight.Response{Status: 200, Body: []byte("a"), Broken: true}, nil, "a"},
		"flushed briefly":  {flight.Record, flushFor(time.Millisecond), flight.Response{Status: 200, Body: []byte("ab")}, nil, "ab"},
		"flushed slowly":   {flight.Record, flushFor(time.Second), flight.Response{Status: 200, Body: []byte("ab"), Started: true}, nil, "ab"},
		"held, if flushed": {flight.Hold, flushFor(time.Second), flight.Response{Status: 200, Body: []byte("ab")}, nil, "ab"},
		"endless":          {flight.Record, flushFor(time.Minute), flight.Response{Status: 200, Passed: true, Started: true}, []flight.Escape{flight.Endless}, "ab"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := &owner{mode: c.mode, client: httptest.NewRecorder()}
				r := flight.NewRecorder(o.client, o, 4, 30*time.Second)
				c.handler(r)
				got := r.Seal()
				if r.Wait(); !got.Started && o.client.Body.Len() > 0 {
					t.Errorf("the client has %q already", o.client.Body)
				}
				got.Header, c.want.Size = nil, len(c.sent)
				if !reflect.DeepEqual(got, c.want) || !reflect.DeepEqual(o.escapes, c.escapes) {
					t.Errorf("got %+v and the escapes %v, want %+v and %v", got, o.escapes, c.want, c.escapes)
				}
				if r.Send(); o.client.Body.String() != c.sent {
					t.Errorf("the client got %q, want %q", o.client.Body, c.sent)
				}
			})
		})
	}
}

func TestARecordersHeaderIsAsItStoodAtTheStatus(t *testing.T) {
	o := &owner{client: httptest.NewRecorder()}
	r := flight.NewRecorder(o.client, o, 4, time.Minute)
	r.Header()["set-cookie"] = []string{"a=1"}
	r.WriteHeader(201)
	r.Header().Set("X-Late", "1")
	res := r.Seal()
	if want := (http.Header{"Set-Cookie": {"a=1"}}); !reflect.DeepEqual(res.Header, want) {
		t.Errorf("got %v, want %v", res.Header, want)
	}
	if _, err := r.Write([]byte("late")); err == nil {
		t.Error("a sealed recorder took a write")
	}
}
