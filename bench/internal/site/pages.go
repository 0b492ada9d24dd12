// Package site is the load of a busy public API: its pages, its visitors, and how
// popular each page is. Everything is seeded, so every process sees the same site.
package site

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

const (
	// Pages is how many pages the site has.
	Pages = 20_000
	// PageSize is about the size of a page.
	PageSize = 16_000
	// CacheSize is what every cache is given.
	CacheSize = 64 << 20

	pathPrefix = "/pages/"
	maxRecord  = 6_000
)

// samples are documents in the Go tree: a ticket shop's catalog, a map, medical records
// and posts. As gzip, a page is 1 to 5 KB, and 3 KB on average.
var samples = [...]string{"citm_catalog", "canada_geometry", "synthea_fhir", "twitter_status"}

// A Site makes pages out of real JSON. As a handler it answers GET [Path] without
// compression or a lifetime, and does no work but copying.
type Site struct {
	records [len(samples)][][]byte
	runs    atomic.Int64
	buffers sync.Pool
}

// Load reads the samples from the tree of the go command on the PATH.
func Load() (*Site, error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("finding the Go tree: %w", err)
	}
	unpacker, _ := zstd.NewReader(nil) // only options can be wrong
	defer unpacker.Close()
	s := &Site{buffers: sync.Pool{New: func() any { return new([]byte) }}}
	for i, name := range samples {
		path := filepath.Join(strings.TrimSpace(string(root)), "src/encoding/json/internal/jsontest/testdata", name+".json.zst")
		packed, err := os.ReadFile(path) //nolint:gosec // a file of the Go tree
		if err != nil {
			return nil, err
		}
		document, err := unpacker.DecodeAll(packed, nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		var compact bytes.Buffer
		if err := json.Compact(&compact, document); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		s.records[i] = appendRecords(nil, compact.Bytes())
	}
	return s, nil
}

// appendRecords cuts valid JSON into its largest parts of at most maxRecord bytes.
func appendRecords(records [][]byte, value []byte) [][]byte {
	var parts []json.RawMessage
	switch {
	case len(value) <= maxRecord:
		return append(records, value)
	case value[0] == '[':
		_ = json.Unmarshal(value, &parts) // it is a valid array
	case value[0] == '{':
		var members map[string]json.RawMessage
		_ = json.Unmarshal(value, &members) // it is a valid object
		for _, name := range slices.Sorted(maps.Keys(members)) {
			parts = append(parts, members[name])
		}
	}
	for _, part := range parts {
		records = appendRecords(records, part)
	}
	return records
}

// Path returns a page's path. Page 0 is the most popular.
func Path(page int) string { return pathPrefix + strconv.Itoa(page) }

// AppendPage appends a JSON object of about size bytes: the page's number, and
// consecutive records of one sample, from a place that the number decides.
func (s *Site) AppendPage(dst []byte, page, size int) []byte {
	records, end := s.records[page%len(samples)], len(dst)+size
	dst = fmt.Appendf(dst, `{"page":%d,"items":[null`, page)
	for i := rand.New(rand.NewPCG(uint64(page), 1)).IntN(len(records)); ; i++ {
		record := records[i%len(records)]
		if len(dst)+len(record)/2 > end {
			return append(dst, "]}"...)
		}
		dst = append(append(dst, ','), record...)
	}
}

// Page returns what the site answers for a page.
func (s *Site) Page(page int) []byte { return s.AppendPage(nil, page, PageSize) }

// Runs returns how many pages the handler has served.
func (s *Site) Runs() int64 { return s.runs.Load() }

func (s *Site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page, err := strconv.Atoi(strings.TrimPrefix(r.URL.Path, pathPrefix))
	if err != nil || page < 0 || page >= Pages {
		http.NotFound(w, r)
		return
	}
	s.runs.Add(1)
	buffer := s.buffers.Get().(*[]byte)
	defer s.buffers.Put(buffer)
	*buffer = s.AppendPage((*buffer)[:0], page, PageSize)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Language", r.Header.Get("Accept-Language")) // which a cache has cut down to one of the Languages
	w.Header().Set("Content-Length", strconv.Itoa(len(*buffer)))
	_, _ = w.Write(*buffer) // fails only if the client has gone
}
