// Package tracing shows in OpenTelemetry what a door did with each request.
//
//	handler := otelhttp.NewHandler(tracing.Handler(router), "shop")
//
// A request's span gets the attributes doorstep.outcome and doorstep.reason. A follower's
// span gets a link to its leader's, if that ran on the same node. A background refresh gets
// a span in a trace of its own, with a link to the request that caused it.
package tracing

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/doorstep/doorstep"
)

const scope = "github.com/doorstep/doorstep/tracing"

// Handler adds to the span in each request's context. Put it inside the middleware that
// starts that span, and outside every chain. It does nothing if the span is not recorded.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		span := trace.SpanFromContext(r.Context())
		if !span.IsRecording() {
			next.ServeHTTP(w, r)
			return
		}
		observed, result := doorstep.Observe(r.WithContext(doorstep.WithHooks(r.Context(), hooks(span))))
		defer func() {
			describe(span, result())
			// Outer middleware names its span by the one, and the server removes the other's files.
			r.Pattern, r.MultipartForm = observed.Pattern, observed.MultipartForm
		}()
		next.ServeHTTP(w, observed)
	})
}

func describe(span trace.Span, result doorstep.Result) {
	if result.Outcome != "" {
		span.SetAttributes(attribute.String("doorstep.outcome", string(result.Outcome)))
	}
	if result.Reason != "" {
		span.SetAttributes(attribute.String("doorstep.reason", result.Reason))
	}
}

// traceparent is the header in whose format a leader's span is handed to its followers.
const traceparent = "traceparent"

func hooks(span trace.Span) doorstep.Hooks {
	return doorstep.Hooks{
		Lead: func(ctx context.Context) string {
			carrier := propagation.MapCarrier{}
			propagation.TraceContext{}.Inject(ctx, carrier)
			return carrier[traceparent]
		},
		Follow: func(leader string) {
			ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparent: leader})
			span.AddLink(trace.LinkFromContext(ctx, attribute.String("doorstep.link", "leader")))
		},
		Refresh: func(ctx context.Context, route string) (context.Context, func(failed bool)) {
			ctx, refresh := span.TracerProvider().Tracer(scope).Start(ctx, "doorstep refresh "+route, trace.WithNewRoot(),
				trace.WithLinks(trace.LinkFromContext(ctx, attribute.String("doorstep.link", "cause"))))
			return ctx, func(failed bool) {
				if failed {
					refresh.SetStatus(codes.Error, "the refresh failed")
				}
				refresh.End()
			}
		},
	}
}
