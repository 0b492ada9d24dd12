package tracing_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/tracing"
)

func ExampleHandler() {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		panic(err)
	}
	defer door.Close()
	products := door.Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Minute}).
		Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "tea, coffee") }))

	spans := tracetest.NewSpanRecorder()
	provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))
	// The span starts outside tracing.Handler, and the chains are inside.
	handler := otelhttp.NewHandler(tracing.Handler(products), "shop", otelhttp.WithTracerProvider(provider))

	for range 2 {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/products", nil))
	}
	for _, span := range spans.Ended() {
		for _, attribute := range span.Attributes() {
			if attribute.Key == "doorstep.outcome" {
				fmt.Println(attribute.Value.AsString())
			}
		}
	}
	// Output:
	// miss
	// hit
}
