package middleware_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func search(method, body string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, "/", iotest.OneByteReader(strings.NewReader(body)))
	kit.Add(r.Header, headers...)
	return r
}

// searcher answers with the request's body and the number of its run.
func searcher() *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
		time.Sleep(time.Second)
		body, _ := io.ReadAll(r.Body)
		kit.Say(w, string(body), run)
	})
}

func TestReadsAreKeyedByTheirBody(t *testing.T) {
	for _, c := range []struct {
		a, b func() *http.Request
		want string
	}{
		{func() *http.Request { return search("POST", "a") }, func() *http.Request { return search("POST", "a", "If-None-Match: *") }, "a1"},
		{func() *http.Request { return search("QUERY", "a") }, func() *http.Request { return search("QUERY", "a", "Cookie: _ga=1") }, "a1"},
		{func() *http.Request { return search("POST", "a") }, func() *http.Request { return search("POST", "b") }, "b2"},
		{func() *http.Request { return search("POST", "a") }, func() *http.Request { return search("QUERY", "a") }, "a2"},
		{func() *http.Request { return search("POST", "") }, func() *http.Request { return get("/") }, "2"},
		{func() *http.Request { return search("POST", "a") }, func() *http.Request { return search("POST", "a", "Content-Type: text/csv") }, "a2"},
		{func() *http.Request { return search("POST", "a") }, func() *http.Request { return search("POST", "a", "Authorization: b") }, "a2"},
		{func() *http.Request { return search("PUT", "a") }, func() *http.Request { return search("PUT", "a") }, "a2"},
	} {
		bothWays(t, c.want, func(t *testing.T, door *doorstep.Door, serve pair) {
			_, b := serve(kit.Public(door, kit.Minute).ReadOnly().Handler(searcher()), c.a(), c.b())
			b.Want(t, 200, c.want)
		})
	}
}

func TestAReadInvalidatesNothing(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		page := kit.Public(door, kit.Minute).Handler(kit.Numbered(0))
		kit.Get(page, "/")
		small := kit.Public(door, doorstep.Policy{TTL: time.Minute, MaxBody: 8}).ReadOnly()
		for _, chain := range []doorstep.Chain{small, small.DryRun(true), door.Chain().ReadOnly()} {
			for _, h := range []http.Handler{chain.Handler(searcher()), door.Chain().Handler(chain.Handler(searcher()))} {
				for _, body := range []string{"a", "over the route's limit"} {
					if reply := kit.Do(h, search("POST", body)); !strings.HasPrefix(reply.Body.String(), body) {
						t.Errorf("the handler read %q", reply.Body)
					}
				}
			}
		}
		kit.Get(page, "/").Want(t, 200, "v1")
		kit.Do(small.Handler(searcher()), search("PUT", "a"))
		kit.Get(page, "/").Want(t, 200, "v2")
	})
}

func TestARefreshHasTheBody(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, lenient).ReadOnly().Handler(searcher())
		if control := kit.Do(h, search("POST", "a")).Field("Cache-Control"); control != "private, no-cache" {
			t.Errorf("caches further on are told %q", control)
		}
		kit.Pass(time.Minute)
		kit.Do(h, search("POST", "a")).Want(t, 200, "a1")
		kit.Pass(time.Second)
		kit.Do(h, search("POST", "a")).Want(t, 200, "a2", "Cache-Status: doorstep; hit")
	})
}

func TestABodyThatIsNotWholeMakesNoKey(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := kit.Public(door, kit.Minute).ReadOnly()
		parsed := around(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { kit.Say(w, r.FormValue("q")) })),
			func(_ http.ResponseWriter, r *http.Request) { _ = r.ParseForm() })
		for _, q := range []string{"a", "b"} {
			kit.Do(parsed, search("POST", "q="+q, "Content-Type: application/x-www-form-urlencoded")).Want(t, 200, q)
		}
		h := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			kit.Say(w, fmt.Sprint(string(body), " ", err))
		}))
		kit.Do(h, httptest.NewRequest("POST", "/", io.MultiReader(strings.NewReader("a"), iotest.ErrReader(io.ErrUnexpectedEOF)))).Want(t, 200, "a unexpected EOF")
		kit.Do(h, search("POST", "a")).Want(t, 200, "a <nil>")
	})
}

func TestAPanicInTheUserFunctionFreesTheUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{MaxMemory: 4 << 20})
		user := doorstep.PerUser(func(*http.Request) string { panic("no session") })
		search := door.Chain().For(user).Cache(kit.Minute).ReadOnly().Handler(kit.Numbered(0))
		for range 100 {
			kit.Do(search, httptest.NewRequest(http.MethodPost, "/search", strings.NewReader(strings.Repeat("q", 100<<10))))
		}
		origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) { kit.Say(w, strings.Repeat("x", 200<<10)) })
		h := kit.Public(door, kit.Minute).Handler(origin)
		kit.Get(h, "/big")
		kit.Get(h, "/big")
		origin.WantRuns(t, 1)
	})
}
