//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/bench/internal/site"
	"github.com/doorstep/doorstep/bench/internal/static"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// roleVariable makes this program a server, at the address in its argument.
const roleVariable = "DOORSTEP_LOOPBACK_ROLE"

// A role is what such a server does with the site's handler.
type role string

const (
	staticRole   role = "static"   // has every page as gzip beforehand, and never runs it
	doorstepRole role = "doorstep" // puts the whole chain in front of it
	originRole   role = "origin"   // compresses its answers, for a proxy
)

// serve serves until the process is killed.
func serve(r role, addr string) error {
	s, err := site.Load()
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /runs", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, s.Runs()) })
	var pages http.Handler
	switch r {
	case staticRole:
		pages = precompressed(s)
	case originRole:
		pages = compressing(s)
	case doorstepRole:
		door, err := doorstep.New(doorstep.Config{MaxMemory: site.CacheSize, Languages: site.Languages})
		if err != nil {
			return err
		}
		pages = static.Chain(door).Cache(doorstep.Policy{TTL: time.Hour, Compress: true}).Handler(s)
	}
	mux.Handle("GET /pages/{page}", pages)
	return http.ListenAndServe(addr, mux) //nolint:gosec // time-outs are no part of the comparison
}

// A packer compresses as doorstep does, which costs less than either proxy's zlib.
type packer struct {
	plain  kit.Sink
	packed bytes.Buffer
	writer *gzip.Writer
}

func newPacker() *packer {
	writer, _ := gzip.NewWriterLevel(nil, 5) // the level is valid
	return &packer{writer: writer}
}

// pack returns content as gzip, which is valid until the next call.
func (p *packer) pack(content []byte) []byte {
	p.packed.Reset()
	p.writer.Reset(&p.packed)
	_, _ = p.writer.Write(content) // a Buffer takes everything
	_ = p.writer.Close()
	return p.packed.Bytes()
}

func send(w http.ResponseWriter, r *http.Request, packed []byte) {
	w.Header().Set("Content-Length", strconv.Itoa(len(packed)))
	site.Static(packed).ServeHTTP(w, r)
}

func precompressed(s *site.Site) http.Handler {
	pages, p := map[string][]byte{}, newPacker()
	for page := range site.Pages {
		pages[site.Path(page)] = bytes.Clone(p.pack(s.Page(page)))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { send(w, r, pages[r.URL.Path]) })
}

func compressing(s *site.Site) http.Handler {
	packers := sync.Pool{New: func() any { return newPacker() }}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := packers.Get().(*packer)
		defer packers.Put(p)
		p.plain.Serve(s, r)
		w.Header().Set("Cache-Control", "max-age=3600")
		w.Header()["Content-Language"] = slices.Clone(p.plain.Header()["Content-Language"])
		send(w, r, p.pack(p.plain.Body.Bytes()))
	})
}
