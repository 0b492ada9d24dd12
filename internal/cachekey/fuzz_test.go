package cachekey

import (
	"net/url"
	"slices"
	"strings"
	"testing"
)

func FuzzBestLanguage(f *testing.F) {
	for _, seed := range []string{"de-DE,de;q=0.9,en;q=0.8", "en-CA, en-US;q=0.9", "zh_Hans-HK", "de;q=NaN,*;q=1e999", ";;-,-"} {
		f.Add(seed)
	}
	offers := []string{"en-GB", "en-US", "de", "zh-Hant", "zh-Hans", "kok"}
	f.Fuzz(func(t *testing.T, header string) {
		best := offers[bestLanguage(offers, []string{header})]
		if again := offers[bestLanguage(offers, []string{best})]; again != best {
			t.Errorf("%q chose %s, which chooses %s", header, best, again)
		}
		if byLines := offers[bestLanguage(offers, strings.Split(header, ","))]; byLines != best {
			t.Errorf("%q chose %s, but %s as several lines", header, best, byLines)
		}
		if first := offers[bestLanguage(offers, []string{"KOK-in", header})]; first != "kok" {
			t.Errorf("%q overruled the client's first choice with %s", header, first)
		}
	})
}

func FuzzForwarded(f *testing.F) {
	for _, seed := range []string{`for="[::1]:80";proto=https, For=10.0.0.1;by=_a`, `for="a;host=b"`, "sig=a==;exp=1", `host="\";for=`, ",;"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		visible := func(client string) string {
			return visibleForwarded([]string{"for=" + client + ";host=shop.test," + rest})
		}
		got := visible("10.1.2.3")
		if got != visible(`"[2001:db8::1]:443"`) || !strings.HasPrefix(got, "for="+StandInAddress+";host=shop.test") {
			t.Errorf("with %q, a run sees %q", rest, got)
		}
		if again := visibleForwarded([]string{got}); again != got {
			t.Errorf("a chain inside would turn %q into %q", got, again)
		}
	})
}

func FuzzQueryCredentials(f *testing.F) {
	for _, seed := range []string{"a=1&access%5ftoken=x", "API-Key=+&b", "token=&token=%zz", "a=1;jwt=2", "=&&="} {
		f.Add(seed)
	}
	public, everyone := New(Settings{Sharing: Sharing{Audience: Public}}), New(Settings{Sharing: Sharing{Audience: Everyone}})
	// has reports whether a handler would find a credential.
	has := func(query string) bool {
		values, _ := url.ParseQuery(query) // which leaves out what it cannot read
		return slices.ContainsFunc([]string{"access_token", "API-Key", "token", "jwt"}, func(name string) bool { return strings.Join(values[name], "") != "" })
	}
	f.Fuzz(func(t *testing.T, query string) {
		if has(query) && !public.hasQueryCredential(query) || !public.hasQueryCredential(query+"&api_key=1") {
			t.Errorf("a credential was missed in %q", query)
		}
		if visible := everyone.VisibleQuery(query); has(visible) {
			t.Errorf("of %q, a run for everyone sees %q", query, visible)
		}
	})
}
