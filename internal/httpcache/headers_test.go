package httpcache_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep/internal/httpcache"
)

func FuzzParseCodings(f *testing.F) {
	for _, seed := range []string{"gzip", "gzip, deflate, br", "br;q=1.0, *;q=0.1", "gzip;q=0, *", ";=,"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		c := httpcache.ParseCodings([]string{line})
		if c.Gzip && !c.Compressed || c != httpcache.ParseCodings(strings.Split(" "+line, ",")) {
			t.Errorf("%q gives %+v, and otherwise in several lines", line, c)
		}
		if httpcache.ParseCodings([]string{line + ", gzip;q=0"}).Gzip {
			t.Errorf("%q accepts gzip although it is refused", line)
		}
	})
}

func FuzzMakePrivate(f *testing.F) {
	for _, seed := range []string{"", "public, s-maxage=9, max-age=3", `private="a, b", no-cache`, "No-Store", `x="`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		h := http.Header{"Cache-Control": {line}, "Cdn-Cache-Control": {line}}
		httpcache.Judge(200, h, httpcache.Defaults{HeedCDN: true}, time.Time{}, time.Time{})
		httpcache.MakePrivate(h)
		if c := httpcache.ParseControl(h["Cache-Control"]); !c.NoStore && (!c.Private || httpcache.SaysPublic(h)) || len(h) != 1 {
			t.Errorf("%q became %q", line, h)
		}
	})
}
