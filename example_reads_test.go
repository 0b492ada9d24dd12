package doorstep_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/doorstep/doorstep"
)

// newDoor is for examples. A service must also close its door.
func newDoor(config doorstep.Config) *doorstep.Door {
	door, err := doorstep.New(config)
	if err != nil {
		log.Fatal(err)
	}
	return door
}

// show serves r, and prints the body and what the door did.
func show(h http.Handler, r *http.Request) {
	w := httptest.NewRecorder()
	observed, result := doorstep.Observe(r)
	h.ServeHTTP(w, observed)
	fmt.Printf("%s (%s)\n", w.Body, result().Outcome)
}

func getWith(target, header, value string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set(header, value)
	return r
}

var greeting = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

func ExampleConfig_languages() {
	door := newDoor(doorstep.Config{Languages: []string{"en", "de"}})
	defer door.Close()

	pages := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute})
	h := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "in ", r.Header.Get("Accept-Language"))
	}))
	for _, accepted := range []string{"de-AT,de;q=0.9", "fr,de;q=0.5", "ja"} {
		show(h, getWith("/", "Accept-Language", accepted))
	}
	// Output:
	// in de (miss)
	// in de (hit)
	// in en (miss)
}

func ExampleChain_Cache() {
	door := newDoor(doorstep.Config{})
	defer door.Close()

	members := door.Chain().For(doorstep.Everyone).Cache(doorstep.Policy{
		TTL:          45 * time.Second,
		StaleIfError: 10 * time.Minute,
		IgnoreQuery:  doorstep.TrackingParameters(),
	})
	h := members.Handler(greeting) // authentication goes outside
	show(h, getWith("/news?utm_source=mail", "Authorization", "Bearer a"))
	show(h, getWith("/news", "Authorization", "Bearer b"))
	// Output:
	// hello (miss)
	// hello (hit)
}

func ExampleChain_Except() {
	door := newDoor(doorstep.Config{})
	defer door.Close()

	isAdmin := func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/admin/") }
	site := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).Except(isAdmin).Handler(greeting)
	for _, path := range []string{"/about", "/admin/users"} {
		site.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
	}
	fmt.Println(door.Stats().Requests, "of 2 requests met the chain")
	// Output: 1 of 2 requests met the chain
}

func ExampleChain_ReadOnly() {
	door := newDoor(doorstep.Config{})
	defer door.Close()

	search := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).ReadOnly()
	h := search.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		words, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "all about %s", words)
	}))
	for _, words := range []string{"tea", "coffee", "tea"} {
		show(h, httptest.NewRequest(http.MethodPost, "/search", strings.NewReader(words)))
	}
	// Output:
	// all about tea (miss)
	// all about coffee (miss)
	// all about tea (hit)
}

func ExampleChain_Adapt() {
	door := newDoor(doorstep.Config{})
	defer door.Close()

	// Chains derived from one share its ceiling. In an overload, the reports are refused first.
	origin := door.Chain().Adapt(doorstep.Adaptive{})
	mux := http.NewServeMux()
	mux.Handle("GET /checkout", origin.Priority(doorstep.High).Handler(greeting))
	mux.Handle("GET /reports", origin.Priority(doorstep.Low).Handler(greeting))
	show(mux, httptest.NewRequest(http.MethodGet, "/reports", nil))
	// Output: hello (bypass)
}

func ExampleChain_DryRun() {
	door := newDoor(doorstep.Config{})
	defer door.Close()

	h := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).DryRun(true).Handler(greeting)
	for range 4 {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	stats := door.Stats()
	fmt.Println(stats.HandlerRuns, "runs, of which", stats.DryRun.Hits, "would have been hits")
	// Output: 4 runs, of which 3 would have been hits
}

func ExampleDoor_InvalidatePrefix() {
	door := newDoor(doorstep.Config{})
	defer door.Close()

	h := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).Handler(greeting)
	read := func() {
		show(h, httptest.NewRequest(http.MethodGet, "/products/42?fields=name", nil))
		show(h, httptest.NewRequest(http.MethodGet, "/about", nil))
	}
	read()
	if err := door.InvalidatePrefix(context.Background(), "/products/"); err != nil {
		log.Print(err)
	}
	read()
	// Output:
	// hello (miss)
	// hello (miss)
	// hello (miss)
	// hello (hit)
}

func ExampleETag() {
	h := doorstep.ETag(greeting)
	first, second := httptest.NewRecorder(), httptest.NewRecorder()
	h.ServeHTTP(first, httptest.NewRequest(http.MethodGet, "/", nil))
	h.ServeHTTP(second, getWith("/", "If-None-Match", first.Header().Get("ETag")))
	fmt.Println(first.Code, second.Code)
	// Output: 200 304
}
