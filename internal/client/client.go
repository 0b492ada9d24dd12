// Package client gives a client one name, however its address is spelt.
package client

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// hopHeaders are the request headers to which each proxy adds its peer's address.
var hopHeaders = []string{"X-Forwarded-For", "Forwarded"}

// Header returns a header's value. name must be canonical. Some proxies add their
// peer on a line of its own, so the lines of a list of hops are joined.
func Header(h http.Header, name string) string {
	if lines := h[name]; len(lines) > 1 && slices.Contains(hopHeaders, name) {
		return strings.TrimSpace(strings.Join(lines, ", "))
	}
	return strings.TrimSpace(h.Get(name))
}

// Peer names the other end of the request's connection.
func Peer(r *http.Request) string {
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil && peer.Addr().Is4() { // which has only one spelling
		return r.RemoteAddr[:strings.LastIndexByte(r.RemoteAddr, ':')]
	}
	if addr, ok := parse(r.RemoteAddr); ok {
		return name(addr)
	}
	return r.RemoteAddr
}

// A Namer names clients by the keys of one quota or rate. It is safe for concurrent use.
type Namer struct {
	// Warn, unless nil, is called once if nearly all lists of hops end in one public
	// address, after different ones. That is a balancer's, so its visitors are one client.
	Warn func()

	mu       sync.Mutex // guards the fields below
	last     netip.Addr // the previous list's last public address
	before   netip.Addr // and the one before that
	evidence int
	warned   bool
}

// Address returns what [Peer] would for the client that key stands for, if key is
// an address, or is the request's list of hops.
func (n *Namer) Address(r *http.Request, key string) (_ string, ok bool) {
	addr, ok := parse(key)
	var earlier string
	if !ok && slices.ContainsFunc(hopHeaders, func(name string) bool { return key == Header(r.Header, name) }) {
		addr, earlier, ok = lastPublic(key)
	}
	if !ok {
		return "", false
	}
	if n.Warn != nil {
		n.observe(addr, earlier)
	}
	return name(addr), true
}

const (
	// A list that ends as the previous one did, after another address, is one piece
	// of evidence of a balancer. A list that ends differently takes back several.
	enoughEvidence = 20
	contradiction  = 5
)

func (n *Namer) observe(last netip.Addr, earlier string) {
	before, _, _ := lastPublic(earlier)
	n.mu.Lock()
	defer n.mu.Unlock()
	if last != n.last {
		n.evidence = max(n.evidence-contradiction, 0)
	} else if before != n.before {
		n.evidence++
	}
	n.last, n.before = last, before
	if n.evidence >= enoughEvidence && !n.warned {
		n.warned = true
		n.Warn()
	}
}

// Behind returns the client's address in X-Forwarded-For, before the public addresses
// of so many proxies. In a list with too few it is the first, and without a list "".
func Behind(h http.Header, proxies int) (address string) {
	hops := Header(h, "X-Forwarded-For")
	for range proxies + 1 {
		addr, earlier, ok := lastPublic(hops)
		if !ok {
			break
		}
		address, hops = addr.String(), earlier
	}
	return address
}

// name counts IPv6 by /64, since one subscriber has at least that many addresses.
func name(addr netip.Addr) string {
	if addr.Is4() {
		return addr.String()
	}
	return netip.PrefixFrom(addr, 64).Masked().String()
}

// parse reads an address with or without a port, brackets or a zone, or a prefix within one client's.
func parse(text string) (_ netip.Addr, ok bool) {
	// The first test spares most other keys the parsers' errors, which allocate. The
	// second keeps a list from being read as one address with a long zone.
	if !strings.ContainsAny(text, ".:") || strings.Contains(text, ",") {
		return netip.Addr{}, false
	}
	text = strings.TrimSpace(text)
	if prefix, rest, found := strings.Cut(text, "/"); found {
		if rest != "64" && rest != "128" && (rest != "32" || strings.Contains(prefix, ":")) {
			return netip.Addr{}, false
		}
		text = prefix
	}
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	peer, err := netip.ParseAddrPort(text)
	addr := peer.Addr()
	if err != nil {
		addr, err = netip.ParseAddr(text)
	}
	return addr.Unmap().WithZone(""), err == nil
}

// sharedSpace (RFC 6598) is what some clouds give their balancers.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// lastPublic reads a list of hops from its end, past the private addresses of the service's
// own proxies. It returns the first public address that it meets, or else the last private
// one, and the hops before that, which the client may have written itself.
func lastPublic(hops string) (found netip.Addr, earlier string, ok bool) {
	for {
		hops = strings.TrimRight(hops, ", \t") // a list may have empty elements
		comma := strings.LastIndexByte(hops, ',')
		addr, isAddr := parse(hopAddress(hops[comma+1:]))
		if !isAddr {
			break
		}
		found, ok, hops = addr, true, hops[:max(comma, 0)]
		if addr.IsGlobalUnicast() && !addr.IsPrivate() && !sharedSpace.Contains(addr) {
			break
		}
	}
	return found, hops, ok
}

// hopAddress returns an element of X-Forwarded-For, or the "for" of one of Forwarded (RFC 7239).
func hopAddress(hop string) string {
	for pair := range strings.SplitSeq(hop, ";") {
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); strings.EqualFold(name, "for") {
			return strings.Trim(value, `"`)
		}
	}
	return hop
}
