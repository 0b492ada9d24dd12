package cachekey

import "testing"

func TestWhichSettingDecidesAHeadersKind(t *testing.T) {
	c := New(Settings{Sharing: Sharing{
		CredentialHeaders: []string{"X-Acme-Key", "X-Secret-*"},
		KeyHeaders:        []string{"User-Agent", "X-Acme-Region", "X-Token"},
		IgnoreHeaders:     []string{"X-Acme-*", "X-Api-*", "Api-Key", "Co*", "X-Forwarded-Port"},
	}})
	for name, want := range map[string]kind{
		"X-Unknown": keyed, "Accept": keyed, "Referer": referer, "Sec-Fetch-Mode": hop, "Baggage": hidden, "X-Forwarded-Host": pinned,
		"X-Acme-Hop": hidden, "X-Forwarded-Port": hidden, "Cookie": cookie, "Range": ranged,
		"X-Acme-Key": credential, "X-Secret-Word": credential, "X-Api-Key": credential, "Api-Key": hidden,
		"User-Agent": pinned | probe, "X-Acme-Region": pinned, "X-Token": credential | pinned,
		"authorization": credential, "cookie": credential, "baggage": hidden, "user-agent": pinned, "range": keyed,
	} {
		if got := c.headers.of(name).kind; got != want {
			t.Errorf("%s is of kind %b, want %b", name, got, want)
		}
	}
}

func TestTheNumberedHeadersFitInAWord(t *testing.T) {
	if n := len(numberedHeaders); n > 63 {
		t.Errorf("there are %d", n)
	}
}
