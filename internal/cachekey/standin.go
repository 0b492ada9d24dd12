package cachekey

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// The door cannot see whether a handler reads the caller's address or Referer. So a shared run gets
// stand-ins: fixed values that no access rule allows. To remove the headers would be unsafe, since a
// request without X-Forwarded-For looks like a local one, and one without Referer like a direct visit.
const (
	// StandInAddress is public, and in a range that is reserved for documentation (RFC 5737).
	StandInAddress = "192.0.2.217"
	standInPeer    = StandInAddress + ":49152"
	// StandInHost is that of the stand-in for Referer.
	StandInHost    = "referer.invalid"
	standInReferer = "https://" + StandInHost + "/"
)

var addressLines, peerLines, refererLines = []string{StandInAddress}, []string{standInPeer}, []string{standInReferer}

// UsesStandIns reports whether a shared run gets stand-ins. Where Vary decides, it sees the real values.
func (c *Classifier) UsesStandIns() bool { return !c.VaryDecides }

// localPeer returns the host of a peer on this machine, and otherwise "". Such a peer is
// often a proxy, by whose address a handler decides to believe X-Forwarded-For.
func localPeer(remoteAddr string) string {
	if strings.HasPrefix(remoteAddr, "127.") || strings.HasPrefix(remoteAddr, "@") { // the second is a Unix socket
		host, _, _ := strings.Cut(remoteAddr, ":")
		return host
	}
	if remoteAddr == "::1" || strings.HasPrefix(remoteAddr, "[::1]") {
		return "::1"
	}
	return ""
}

func hostOf(remoteAddr string) string {
	if host, _, err := net.SplitHostPort(remoteAddr); err == nil {
		return host
	}
	return remoteAddr
}

// visiblePeer returns what a shared run sees of RemoteAddr. The port is missing if outer middleware has removed it.
func (r *Request) visiblePeer() string {
	switch peer := r.RemoteAddr; {
	case !r.Keys.UsesStandIns() || localPeer(peer) != "":
		return peer
	case peer != "" && peer[0] != '[' && strings.Count(peer, ":") != 1:
		return StandInAddress
	}
	return standInPeer
}

// Refused reports whether a shared run's status may be an access rule's answer to a
// stand-in, which the caller itself would not have got.
func (r *Request) Refused(status int) bool {
	if status/100 != 4 || !r.Keys.UsesStandIns() {
		return false
	}
	// Most 404s refuse nobody, and are worth sharing.
	return status != http.StatusNotFound && status != http.StatusGone || r.hasPrivateAddress()
}

// hasPrivateAddress looks at the client that the proxies name, or at the peer if they name none.
func (r *Request) hasPrivateAddress() bool {
	named := false
	for name, lines := range r.Header {
		k := r.Keys.headers.of(name).kind
		if !k.has(address|forwarded) || len(lines) == 0 {
			continue
		}
		client, _, _ := strings.Cut(lines[0], ",")
		if k.has(forwarded) {
			_, client, _ = strings.Cut(strings.ToLower(client), "for=")
			client, _, _ = strings.Cut(client, ";")
		}
		if named = named || client != ""; isPrivate(client) {
			return true
		}
	}
	return !named && localPeer(r.RemoteAddr) == "" && isPrivate(r.RemoteAddr)
}

// carrierNAT is used by VPNs such as Tailscale too.
var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

func isPrivate(text string) bool {
	text = strings.Trim(text, ` "`)
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text) // the zero Addr is not private
		addr = withPort.Addr()
	}
	addr = addr.Unmap()
	return addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast() || carrierNAT.Contains(addr)
}

// VariesByStandIn reports whether a response's Vary names a header for which its run had a stand-in.
func (r *Request) VariesByStandIn(response http.Header) bool {
	for name := range httpcache.Split(response["Vary"], ',') {
		if r.Keys.UsesStandIns() && r.Keys.headers.of(http.CanonicalHeaderKey(name)).has(address|forwarded|referer) {
			return true
		}
	}
	return false
}

// visibleForwarded returns a Forwarded header (RFC 7239) with the stand-in for each address, and without
// Vercel's signature. Anything else stays, readable or not: some parser may find a host or a protocol in it.
func visibleForwarded(lines []string) string {
	var dst []byte
	for _, line := range lines {
		for element := range strings.SplitSeq(line, ",") {
			separator := byte(',')
			for pair := range strings.SplitSeq(element, ";") {
				name := simplePairName(pair)
				if name == "sig" || name == "exp" {
					continue
				}
				if len(dst) > 0 {
					dst = append(dst, separator)
				}
				if separator = ';'; name == "for" || name == "by" {
					dst = append(append(append(dst, name...), '='), StandInAddress...)
				} else {
					dst = append(dst, pair...)
				}
			}
		}
	}
	return string(dst)
}

// simplePairName returns, in lower case, the name of a pair whose value could hide no other pair, and otherwise "".
func simplePairName(pair string) string {
	name, value, _ := strings.Cut(strings.Trim(pair, " \t"), "=")
	if len(value) > 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	if value = strings.TrimRight(value, "="); value == "" || strings.ContainsAny(value, "\"\\= \t") {
		return ""
	}
	return strings.ToLower(name)
}

// WithAddressesOf returns a copy of a shared run's request that has the addresses of the request that came.
func (c *Classifier) WithAddressesOf(came, shared *http.Request) *http.Request {
	r := shared.Clone(shared.Context())
	r.RemoteAddr = came.RemoteAddr
	for name, lines := range came.Header {
		if c.headers.of(name).has(address | forwarded) {
			r.Header[name] = slices.Clone(lines)
		}
	}
	return r
}

// AnyHasStandIn reports whether a shared run gets a stand-in for one of the inputs that a [Sketch] names.
func (c *Classifier) AnyHasStandIn(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == Peer || c.headers.of(name).has(address|forwarded|referer) })
}

// Replaced returns the caller's addresses and its Referer, where a shared run would get stand-ins for them.
// It leaves out a Referer that is a site's front page, since many pages link to one anyway.
func (r *Request) Replaced() (values []string) {
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil && r.visiblePeer() != r.RemoteAddr {
		values = append(values, peer.Addr().String())
	}
	for name, lines := range r.Header {
		k := r.Keys.headers.of(name).kind
		for value := range httpcache.Split(lines, ',') {
			if _, err := netip.ParseAddr(value); k == address && err == nil || k == referer && strings.Count(strings.TrimSuffix(value, "/"), "/") > 2 {
				values = append(values, value)
			}
		}
	}
	return values
}
