package cachekey

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// A field is a request header that goes into the key.
type field struct {
	number uint8 // its rule's
	name   string
	lines  []string
}

// appendKey writes a byte that says which parts follow, and gives every part a
// length, so that no two requests that differ have keys that read alike.
func (r *Request) appendKey(key []byte, at *Place, fields []field) []byte {
	c, u := r.Keys, r.URL
	rewritten := isRewritten(r.Request)
	unusual := len(u.RawPath)|len(u.Scheme)|len(u.Host)|len(u.Opaque) != 0
	// A compressor inside may say nothing in Vary when it does not compress. Were a
	// client without gzip the first, all the others would get its uncompressed copy.
	gzip := r.Gzip && !c.Compress && !c.VaryDecides
	certificate := r.certificate()
	flags := flag(r.TLS != nil, 1) | flag(u.ForceQuery, 2) | flag(rewritten, 4) | flag(unusual, 8) |
		flag(gzip, 16) | flag(certificate != nil, 32) | flag(r.Content != nil, 64) | flag(r.Private, privateFlag)
	key = append(append(key, at.Scope[:]...), flags, byte(at.Depth))
	key = appendText(appendText(key, r.User), r.Host)
	key = c.appendTarget(key, u.Path, u.RawQuery)
	if rewritten {
		path, query, _ := strings.Cut(r.RequestURI, "?")
		key = c.appendTarget(key, path, query)
	}
	if unusual {
		key = appendText(appendText(appendText(appendText(key, u.RawPath), u.Scheme), u.Host), u.Opaque)
	}
	if certificate != nil {
		sum := sha256.Sum256(certificate)
		key = append(key, sum[:]...)
	}
	if r.Content != nil {
		sum := sha256.Sum256(r.Content)
		key = append(appendText(key, r.Method), sum[:]...)
		for _, name := range [...]string{"Content-Type", "Content-Encoding", "Content-Language", "Content-Location"} {
			key = appendLines(key, r.Header[name])
		}
	}
	if c.UsesStandIns() {
		key = appendText(key, localPeer(r.RemoteAddr))
	}
	key = binary.AppendUvarint(key, uint64(r.language))
	if len(at.Outer) > 0 {
		fields = r.appendOuterVary(fields)
	}
	return appendFields(key, fields)
}

// appendOuterVary appends the headers that outer middleware names in Vary, and that the key would lack.
// That middleware may have used them to fill the context, for example with a user's session.
func (r *Request) appendOuterVary(fields []field) []field {
	for name := range httpcache.Split(r.Outer["Vary"], ',') {
		name = http.CanonicalHeaderKey(name)
		var lines []string
		switch k := r.Keys.headers.of(name).kind; {
		case k.has(r.Keys.inKey | acceptEncoding | language):
		case k == cookie && r.User != "":
			lines = r.deviceCookies()
		case k.has(address | forwarded | referer):
			lines = r.Header[name]
		default:
			lines = r.visible(name, r.Header[name])
		}
		if lines != nil {
			fields = append(fields, field{0, OuterPrefix + name, lines})
		}
	}
	return fields
}

const privateFlag = 128

// Describe returns the host, the path and the query in a key, and whether its responses are kept from the public.
func Describe(key string) (host, path, query string, private bool) {
	flags, rest := key[len(Scope{})], key[len(Scope{})+2:]
	next := func() (text string) {
		size, n := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen32)]))
		text, rest = rest[n:n+int(size)], rest[n+int(size):]
		return text
	}
	next() // the user
	return next(), next(), next(), flags&privateFlag != 0
}

func (c *Classifier) appendTarget(key []byte, path, query string) []byte {
	key = appendText(key, path)
	if query == "" || !c.filtersQuery() {
		return appendText(key, query)
	}
	var buf [128]byte
	return appendText(key, c.appendVisibleQuery(buf[:0], query))
}

// appendFields puts fields in order, since a map gives them in any: first the numbered
// ones, for which a set of bits does that without sorting, and then the others by name.
func appendFields(key []byte, fields []field) []byte {
	var present uint64
	var numbered [64]uint32 // indexes in fields
	for i := range fields {
		present |= 1 << fields[i].number
		numbered[fields[i].number] = uint32(i)
	}
	key = binary.BigEndian.AppendUint64(key, present)
	for rest := present &^ 1; rest != 0; rest &= rest - 1 {
		key = appendLines(key, fields[numbered[bits.TrailingZeros64(rest)]].lines)
	}
	if present&1 == 0 {
		return key
	}
	fields = slices.DeleteFunc(fields, func(f field) bool { return f.number != 0 })
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	const usualSize = 32
	key = binary.AppendUvarint(slices.Grow(key, usualSize*len(fields)), uint64(len(fields)))
	for _, f := range fields {
		key = appendLines(appendText(key, f.name), f.lines)
	}
	return key
}

// appendLines keeps lines apart, since whoever reads the header may read only the first.
func appendLines(key []byte, lines []string) []byte {
	key = binary.AppendUvarint(key, uint64(len(lines)))
	for _, line := range lines {
		key = appendText(key, line)
	}
	return key
}

func appendText[T string | []byte](key []byte, text T) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// Unkeyed returns what VaryDecides has left out of the key. Two requests must agree
// on it to share a response whose handler said nothing about caching. The run has seen
// the real addresses, so a caller that an access rule may favour agrees only with itself.
func (r *Request) Unkeyed() string {
	var fields []field
	favoured := r.hasPrivateAddress()
	for name, lines := range r.Header {
		switch k := r.Keys.headers.of(name).kind; {
		case k == keyed, k.has(address|forwarded) && favoured:
			fields = append(fields, field{0, name, lines})
		case k.has(address):
			fields = append(fields, field{0, name, nil})
		}
	}
	peer := localPeer(r.RemoteAddr)
	if favoured {
		peer = hostOf(r.RemoteAddr)
	}
	return string(appendFields(appendText([]byte("\x00unkeyed"), peer), fields))
}

// HeadKey returns the key for responses that answer a HEAD and no GET.
func HeadKey(key string) string { return key + "\x00head" }

// isRewritten reports whether the target that r arrived with reads otherwise than its URL.
func isRewritten(r *http.Request) bool {
	target, path, query := r.RequestURI, r.URL.Path, r.URL.RawQuery
	if query == "" {
		return target != path && target != ""
	}
	n := len(path)
	return target != "" && (len(target) <= n || target[n] != '?' || target[:n] != path || target[n+1:] != query)
}

// ReceivedURL returns the request's target as it arrived, if outer middleware has rewritten it.
func ReceivedURL(r *http.Request) *url.URL {
	if !isRewritten(r) {
		return nil
	}
	u, _ := url.ParseRequestURI(r.RequestURI) // nil if it is no URL
	return u
}
