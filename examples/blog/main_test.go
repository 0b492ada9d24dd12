//go:build unix

package main

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
	"github.com/doorstep/doorstep/internal/testing/pgtest"
)

func TestACommentOutdatesOnlyItsArticle(t *testing.T) {
	err := run(t.Context(), pgtest.New(t).DSN("postgres", "postgres"), func(h http.Handler) error {
		for _, path := range []string{"/articles", "/articles/1/comments", "/articles/2/comments"} {
			doortest.Get(t, h, path).Want(200, doorstep.Miss)
		}
		// Another spelling of the URL, which the write itself does not invalidate.
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", "/articles/01/comments?name=reader&body=Hello", nil))
		doortest.Get(t, h, "/articles/1/comments").Want(200, doorstep.Miss).WantBody(`[{"body":"Hello","name":"reader"}]` + "\n")
		doortest.Get(t, h, "/articles/2/comments").Want(200, doorstep.Hit)
		doortest.Get(t, h, "/articles").Want(200, doorstep.Hit)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
