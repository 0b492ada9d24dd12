package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	gingzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/klauspost/compress/gzhttp"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

// Each compressor is put outside the chain, or inside it.
var compressors = map[string]func(chain wrapper, outside bool, h http.Handler) http.Handler{
	"chi": func(chain wrapper, outside bool, h http.Handler) http.Handler {
		pair := inOrder(outside, chimiddleware.Compress(5), chain)
		return pair[0](pair[1](h))
	},
	"gzhttp": func(chain wrapper, outside bool, h http.Handler) http.Handler {
		pair := inOrder(outside, func(h http.Handler) http.Handler { return gzhttp.GzipHandler(h) }, chain)
		return pair[0](pair[1](h))
	},
	"gin": func(chain wrapper, outside bool, h http.Handler) http.Handler {
		r := gin.New()
		r.Use(inOrder(outside, gingzip.Gzip(5), forGin(chain))...).Any("/page", gin.WrapH(h))
		return r
	},
	"echo": func(chain wrapper, outside bool, h http.Handler) http.Handler {
		e := echo.New()
		e.Any("/page", echo.WrapHandler(h), inOrder(outside, middleware.Gzip(), forEcho(chain))...)
		return e
	},
	"echo.WrapMiddleware": func(chain wrapper, outside bool, h http.Handler) http.Handler {
		e := echo.New()
		e.Any("/page", echo.WrapHandler(h), inOrder(outside, middleware.Gzip(), echo.WrapMiddleware(chain))...)
		return e
	},
}

func inOrder[T any](outside bool, compressor, chain T) []T {
	if outside {
		return []T{compressor, chain}
	}
	return []T{chain, compressor}
}

var longPage = `"` + strings.Repeat("a teapot, a cup and a saucer; ", 200) + `"`

// fetch asks a real server, which checks Content-Length, and undoes the coding that the answer declares.
func fetch(t *testing.T, server *httptest.Server, coding string, header http.Header) (res *http.Response, content string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), "GET", server.URL+"/page", nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Header = header
	r.Header.Set("Accept-Encoding", coding)
	if res, err = server.Client().Do(r); err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body := io.Reader(res.Body)
	if res.Header.Get("Content-Encoding") == "gzip" && res.StatusCode != 304 {
		if body, err = gzip.NewReader(body); err != nil {
			t.Fatalf("Accept-Encoding %s, status %d: %v", coding, res.StatusCode, err)
		}
	}
	text, err := io.ReadAll(body)
	if err != nil {
		t.Fatalf("Accept-Encoding %s, status %d: %v", coding, res.StatusCode, err)
	}
	return res, string(text)
}

func TestCompressBesideOtherCompressors(t *testing.T) {
	for name, build := range compressors {
		for _, outside := range []bool{true, false} {
			for _, codings := range [][]string{{"gzip", "identity", "br, gzip"}, {"identity", "gzip", "br, gzip"}} {
				t.Run(fmt.Sprintf("%s, outside %t, %s first", name, outside, codings[0]), func(t *testing.T) {
					var runs atomic.Int64
					chain := doortest.NewDoor(t, doorstep.Config{}).Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Hour, Compress: true})
					server := httptest.NewServer(build(chain.Handler, outside, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
						runs.Add(1)
						w.Header().Set("Content-Type", "application/json")
						fmt.Fprint(w, longPage)
					})))
					defer server.Close()
					checkBothForms(t, server, codings)
					if runs.Load() != 1 {
						t.Errorf("%d runs", runs.Load())
					}
				})
			}
		}
	}
}

func checkBothForms(t *testing.T, server *httptest.Server, codings []string) {
	codingOf := map[string]string{} // by strong ETag
	for _, accepted := range codings {
		res, content := fetch(t, server, accepted, http.Header{})
		coding, tag := res.Header.Get("Content-Encoding"), res.Header.Get("Etag")
		if content != longPage || (coding == "gzip") != strings.Contains(accepted, "gzip") {
			t.Fatalf("%s: got the coding %q and the content %.20q", accepted, coding, content)
		}
		if !slices.ContainsFunc(res.Header["Vary"], func(v string) bool { return strings.Contains(v, "Accept-Encoding") }) {
			t.Errorf("%s: Vary is %q", accepted, res.Header["Vary"])
		}
		if other, seen := codingOf[tag]; seen && other != coding && !strings.HasPrefix(tag, "W/") {
			t.Errorf("both forms have the strong ETag %s", tag)
		}
		codingOf[tag] = coding

		if res, _ := fetch(t, server, accepted, http.Header{"If-None-Match": {tag}}); res.StatusCode != 304 {
			t.Errorf("%s: its own ETag got %d", accepted, res.StatusCode)
		}
	}
	if res, part := fetch(t, server, "identity", http.Header{"Range": {"bytes=3-8"}}); res.StatusCode != 206 || part != "teapot" {
		t.Errorf("a range got %d %.20q", res.StatusCode, part)
	}
}
