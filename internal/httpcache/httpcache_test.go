package httpcache_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep/internal/httpcache"
)

var now = time.Date(2030, time.August, 8, 12, 0, 0, 0, time.UTC)

func judge(status int, lines ...string) httpcache.Verdict {
	h := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return httpcache.Judge(status, h, httpcache.Defaults{TTL: time.Minute}, now, now)
}

func TestSecondsOfFreshnessLeft(t *testing.T) {
	const never = -1
	for lines, want := range map[string]time.Duration{
		`Cache-Control: MaX-aGe=0010`:                                                   10,
		`Cache-Control: ,, foo , max-age="10" ,`:                                        10,
		`Cache-Control: a="max-age=99, \"", max-age=10`:                                 10,
		`Cache-Control: max-age=99|Cache-Control: max-age=10`:                           10,
		`Cache-Control: max-age=99999999999999999999999`:                                1 << 31,
		`Cache-Control: max-age=-1`:                                                     never,
		`Cache-Control: max-age=1.5`:                                                    never,
		`Cache-Control: max-age='10'`:                                                   never,
		`Cache-Control: max-age = 10`:                                                   never,
		`Cache-Control: max-age`:                                                        never,
		`Cache-Control: max-age=10 private`:                                             never,
		`Cache-Control: a="b, private`:                                                  never,
		`Cache-Control: max-age=10, stale-if-error=soon`:                                never,
		`Cache-Control: max-age=10|Expires: 0`:                                          10,
		`Cache-Control: max-age=10|Pragma: no-cache`:                                    10,
		`Cache-Control: max-age=10|Age: 4, 99`:                                          6,
		`Cache-Control: max-age=10|Age: 4|Age: 99`:                                      6,
		`Cache-Control: max-age=10|Age: -4`:                                             10,
		`Cache-Control: max-age=10|Age: 9999999999999`:                                  never,
		`Cache-Control: max-age=10|Date: Thu, 08 Aug 2030 11:59:57 GMT`:                 7,
		`Expires: Thu, 08 Aug 2030 12:00:10 GMT`:                                        10,
		`Expires: THU, 08 AUG 2030 12:00:10 gmt`:                                        10,
		`Expires: Thursday, 08-Aug-30 12:00:10 GMT`:                                     10,
		`Expires: Mon Aug  8 12:00:10 2030`:                                             10,
		`Expires: Thu, 08 Aug 2030 12:00:10 UTC`:                                        never,
		`Expires: Thu, 08  Aug 2030 12:00:10 GMT`:                                       never,
		`Expires: Fri, 09 Aug 2030 2:00:10 GMT`:                                         never,
		`Expires: Thu, 08 Aug 2030 12:00:10 GMT|Expires: Thu, 08 Aug 2030 12:00:10 GMT`: never,
	} {
		v := judge(200, strings.Split(lines, "|")...)
		got := (v.Fresh - v.Age) / time.Second
		if v.Unshareable != "" {
			got = never
		}
		if got != want {
			t.Errorf("%s: %d, want %d", lines, got, want)
		}
	}
}

func TestMustUnderstand(t *testing.T) {
	const control = "Cache-Control: max-age=9, must-understand"
	if judge(200, control).Unshareable != "" || judge(599, control).Unshareable == "" {
		t.Error("only a known status may be stored")
	}
}

func TestVariants(t *testing.T) {
	for _, c := range []struct {
		name string
		a, b []string
		same bool
	}{
		{"X", []string{"1, 2"}, []string{"1", "2"}, true},
		{"X", []string{"a"}, []string{"A"}, false},
		{"X", nil, []string{""}, false},
		{"Accept-Language", []string{"en, de"}, []string{"eN ,\tDe"}, true},
		{"Accept-Language", []string{"en, de"}, []string{"de, en"}, false},
		{"Accept-Encoding", []string{"gzip"}, []string{"gz ip"}, false},
	} {
		variant := func(lines []string) []byte {
			return httpcache.AppendVariant(nil, c.name, lines)
		}
		if bytes.Equal(variant(c.a), variant(c.b)) != c.same {
			t.Errorf("%s: %q and %q; want same = %v", c.name, c.a, c.b, c.same)
		}
	}
}

// Whatever stands beside a restriction, well formed or not, cannot loosen it.
func FuzzJunkNeverLoosens(f *testing.F) {
	for _, junk := range []string{"", `a="`, "max-age=99", "public", `\`, "=", "s-maxage=x", "stale-while-revalidate=9", "Thu, 08 Aug 2031 12:00:00 GMT", "(a)"} {
		f.Add(junk)
	}
	f.Fuzz(func(t *testing.T, junk string) {
		for _, restriction := range []string{"private", "no-store", "no-cache"} {
			for _, lines := range [][]string{
				{"Cache-Control: " + junk, "Cache-Control: " + restriction},
				{"Cache-Control: " + junk + "," + restriction},
				{"Cache-Control: " + restriction + "," + junk},
			} {
				if v := judge(200, lines...); v.Unshareable == "" || v.Usable() != 0 {
					t.Errorf("%q is shared: %+v", lines, v)
				}
			}
		}
		for _, name := range []string{"Cache-Control", "Age", "Date", "Expires", "Pragma", "Vary", "Cache-Groups"} {
			v := judge(200, "Cache-Control: s-maxage=10, must-revalidate", "Vary: X", name+": "+junk)
			if v.Unshareable == "" && (v.Usable()-v.Age > 10*time.Second || !slices.Contains(v.Vary, "X")) {
				t.Errorf("%s: %q gives %+v", name, junk, v)
			}
		}
		if judge(200, "Vary: "+junk+",*").Unshareable == "" {
			t.Errorf("%q hides a Vary of *", junk)
		}
	})
}

func FuzzParseDate(f *testing.F) {
	f.Add("Thu, 08 Aug 2030 12:00:10 GMT")
	f.Add("Thursday, 08-Aug-30 12:00:10 GMT")
	f.Add("Thu Aug  8 12:00:10 2030")
	f.Fuzz(func(t *testing.T, text string) {
		if got, ok := httpcache.ParseDate([]string{text}); ok {
			if want, err := http.ParseTime(strings.ToUpper(strings.TrimSpace(text))); err != nil || !got.Equal(want) {
				t.Errorf("%q is %v, but net/http reads %v, error %v", text, got, want, err)
			}
		}
	})
}

func FuzzVariantsDoNotRunTogether(f *testing.F) {
	f.Add("ab", "c", "a", "bc")
	f.Fuzz(func(t *testing.T, x1, y1, x2, y2 string) {
		variant := func(x, y string) string {
			return string(httpcache.AppendVariant(httpcache.AppendVariant(nil, "X", []string{x}), "Y", []string{y}))
		}
		if (variant(x1, y1) == variant(x2, y2)) != (x1 == x2 && y1 == y2) {
			t.Error("the variants disagree with the headers")
		}
	})
}
