package origin

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
)

func FuzzStopsShort(f *testing.F) {
	for _, seed := range []string{`{"a":"}","b":{"c":[1,"\\"]}}`, `["\"]\\\"",{}]`, `"text"`, `[[],[[]]]`, `{"` + strings.Repeat(`\\`, 70) + `":"` + strings.Repeat(`]\"`, 50) + `"}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		short := stopsShort(text)
		var plain scanner
		if plain.readBytes(text); short != (plain.inString != 0 || plain.depth > 0) {
			t.Errorf("%q reads otherwise by words than by bytes", text)
		}
		text = bytes.TrimSpace(text)
		if !json.Valid(text) || !bytes.ContainsAny(text[:1], `{["`) {
			return
		}
		for end := 1; end < len(text); end++ {
			if !stopsShort(text[:end]) {
				t.Errorf("%q passes for whole", text[:end])
			}
		}
		if short {
			t.Errorf("%q is whole", text)
		}
	})
}

func FuzzOuterValues(f *testing.F) {
	f.Add("script-src 'nonce-abc+def' 'nonce-", "abc")
	f.Fuzz(func(t *testing.T, policy, body string) {
		outer := http.Header{"Content-Security-Policy": {policy + " 'nonce-Zm9vYmFy'"}, "X-Id": {policy + " 0123456789"}}
		with := text{body: []byte(body + " Zm9vYmFy 0123456789")}
		if !with.hasNonce(outer) || !with.repeats(outer["X-Id"]...) || len(policy) < maxSearches && (text{}).repeats(outer["X-Id"]...) {
			t.Errorf("%q and %q hid what was added to them", policy, body)
		}
	})
}
