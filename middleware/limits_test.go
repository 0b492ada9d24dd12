package middleware_test

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

var urls = flag.Int("urls", 30_000, "how many URLs TestManyURLsStayWithinMemory stores; a million get the default limit")

func TestManyURLsStayWithinMemory(t *testing.T) {
	if raceDetector {
		t.Skip("one goroutine, and too slow under the race detector")
	}
	limit := max(int64(*urls)*(64<<20)/1_000_000, 8<<20)
	for _, size := range []int{1, 1100} {
		before := liveHeap()
		door := kit.Door(t, doorstep.Config{MaxMemory: limit})
		body := make([]byte, size)
		h := kit.Public(door, doorstep.Policy{TTL: time.Hour}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			doorstep.Tag(r.Context(), r.URL.Path)
			w.Header().Set("Content-Type", "text/plain")
			_, _ = w.Write(body)
		}))
		var sink kit.Sink
		r := get("/")
		for i := range *urls {
			r.URL.Path = "/products/" + strconv.Itoa(i)
			r.RequestURI = r.URL.Path
			sink.Serve(h, r)
		}
		grown := float64(liveHeap()-before) / float64(limit)
		if t.Logf("bodies of %d bytes: the heap grew by %.2f times the limit", size, grown); grown > 1.5 || grown < 0.5 {
			t.Fail()
		}
		runtime.KeepAlive(h)
	}
}

func TestPastACacheLimitARequestPassesThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{MaxBody: 10, MaxKey: 100, MaxVariants: 2, MaxTags: 2})
		h := kit.Public(door, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Vary", "Via")
			doorstep.Tag(r.Context(), r.URL.Query()["tag"]...)
			kit.Say(w, r.URL.Path)
		}))
		for _, c := range []struct{ target, lang, status string }{
			{"/123456789", "", "hit"},
			{"/1234567890", "", "fwd=uri-miss; detail=body-limit"},
			{"/?" + strings.Repeat("x", 100), "", "fwd=bypass; detail=key-limit"},
			{"/?tag=a&tag=b&tag=a", "", "hit"},
			{"/?tag=a&tag=b&tag=c", "", "fwd=uri-miss; detail=tag-limit"},
			{"/", "a", "hit"},
			{"/", "b", "hit"},
			{"/", "c", "hit"}, // in place of a rarer variant
		} {
			path, _, _ := strings.Cut(c.target, "?")
			kit.Get(h, c.target, "Via: "+c.lang).Want(t, 200, path)
			kit.Get(h, c.target, "Via: "+c.lang).Want(t, 200, path, "Cache-Status: doorstep; "+c.status)
		}
		kit.Pass(time.Minute) // expired variants make room
		kit.Get(h, "/", "Via: c")
		kit.Get(h, "/", "Via: c").WantStatus(t, 200, "Cache-Status: doorstep; hit")
	})
}

func TestAWarmHitAllocatesAtMostOnce(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		policy := doorstep.Policy{TTL: 24 * time.Hour, IgnoreQuery: []string{"utm_*"}, IgnoreCookies: []string{"_ga"}}
		h := kit.Public(door, policy).Limit(doorstep.Rate{PerSecond: 1}).Ceiling(1).Handler(tagged("t", "Vary: Accept-Language"))
		r := kit.Browser("/products/42?page=1&utm_source=mail")
		kit.Add(r.Header, "X-Forwarded-Proto: https", "Cookie: _ga=1")
		var sink kit.Sink
		sink.Serve(h, r)
		kit.Pass(3 * time.Hour)
		mustInvalidate(t, door, "another")
		if allocs := testing.AllocsPerRun(900, func() { sink.Serve(h, r) }); allocs > 1 || sink.Body.String() != "v1" { // the thousandth would be checked
			t.Errorf("%v allocations for %q", allocs, &sink.Body)
		}
	})
}

// FuzzOddRequests also finds leaks: the bubble fails on a goroutine left behind,
// a flight left behind would make a repeat wait, and a slot would make it fail.
func FuzzOddRequests(f *testing.F) {
	f.Add("GET", "/a", "b=1", "Range", "bytes=5-1,-0", "Vary", "Range", 200)
	f.Add("HEAD", "", "%zz;&&", "If-None-Match", `W/"`, "Content-Length", "-1", 204)
	f.Add("", "*", "", "Forwarded", `for="`, "Cache-Control", `a="\`, 304)
	f.Add("CONNECT", "//\x00", "utm_", "Cookie", ";;=", "Age", "99999999999999999999", 101)
	f.Add("PUT", "/a", "", "", "", "Location", "%", 201)
	f.Add("GET", "/a", "", "If-Modified-Since", "0", "Expires", "Fri, 31 Dec 9999 23:59:59 GMT", 599)
	f.Add("GET", "/a", "", "Upgrade", "", "Cache-Groups", "(1 2);a", 103)
	f.Fuzz(func(t *testing.T, method, path, query, name, value, outName, outValue string, status int) {
		if status < 100 || status > 999 || status == 503 {
			t.Skip()
		}
		kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
			policy := doorstep.Policy{TTL: time.Minute, IgnoreQuery: []string{"utm_*"}, IgnoreCookies: []string{"_ga"}, AllowReload: true}
			mux := http.NewServeMux()
			mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
				w.Header()[outName] = []string{outValue}
				w.WriteHeader(status)
				kit.Say(w, "body")
			})
			h := kit.Public(door, policy).Limit(doorstep.Rate{PerSecond: 100}).Ceiling(1).Handler(mux)
			for i := range 3 {
				r := get("/")
				r.Method, r.URL.Path, r.URL.RawQuery, r.RequestURI = method, path, query, path+"?"+query
				if i != 1 {
					r.Header[name] = []string{value}
				}
				if reply := kit.Do(h, r); reply.Panic != "" || reply.Took != 0 || reply.Code == 503 {
					t.Errorf("status %d after %v, panic %q", reply.Code, reply.Took, reply.Panic)
				}
			}
		})
	})
}

func TestAnUploadLeavesNoTemporaryFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	upload := kit.NewOrigin(func(_ http.ResponseWriter, r *http.Request, _ int) {
		err := r.ParseMultipartForm(1) //nolint:gosec // the body is ours
		if files, _ := os.ReadDir(dir); err != nil || len(files) != 1 {
			t.Errorf("the upload made %d files; error %v", len(files), err)
		}
	})
	server := httptest.NewServer(kit.Public(kit.Door(t, doorstep.Config{}), kit.Minute).Ceiling(1).Handler(upload))
	res, err := server.Client().Post(server.URL, "multipart/form-data; boundary=b",
		strings.NewReader("--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ncontent\r\n--b--\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	_ = res.Body.Close()
	server.Close()
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Errorf("%s is left", files[0].Name())
	}
}

func TestAHotEntryOutlastsChurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := kit.Public(kit.Door(t, doorstep.Config{MaxMemory: 64 << 10, Check: doorstep.Off}), doorstep.Policy{TTL: time.Hour})
		origin := kit.Numbered(0)
		hot, others := chain.Handler(origin), chain.Handler(kit.Numbered(0))
		for i := range 2000 {
			kit.Get(hot, "/hot")
			kit.Pass(time.Millisecond)
			for range 4 {
				kit.Get(others, "/"+strconv.Itoa(i))
				kit.Pass(10 * time.Millisecond)
			}
		}
		origin.WantRuns(t, 1)
	})
}
