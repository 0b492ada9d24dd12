package site_test

import (
	"encoding/json"
	"testing"

	"github.com/doorstep/doorstep/bench/internal/site"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func TestPagesAreJSONAndCheckTellsThemApart(t *testing.T) {
	s, err := site.Load()
	if err != nil {
		t.Fatal(err)
	}
	var w kit.Sink
	for page := 0; page < site.Pages; page += 1001 {
		w.Serve(s, kit.Browser(site.Path(page)))
		if n := w.Body.Len(); !json.Valid(w.Body.Bytes()) || n < 13_000 || n > 19_100 {
			t.Fatalf("page %d, of %d bytes, is not about 16 KB of JSON", page, n)
		}
		if site.Check(w.Status, w.Header(), w.Body.Bytes(), s.Page(page)) == nil {
			t.Error("an answer without gzip passed")
		}
		w.Serve(site.Static(site.Gzip(w.Body.Bytes())), site.Visitor(page))
		if err := site.Check(w.Status, w.Header(), w.Body.Bytes(), s.Page(page)); err != nil {
			t.Error(err)
		}
		if site.Check(w.Status, w.Header(), w.Body.Bytes(), s.Page(page+4)) == nil {
			t.Error("another page passed")
		}
	}
}
