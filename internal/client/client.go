// Package client gives a client one name, however its address is spelt.
package client

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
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

// Address returns what [Peer] would for the client that key stands for, if key is
// an address, or is the request's list of hops.
func Address(r *http.Request, key string) (_ string, ok bool) {
	addr, ok := parse(key)
	if !ok && slices.ContainsFunc(hopHeaders, func(name string) bool { return key == Header(r.Header, name) }) {
		addr, ok = origin(key)
	}
	if !ok {
		return "", false
	}
	return name(addr), true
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
	// For most other keys the parsers would allocate errors. And a zone may hold anything, so it would swallow the hops that follow.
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

// origin finds the client in a list of hops. It reads from the end, past the
// private addresses of the service's own proxies, and stops at the first public
// one: whatever stands before that, the client may have written itself.
func origin(hops string) (found netip.Addr, ok bool) {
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
	return found, ok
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
