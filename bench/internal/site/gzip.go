package site

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// Gzip returns content as gzip.
func Gzip(content []byte) []byte {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, 5) // the level is valid
	_, _ = w.Write(content)                 // a Buffer takes everything
	_ = w.Close()
	return packed.Bytes()
}

// Static is the baseline. It sets the three headers that a gzip answer needs, and writes
// bytes that it already has. It reads nothing of the request, and gives no ETag or lifetime.
func Static(packed []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		h.Set("Content-Type", "application/json")
		h.Set("Content-Encoding", "gzip")
		h.Set("Vary", "Accept-Encoding")
		_, _ = w.Write(packed) // fails only if the client has gone
	})
}

// Check returns an error unless an answer is a 200 with content as gzip.
func Check(status int, header http.Header, body, content []byte) error {
	if coding := header.Get("Content-Encoding"); status != http.StatusOK || coding != "gzip" {
		return fmt.Errorf("got status %d and Content-Encoding %q, want 200 and gzip", status, coding)
	}
	r, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return err
	}
	got, err := io.ReadAll(r)
	if err == nil && !bytes.Equal(got, content) {
		err = errors.New("the body is not the page")
	}
	return err
}
