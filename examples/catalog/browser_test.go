//go:build browser

package main

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

func browse[T any](ctx context.Context, t *testing.T, action chromedp.Action[T]) T {
	t.Helper()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// It needs Chromium or Chrome on the PATH: go test -tags browser ./examples/catalog
func TestAnOperatorClicksThroughAPurge(t *testing.T) {
	s := &shop{db: newDatabase(t), door: doortest.NewDoor(t, doorstep.Config{}), log: quiet}
	h, operator := s.routes(), httptest.NewServer(s.operatorRoutes())
	defer operator.Close()
	doortest.Get(t, h, "/products/7").Want(200, doorstep.Miss)
	doortest.Get(t, h, "/products/7").Want(200, doorstep.Hit)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	browse(ctx, t, chromedp.Steps(chromedp.EmulateViewport(360, 740), chromedp.Navigate(operator.URL+"/door/"), chromedp.Click("#most-read a")))
	stored := browse(ctx, t, chromedp.Text("#entries"))
	styled := browse(ctx, t, chromedp.Evaluate[bool](`getComputedStyle(document.querySelector("main")).display == "grid"`))
	fits := browse(ctx, t, chromedp.Evaluate[bool](`document.documentElement.scrollWidth <= innerWidth`))
	browse(ctx, t, chromedp.Click("#invalidate [value=purge]"))
	notice := browse(ctx, t, chromedp.Text("[role=status]"))

	if !strings.Contains(stored, "fresh") || !strings.HasPrefix(notice, "Purged") {
		t.Errorf("the page said %q, and after the click %q", stored, notice)
	}
	if !styled || !fits {
		t.Errorf("the style applies: %v; the page fits a phone: %v", styled, fits)
	}
	doortest.Get(t, h, "/products/7").Want(200, doorstep.Miss)
}
