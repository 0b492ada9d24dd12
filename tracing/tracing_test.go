package tracing_test

import (
	"net/http"
	"testing"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/tracing"
)

func wantSpan(t *testing.T, span sdk.ReadOnlySpan, name, outcome, reason string, link sdk.ReadOnlySpan) {
	t.Helper()
	attributes := attribute.NewSet(span.Attributes()...)
	gotOutcome, _ := attributes.Value("doorstep.outcome")
	gotReason, _ := attributes.Value("doorstep.reason")
	if span.Name() != name || gotOutcome.AsString() != outcome || gotReason.AsString() != reason {
		t.Errorf("got the span %q, %s, %s; want %q, %s, %s", span.Name(), gotOutcome.AsString(), gotReason.AsString(), name, outcome, reason)
	}
	links := span.Links()
	if link == nil && len(links) > 0 || link != nil && (len(links) != 1 || links[0].SpanContext.SpanID() != link.SpanContext().SpanID()) {
		t.Errorf("the span %q, %s has the links %v", name, outcome, links)
	}
}

func TestSpans(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		spans := tracetest.NewSpanRecorder()
		provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			_, query := provider.Tracer("db").Start(r.Context(), "query")
			defer query.End()
			time.Sleep(time.Second)
			if run == 2 {
				w.WriteHeader(http.StatusBadGateway)
			}
			kit.Say(w, "v", run)
		})
		mux := http.NewServeMux()
		mux.Handle("GET /a/{id}", kit.Public(door, doorstep.Policy{TTL: time.Minute, StaleWhileRevalidate: time.Hour}).Handler(origin))
		mux.Handle("GET /plain", kit.Numbered(0))
		h := otelhttp.NewHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r, result := doorstep.Observe(r) // as an access log does
			defer result()
			tracing.Handler(mux).ServeHTTP(w, r)
		}), "shop", otelhttp.WithTracerProvider(provider))

		leader, follower := kit.StartGet(h, "/a/1"), kit.StartGet(h, "/a/1")
		leader.Wait()
		follower.Wait()
		kit.Get(h, "/a/1")
		kit.Get(h, "/plain")
		kit.Pass(time.Minute)
		kit.Get(h, "/a/1")
		kit.Pass(time.Minute)

		s := spans.Started()
		if len(s) != 8 || len(spans.Ended()) != 8 {
			t.Fatalf("%d spans began and %d ended, want 8", len(s), len(spans.Ended()))
		}
		wantSpan(t, s[0], "GET /a/{id}", "miss", "cold", nil)
		wantSpan(t, s[2], "GET /a/{id}", "follower", "", s[0])
		wantSpan(t, s[3], "GET /a/{id}", "hit", "memory", nil)
		wantSpan(t, s[4], "GET /plain", "", "", nil)
		wantSpan(t, s[5], "GET /a/{id}", "stale", "stale-while-revalidate", nil)
		refresh, query := s[6], s[7]
		wantSpan(t, refresh, "doorstep refresh GET /a/{id}", "", "", s[5])
		if refresh.Parent().IsValid() || refresh.Status().Code != codes.Error || query.Parent().SpanID() != refresh.SpanContext().SpanID() {
			t.Errorf("want the refresh to be a root span that failed, and the parent of its query")
		}
	})
}
