package middleware_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func TestIfNoneMatchAsClientsSendIt(t *testing.T) {
	const modified = "Fri, 31 Dec 1999 00:00:00 GMT"
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(0, `ETag: "x"`, "Last-Modified: "+modified)
		for _, h := range []http.Handler{doorstep.ETag(origin), kit.Public(door, kit.Minute).Handler(origin)} {
			for lines, want := range map[string]int{
				`If-None-Match: "x"`:                                304,
				`If-None-Match: W/"x"`:                              304,
				`If-None-Match: "a,b" ,W/"x"`:                       304,
				`If-None-Match: "a"|If-None-Match: "x"`:             304,
				`If-None-Match: *`:                                  304,
				`If-None-Match: "X"`:                                200,
				"If-Modified-Since: " + modified:                    304,
				"If-Modified-Since: yesterday":                      200,
				`If-None-Match: "y"|If-Modified-Since: ` + modified: 200,
				"If-Modified-Since: Thu, 30 Dec 1999 00:00:00 GMT":  200,
			} {
				if got := kit.Get(h, "/", strings.Split(lines, "|")...); got.Code != want || (want == 304) != (got.Body.Len() == 0) {
					t.Errorf("%s: got %d %q, want %d", lines, got.Code, got.Body, want)
				}
			}
		}
	})
}

func TestETagLayer(t *testing.T) {
	h := doorstep.ETag(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/missing":
			w.WriteHeader(404)
		case "/flushed":
			_ = http.NewResponseController(w).Flush()
		case "/large":
			kit.Say(w, strings.Repeat("x", 1<<20))
		}
		kit.Say(w, r.URL.Path)
	}))
	tag := kit.Get(h, "/a").Field("ETag")
	kit.Get(h, "/a", "If-None-Match: "+tag).Want(t, 304, "", "ETag: "+tag)
	kit.Get(h, "/b", "If-None-Match: "+tag).Want(t, 200, "/b")
	kit.Get(h, "/missing", "If-None-Match: *").Want(t, 404, "/missing", "ETag:")
	kit.Get(h, "/flushed").Want(t, 200, "/flushed", "ETag:")
	kit.Get(h, "/large").Want(t, 200, strings.Repeat("x", 1<<20)+"/large", "ETag:")
	kit.Do(h, kit.Request("POST", "/a", "If-None-Match: "+tag)).Want(t, 200, "/a", "ETag:")
}

func TestTheFirstResponseHasItsETag(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			kit.Say(w, "flushed, ")
			_ = http.NewResponseController(w).Flush()
			delay, _ := time.ParseDuration(r.URL.RawQuery)
			time.Sleep(delay)
			kit.Say(w, "then done")
		}))
		tag := kit.Get(h, "/?10ms").Field("ETag")
		if tag == "" {
			t.Fatal("a prompt response has no ETag")
		}
		kit.Get(h, "/?1s").Want(t, 200, "flushed, then done", "ETag:")
		kit.Get(h, "/?1s").Want(t, 200, "flushed, then done", "ETag: "+tag, "Cache-Status: doorstep; hit")
	})
}
