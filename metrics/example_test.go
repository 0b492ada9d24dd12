package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/metrics"
)

func ExampleNewCollector() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		panic(err)
	}
	defer door.Close()
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(door))

	cached := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute})
	mux := http.NewServeMux()
	mux.Handle("/products", cached.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "tea, coffee") })))
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	for range 3 {
		mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/products", nil))
	}
	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "doorstep_load_multiple") {
			fmt.Print(line)
		}
	}
	// Output: doorstep_load_multiple{route="/products"} 3
}
