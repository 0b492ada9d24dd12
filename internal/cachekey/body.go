package cachekey

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/httpcache"
)

// readBody reads what it must of r's body to classify r, and returns the request to go on with,
// whose body is whole again. bypass is why its method or its body keeps it from having a key, or "".
func readBody(r *http.Request, fits func(size int) bool) (_ *http.Request, content []byte, bypass string) {
	switch get := r.Method == http.MethodGet || r.Method == http.MethodHead; {
	case get && (r.ContentLength == 0 || r.ContentLength < 0 && r.Body == nil):
		return r, nil, ""
	// Over HTTP/3 a GET has an unknown length. In HTTP/1 and 2 that announces a body, which may be slow to come.
	case get && r.ContentLength < 0 && len(r.TransferEncoding) == 0 && r.ProtoMajor != 2:
		r, start, _ := readWhile(r, func(size int) bool { return size == 0 })
		if len(start) > 0 {
			bypass = BypassBody
		}
		return r, nil, bypass
	case get:
		return r, nil, BypassBody
	case fits == nil:
		return r, nil, BypassMethod
	case mayBeStream(r):
		return r, nil, BypassBody
	}
	r, content, whole := readWhile(r, fits)
	// Outer middleware may have consumed the body, and left the handler only what it parsed.
	consumed := len(content) == 0 && (len(r.PostForm) > 0 || r.MultipartForm != nil) || int64(len(content)) < r.ContentLength
	if !whole || consumed || len(r.Trailer) > 0 {
		return r, nil, BypassBody
	}
	return r, content, ""
}

// mayBeStream reports whether r's client may be waiting for answers before it ends its body.
func mayBeStream(r *http.Request) bool {
	mediaType := httpcache.MediaType(r.Header)
	return strings.HasPrefix(mediaType, "application/connect+") ||
		r.ContentLength < 0 && (r.ProtoMajor == 2 || strings.HasPrefix(mediaType, "application/grpc") || strings.HasSuffix(mediaType, "ndjson"))
}

func readWhile(r *http.Request, fits func(size int) bool) (_ *http.Request, read []byte, whole bool) {
	// Allocate little up front, since a client can announce a length and send nothing.
	read = make([]byte, 0, min(max(r.ContentLength, 0)+1, 32<<10))
	if r.Body == nil {
		return r, read, true
	}
	var err error
	for err == nil && fits(len(read)) {
		var n int
		if len(read) == cap(read) {
			more := int64(3*len(read) + 512)
			if left := r.ContentLength + 1 - int64(len(read)); left > 0 {
				more = min(more, left)
			}
			read = slices.Grow(read, int(more))
		}
		n, err = r.Body.Read(read[len(read):cap(read)])
		read = read[:len(read)+n]
	}
	whole = errors.Is(err, io.EOF) && fits(len(read))
	rest := io.Reader(r.Body)
	if err != nil {
		rest = failingReader{err}
	}
	restored := *r
	restored.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(read), rest), r.Body}
	return &restored, read, whole
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }
