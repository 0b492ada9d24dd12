package httpcache

import "testing"

func FuzzCurtail(f *testing.F) {
	for _, line := range []string{"", "public, max-age=60, stale-if-error=9", `private="a, b",S-MaxAge=5,immutable`, "no-cache", `max-age="`, "no-store, max-age=5", "max-age=5, stale-while-revalidate"} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		lines := Curtail("Cache-Control", []string{line})
		before, after := ParseControl([]string{line}), ParseControl(lines)
		if after.NoStore && after.MaxAge <= 0 {
			return
		}
		if after.Malformed || after.MaxAge > 0 || after.SharedMaxAge > 0 || after.Private != before.Private || before.NoStore ||
			!after.NoCache && (after.MaxAge != 0 || after.StaleWhileRevalidate > 0 || after.StaleIfError > 0) {
			t.Errorf("%q became %q", line, lines)
		}
	})
}
