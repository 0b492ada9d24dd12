package cachekey

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
)

// A Body is what is known of a request's body. The zero value is a read that has none.
type Body struct {
	// Content is not nil for a POST or a QUERY that is a read. It is the whole body.
	Content []byte
	// Unfit reports such a read whose body cannot go into a key.
	Unfit bool
	// Unread reports any other request that has a body, or is no GET or HEAD.
	Unread bool
}

// ReadBody reads what it must of r's body to classify r, and returns the request
// to go on with, whose body is whole again. With isRead, it keeps the body if fits
// allows each size that it reaches.
func ReadBody(r *http.Request, isRead bool, fits func(size int) bool) (*http.Request, Body) {
	switch get := r.Method == http.MethodGet || r.Method == http.MethodHead; {
	case get && (r.ContentLength == 0 || r.ContentLength < 0 && r.Body == nil):
		return r, Body{}
	// Over HTTP/3 a GET has an unknown length. In HTTP/1 and 2 that announces a body, which may be slow to come.
	case get && r.ContentLength < 0 && len(r.TransferEncoding) == 0 && r.ProtoMajor != 2:
		r, start, _ := readWhile(r, func(size int) bool { return size == 0 })
		return r, Body{Unread: len(start) > 0}
	case get || !isRead:
		return r, Body{Unread: true}
	}
	r, content, whole := readWhile(r, fits)
	// Outer middleware may have consumed the body, and left the handler only what it parsed.
	consumed := len(content) == 0 && (len(r.PostForm) > 0 || r.MultipartForm != nil) || int64(len(content)) < r.ContentLength
	if !whole || consumed || len(r.Trailer) > 0 {
		return r, Body{Unfit: true}
	}
	return r, Body{Content: content}
}

func readWhile(r *http.Request, fits func(size int) bool) (_ *http.Request, read []byte, whole bool) {
	// A length that a client only announces must cost little.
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
