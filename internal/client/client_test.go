package client_test

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/doorstep/doorstep/internal/client"
)

// viaBalancer returns the name of the client whose X-Forwarded-For is hops, or "".
func viaBalancer(hops string) string {
	r := &http.Request{Header: http.Header{"X-Forwarded-For": {hops}}}
	name, _ := new(client.Namer).Address(r, client.Header(r.Header, "X-Forwarded-For"))
	return name
}

var spellings = map[string]string{
	"203.0.113.9":                             "203.0.113.9",
	" 203.0.113.9:80 ":                        "203.0.113.9",
	"[::FFFF:203.0.113.9]":                    "203.0.113.9",
	"203.0.113.9/32":                          "203.0.113.9",
	"[fe80::1%eth0]:1":                        "fe80::/64",
	"2001:db8::/64":                           "2001:db8::/64",
	"198.51.100.1,203.0.113.9":                "203.0.113.9",
	"2001:db8::1%, 203.0.113.9":               "203.0.113.9",
	"203.0.113.9, ,10.0.0.1,":                 "203.0.113.9",
	"203.0.113.9, 100.64.0.1, fd00::1, ::1":   "203.0.113.9",
	"10.0.0.2, 10.0.0.1":                      "10.0.0.2",
	"203.0.113.9, unknown, 10.0.0.1":          "10.0.0.1",
	`proto=https;FOR="[2001:db8::7]:1";by=lb`: "2001:db8::/64",
	"203.0.113.9, unknown":                    "",
	"2001:db8::/32":                           "",
	"user:203.0.113.9":                        "",
	"203.0.113":                               "",
	"":                                        "",
}

func TestSpellings(t *testing.T) {
	for hops, want := range spellings {
		if got := viaBalancer(hops); got != want {
			t.Errorf("%q is %q, want %q", hops, got, want)
		}
	}
	if name, ok := new(client.Namer).Address(new(http.Request), "alice, 203.0.113.9"); ok {
		t.Errorf("a key that is no header's value was read as a list of hops, and is %s", name)
	}
}

func FuzzAddress(f *testing.F) {
	for hops := range spellings {
		f.Add(hops)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if name := viaBalancer(text); name != "" {
			addr, _ := netip.ParseAddr(name)
			prefix, _ := netip.ParsePrefix(name)
			if !addr.Is4() && (prefix.Bits() != 64 || prefix != prefix.Masked()) {
				t.Errorf("%q is %q, which is neither an IPv4 address nor a /64", text, name)
			}
			if again, peer := viaBalancer(name), client.Peer(&http.Request{RemoteAddr: name}); again != name || peer != name {
				t.Errorf("%q is %q, and that is %q as a key and %q as a peer", text, name, again, peer)
			}
		}
		if got := viaBalancer(text + ", 203.0.113.9, 10.0.0.1"); got != "203.0.113.9" {
			t.Errorf("a client that sends %q becomes %q", text, got)
		}
	})
}
