package cachekey

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// appendKey writes a byte that says which parts follow, and gives every part a
// length, so that no two requests that differ have keys that read alike.
func (c *Classifier) appendKey(key []byte, r *http.Request, class *Class, has kind, body Body, depth int) []byte {
	u := r.URL
	rewritten := isRewritten(r)
	unusual := len(u.RawPath)|len(u.Scheme)|len(u.Host)|len(u.Opaque) != 0
	// A compressor inside may say nothing in Vary when it does not compress. Were a
	// client without gzip the first, all the others would get its uncompressed copy.
	gzip := class.Gzip && !c.Compress && !c.VaryDecides
	flags := flag(r.TLS != nil, 1) | flag(u.ForceQuery, 2) | flag(rewritten, 4) | flag(unusual, 8) |
		flag(gzip, 16) | flag(has&forwarded != 0, 32) | flag(body.Content != nil, 64) | flag(class.Private, privateFlag)
	key = append(append(key, c.digest[:]...), flags, byte(depth))
	key = appendText(appendText(key, class.User), r.Host)
	key = c.appendTarget(key, u.Path, u.RawQuery)
	if rewritten {
		path, query, _ := strings.Cut(r.RequestURI, "?")
		key = c.appendTarget(key, path, query)
	}
	if unusual {
		key = appendText(appendText(appendText(appendText(key, u.RawPath), u.Scheme), u.Host), u.Opaque)
	}
	if has&forwarded != 0 {
		var buf [128]byte
		key = appendText(key, httpcache.AppendForwardedTarget(buf[:0], r.Header["Forwarded"]))
	}
	if body.Content != nil {
		sum := sha256.Sum256(body.Content)
		key = append(appendText(key, r.Method), sum[:]...)
		key = appendLines(appendLines(key, r.Header["Content-Type"]), r.Header["Content-Encoding"])
	}
	return key
}

const privateFlag = 128

// Describe returns the host and the path in a key, and whether its responses are kept from the public.
func Describe(key string) (host, path string, private bool) {
	flags, rest := key[digestSize], key[digestSize+2:]
	next := func() (text string) {
		size, n := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen32)]))
		text, rest = rest[n:n+int(size)], rest[n+int(size):]
		return text
	}
	next() // the user
	return next(), next(), flags&privateFlag != 0
}

func (c *Classifier) appendTarget(key []byte, path, query string) []byte {
	key = appendText(key, path)
	if query == "" || len(c.IgnoreQuery) == 0 {
		return appendText(key, query)
	}
	var buf [128]byte
	return appendText(key, c.ignoredQuery.appendWithout(buf[:0], query))
}

func appendFields(key []byte, fields []field) []byte {
	slices.SortFunc(fields, func(a, b field) int {
		if len(a.name) != len(b.name) { // which is quicker to tell, and any order will do
			return len(a.name) - len(b.name)
		}
		return strings.Compare(a.name, b.name)
	})
	const usualSize = 64
	key = binary.AppendUvarint(slices.Grow(key, usualSize*len(fields)), uint64(len(fields)))
	for _, f := range fields {
		key = appendLines(appendText(key, f.name), f.values)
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
// on it to share a response whose handler said nothing about caching.
func (c *Classifier) Unkeyed(h http.Header) string {
	var fields []field
	for name, values := range h {
		if c.kinds.of(name).kind == keyed {
			fields = append(fields, field{name, values})
		}
	}
	return string(appendFields([]byte("\x00unkeyed"), fields))
}

// HeadKey returns the key for responses that answer a HEAD and no GET.
func HeadKey(key string) string { return key + "\x00head" }

// VariantKey narrows a key to the variant that a request selects.
func VariantKey(key string, vary []string, s httpcache.Selector) string {
	return KeyOfVariant(key, vary, string(s.AppendVariant(nil, vary)))
}

// KeyOfVariant is [VariantKey] for the values that an entry holds.
func KeyOfVariant(key string, vary []string, variant string) string {
	if len(vary) == 0 {
		return key
	}
	return string(appendText([]byte(key), strings.Join(vary, ","))) + variant
}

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
