//go:build browser

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

// It needs Chromium or Chrome on the PATH: go test -tags browser ./examples/catalog
func TestABrowserAsksAgain(t *testing.T) {
	var name atomic.Value
	name.Store("old")
	page := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, name.Load(), r.Header.Get("X-Tenant"))
	})
	door := doortest.NewDoor(t, doorstep.Config{})
	public, policy := door.Chain().For(doorstep.Public), doorstep.Policy{TTL: 45 * time.Second}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<p>A page to fetch from") })
	mux.Handle("GET /pages/{id}", public.Cache(policy).Handler(page))
	policy.CacheControl, policy.KeyHeaders = "public, max-age=45", []string{"X-Tenant"}
	mux.Handle("GET /kept", public.Cache(policy).Handler(page))
	mux.Handle("POST /pages/{id}/rename", public.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { name.Store("new") })))
	server := httptest.NewServer(mux)
	defer server.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	browse(ctx, t, chromedp.Steps(chromedp.Navigate(server.URL)))
	for _, step := range []struct{ method, target, tenant, want string }{
		{"GET", "/pages/7", "", "old"},
		{"GET", "/pages/7", "", "old"},
		{"GET", "/pages/7", "b", "oldb"},
		{"GET", "/pages/7", "", "old"},
		{"GET", "/kept", "", "old"},
		{"POST", "/pages/7/rename", "", ""},
		{"GET", "/pages/7", "", "new"},
		{"GET", "/kept", "", "old"},
		{"GET", "/kept", "b", "newb"},
	} {
		got := browse(ctx, t, chromedp.Evaluate[string](fmt.Sprintf(`{
			const request = new XMLHttpRequest(), tenant = %q
			request.open(%q, %q, false)
			if (tenant) request.setRequestHeader("X-Tenant", tenant)
			request.send()
			request.responseText
		}`, step.tenant, step.method, step.target)))
		if got != step.want {
			t.Errorf("%v gave %q", step, got)
		}
	}
	stats := door.Stats()
	if stats.NotModified == 0 {
		t.Error("no repeat was answered with 304")
	}
	if got := stats.Routes["GET /kept"].Requests; got != 2 {
		t.Errorf("the page with a max-age was asked for %d times, want once for each tenant", got)
	}
}
