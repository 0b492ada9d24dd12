package bench_test

import (
	"net/http"
	"testing"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// BenchmarkAdmission compares the two ceilings, with slots to spare and a handler that does nothing.
func BenchmarkAdmission(b *testing.B) {
	nothing := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	chain := kit.Door(b, doorstep.Config{}).Chain()
	fixed := chain.Ceiling(1000).Handler(nothing)
	for _, c := range []struct {
		name   string
		tenant func(*http.Request) string
	}{{"plain", nil}, {"tenants", doorstep.ByHeader("X-Tenant")}} {
		b.Run(c.name, func(b *testing.B) {
			adaptive := chain.Adapt(doorstep.Adaptive{Min: 1000, Tenant: c.tenant}).Handler(nothing)
			serialAndParallel(b, func(b *testing.B, goroutines int) {
				compare(b, goroutines, requests(adaptive, among(1), "X-Tenant: a"), "Ceiling", requests(fixed, among(1), "X-Tenant: a"))
			})
		})
	}
}
