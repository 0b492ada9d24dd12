package middleware_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

var (
	compressing = doorstep.Policy{TTL: time.Minute, Jitter: doorstep.Off, Compress: true}
	longText    = strings.Repeat("0123456789 compress me ", 3000)
)

// content returns a reply's body as its client reads it.
func content(t *testing.T, reply kit.Reply) string {
	t.Helper()
	if length := reply.Field("Content-Length"); length != "" && length != fmt.Sprint(reply.Body.Len()) {
		t.Errorf("Content-Length is %s for %d bytes", length, reply.Body.Len())
	}
	if reply.Field("Content-Encoding") != "gzip" {
		return reply.Body.String()
	}
	r, err := gzip.NewReader(bytes.NewReader(reply.Body.Bytes()))
	if err != nil {
		t.Fatal(err)
	}
	text, err := io.ReadAll(r)
	if err != nil {
		t.Error(err)
	}
	return string(text)
}

func serves(body string, headers ...string) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
		kit.Add(w.Header(), append(headers, "Content-Type: text/plain")...)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
	})
}

func alwaysGzip(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		plain := kit.Do(next, r)
		kit.Add(w.Header(), "Content-Encoding: gzip", "Content-Type: text/plain")
		z := gzip.NewWriter(w)
		_, _ = z.Write(plain.Body.Bytes())
		_ = z.Close()
	})
}

func TestNoSpellingOfAcceptEncodingCostsARun(t *testing.T) {
	spellings := map[string]string{
		"gzip": "gzip", "gzip, deflate, br, zstd": "gzip", "br,GZIP ; q=0.5": "gzip", "*": "gzip", "x-gzip": "gzip",
		"": "", "identity": "", "br": "", "gzip;q=0": "", "gzip; Q=0.000, *": "", "*;q=0": "",
	}
	for name, inner := range map[string]func(http.Handler) http.Handler{
		"plain": func(h http.Handler) http.Handler { return h }, "chi inside": chimw.Compress(5), "always gzip": alwaysGzip,
	} {
		for first := range spellings {
			kit.Bubble(t, name+"/"+first, func(t *testing.T, door *doorstep.Door) {
				origin := serves(longText)
				h := kit.Public(door, compressing).Handler(inner(origin))
				kit.Get(h, "/", "Accept-Encoding: "+first)
				for spelling, coding := range spellings {
					reply := kit.Get(h, "/", "Accept-Encoding: "+spelling)
					reply.WantStatus(t, 200, "Content-Encoding: "+coding, "Vary: Accept-Encoding")
					if content(t, reply) != longText {
						t.Errorf("%q got another body", spelling)
					}
				}
				if origin.WantRuns(t, 1); door.Stats().MemoryBytes > uint64(len(longText))/10 {
					t.Errorf("the entry takes %d bytes", door.Stats().MemoryBytes)
				}
			})
		}
	}
}

func TestEachFormHasItsOwnValidatorAndRanges(t *testing.T) {
	type wrap = func(http.Handler) http.Handler
	none := func(h http.Handler) http.Handler { return h }
	for name, c := range map[string]struct {
		policy       doorstep.Policy
		outer, inner wrap
	}{
		"Compress": {compressing, none, none}, "Compress under chi's": {compressing, chimw.Compress(5), none},
		"chi's outside": {kit.Minute, chimw.Compress(5), none}, "chi's inside": {kit.Minute, none, chimw.Compress(5)},
	} {
		for _, own := range [][]string{nil, {`ETag: "v1"`}} {
			for _, order := range [][2]string{{"gzip", "identity"}, {"identity", "gzip"}} {
				kit.Bubble(t, fmt.Sprint(name, own, order), func(t *testing.T, door *doorstep.Door) {
					h := c.outer(kit.Public(door, c.policy).Handler(c.inner(serves(longText, own...))))
					whole := map[string]kit.Reply{}
					for _, coding := range order {
						whole[coding] = kit.Get(h, "/", "Accept-Encoding: "+coding)
					}
					if whole["gzip"].WantStatus(t, 200, "Content-Encoding: gzip"); whole["gzip"].Field("Etag") == whole["identity"].Field("Etag") {
						t.Errorf("both forms have the tag %s", whole["gzip"].Field("Etag"))
					}
					for i, coding := range order {
						accept, form, other := "Accept-Encoding: "+coding, whole[coding], whole[order[1-i]]
						if content(t, form) != longText {
							t.Errorf("%s: another body", coding)
						}
						kit.Get(h, "/", accept, "If-None-Match: "+form.Field("Etag")).Want(t, 304, "", "Etag: "+form.Field("Etag"))
						head := kit.Do(h, kit.Request("HEAD", "/", accept))
						if head.WantStatus(t, 200, "Etag: "+form.Field("Etag")); head.Field("Content-Length") != "" {
							head.WantStatus(t, 200, fmt.Sprint("Content-Length: ", form.Body.Len()))
						}
						kit.Get(h, "/", accept, "Range: bytes=40-", "If-Range: "+other.Field("Etag")).Want(t, 200, form.Body.String())
						if rest := kit.Get(h, "/", accept, "Range: bytes=40-", "If-Range: "+form.Field("Etag")); rest.Code == 206 || coding == "identity" {
							rest.Want(t, 206, form.Body.String()[40:])
						} else {
							rest.Want(t, 200, form.Body.String())
						}
					}
				})
			}
		}
	}
}

func TestAWriteSeesTheHandlersOwnTag(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		tag := kit.Get(kit.Public(door, compressing).Handler(serves(longText, `ETag: "v1"`)), "/", "Accept-Encoding: gzip").Field("Etag")
		kit.Do(door.Chain().Handler(echo("If-Match")), kit.Request("PUT", "/", "If-Match: "+tag)).Want(t, 200, `"v1"`)
	})
}

func TestWhatCompressLeavesAsItIs(t *testing.T) {
	noise := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		for i, origin := range []*kit.Origin{serves("small"), serves(string(noise)), serves(longText, "Cache-Control: max-age=60, no-transform")} {
			h := kit.Public(door, compressing).Handler(origin)
			for _, accept := range []string{"gzip", "identity"} {
				kit.Get(h, fmt.Sprint("/", i), "Accept-Encoding: "+accept).WantStatus(t, 200, "Content-Encoding:")
			}
			origin.WantRuns(t, 1)
		}
	})
}

func TestACompressedEntryIsRevalidatedAndShared(t *testing.T) {
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		origin := serves(longText, `ETag: "v1"`)
		a, b := kit.Public(join(t, env).Door, compressing).Handler(origin), kit.Public(join(t, env).Door, compressing).Handler(origin)
		kit.Get(a, "/", "Accept-Encoding: gzip")
		kit.Pass(time.Minute)
		kit.Get(a, "/").Want(t, 200, longText, "Cache-Status: doorstep; fwd=stale; fwd-status=304; stored; detail=expired")
		kit.Pass(time.Second)
		kit.Get(b, "/").Want(t, 200, longText, "Cache-Status: doorstep; hit; detail=redis")
		if parts := kit.Get(b, "/", "Range: bytes=50000-50009,0-9").Body.String(); !strings.Contains(parts, longText[50000:50010]) || !strings.Contains(parts, "0123456789") {
			t.Errorf("got the parts %q", parts)
		}
		small := compressing
		small.MaxBody = 1000 // which the entry is within only while it is packed
		kit.Get(kit.Public(join(t, env).Door, small).Handler(origin), "/").Want(t, 200, longText, "Cache-Status: doorstep; fwd=uri-miss; detail=body-limit")
	})
}
