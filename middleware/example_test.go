package middleware_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/doorstep/doorstep/middleware"
)

// These are the layers of the root package's Chain, composed by hand.
func Example() {
	node, err := middleware.NewNode(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	cache := middleware.Cache(node, middleware.Public, middleware.Policy{TTL: time.Minute})
	coalesce := middleware.Coalesce(node, middleware.Public, middleware.Flight{})
	limit := middleware.Limit(node, middleware.Rate{PerSecond: 100})
	ceiling := middleware.Adapt(node, middleware.Adaptive{})
	h := cache(coalesce(limit(ceiling(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello")
	})))))

	for range 2 {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Header().Get("Cache-Status"))
	}
	// Output:
	// doorstep; fwd=uri-miss; stored; detail=cold
	// doorstep; hit
}

// A layer that needs no memory or fleet works without a Node.
func ExampleLimit() {
	h := middleware.Limit(nil, middleware.Rate{PerSecond: 0.1, Burst: 2})(http.NotFoundHandler())
	for range 3 {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 404
	// 404
	// 429
}
