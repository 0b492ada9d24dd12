package metrics_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/metrics"
)

func TestCollector(t *testing.T) {
	door := kit.Door(t, doorstep.Config{})
	chain := kit.Public(door, kit.Minute).Limit(doorstep.Rate{PerSecond: 1e-3, Burst: 2}).Ceiling(7)
	mux := http.NewServeMux()
	mux.Handle("/p/{id}", chain.Handler(kit.Numbered(0)))
	for _, target := range []string{"/p/1", "/p/1", "/p/1"} {
		kit.Get(mux, target)
	}
	kit.Get(mux, "/p/1", "Cookie: a=1")
	kit.Get(mux, "/p/2")

	collector := metrics.NewCollector(door)
	want := `
# HELP doorstep_ceiling_size Handler runs that the ceilings allow.
# TYPE doorstep_ceiling_size gauge
doorstep_ceiling_size 7
# HELP doorstep_load_multiple Requests per handler run since the start.
# TYPE doorstep_load_multiple gauge
doorstep_load_multiple{route="/p/{id}"} 2.5
# HELP doorstep_requests_total Requests, by how they ended.
# TYPE doorstep_requests_total counter
doorstep_requests_total{outcome="bypass",reason="credentials",route="/p/{id}"} 1
doorstep_requests_total{outcome="follower",reason="",route="/p/{id}"} 0
doorstep_requests_total{outcome="hit",reason="memory",route="/p/{id}"} 2
doorstep_requests_total{outcome="hit",reason="redis",route="/p/{id}"} 0
doorstep_requests_total{outcome="miss",reason="cold",route="/p/{id}"} 1
doorstep_requests_total{outcome="refused",reason="bucket",route="/p/{id}"} 1
doorstep_requests_total{outcome="skipped",reason="",route="/p/{id}"} 0
doorstep_requests_total{outcome="stale",reason="",route="/p/{id}"} 0
`
	err := testutil.CollectAndCompare(collector, strings.NewReader(want), "doorstep_ceiling_size", "doorstep_load_multiple", "doorstep_requests_total")
	if err != nil {
		t.Error(err)
	}

	kit.Get(chain.DryRun(true).Handler(kit.Numbered(0)), "/")
	if n := testutil.CollectAndCount(collector, "doorstep_dry_run_requests_total", "doorstep_dry_run_mismatches_total"); n != 5 {
		t.Errorf("a dry run has %d series, want 5", n)
	}
	if problems, err := testutil.CollectAndLint(collector); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, error %v", problems, err)
	}
}
