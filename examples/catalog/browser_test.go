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
	doortest.Get(t, h, "/products?page=1").Want(200, doorstep.Miss)
	doortest.Get(t, h, "/products?page=1").Want(200, doorstep.Hit)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	browse(ctx, t, chromedp.Steps(chromedp.EmulateViewport(360, 740), chromedp.Navigate(operator.URL+"/door/"), chromedp.Click("#most-read a")))
	says := func(selector, want string) {
		t.Helper()
		if got := browse(ctx, t, chromedp.Text(selector)); !strings.Contains(got, want) {
			t.Errorf("%s says %q, want %q", selector, got, want)
		}
	}
	holds := func(what, script string) {
		t.Helper()
		if !browse(ctx, t, chromedp.Evaluate[bool](script)) {
			t.Errorf("it is not so that %s", what)
		}
	}
	// load does something that must bring a new page, and waits for that.
	load := func(action chromedp.Action[chromedp.Void]) {
		t.Helper()
		holds("the page is marked", `document.body.classList.toggle("old", true)`)
		browse(ctx, t, chromedp.Steps(action, chromedp.WaitVisible("body:not(.old) #most-read")))
	}
	says("#entries", "page=1")
	holds("the style applies", `getComputedStyle(document.querySelector("main")).display == "grid"`)
	holds("the page fits a phone", `document.documentElement.scrollWidth <= 360`)
	const controls = `[...document.querySelectorAll("a, button, select, input:not([type=hidden])")]`
	holds("each control suits a finger", controls+`.every(c => Math.min(c.offsetWidth, c.offsetHeight) >= 44)`)
	holds("each control has its own name", controls+`.map(c => c.ariaLabel || (c.labels?.[0] ?? c).innerText).every((n, i, all) => n && all.indexOf(n) == i)`)

	load(chromedp.SendKeys("#invalidate [name=target]", "\r"))
	says("[role=status]", `Purged "/products" under any query: 1 matched`)
	says("#entries", "invalidated")
	load(chromedp.Click("#look-up button"))
	doortest.Get(t, h, "/products?page=1").Want(200, doorstep.Miss)
	load(chromedp.Click("#look-up button"))
	says("#entries", "fresh")

	load(chromedp.Click("[aria-label='Suspend /products']"))
	says("[role=status]", "Suspended")
	load(chromedp.Click("[aria-label='Resume /products']"))
	holds("the browser goes back", `setTimeout(() => history.back()) > 0`)
	browse(ctx, t, chromedp.WaitVisible("main:not(:has(.notice)) [aria-label='Suspend /products']"))
	load(chromedp.Click("[aria-label='Suspend /products']"))
	load(chromedp.Reload())
	holds("a reload has no notice", `!document.querySelector(".notice")`)
}
