package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"github.com/99designs/gqlgen/graphql/handler/extension"
	"github.com/99designs/gqlgen/graphql/handler/lru"
	"github.com/99designs/gqlgen/graphql/handler/testserver"
	"github.com/99designs/gqlgen/graphql/handler/transport"
	"github.com/go-chi/jwtauth/v5"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

var (
	minute      = doorstep.Policy{TTL: time.Minute}
	missThenHit = []doorstep.Outcome{doorstep.Miss, doorstep.Hit}
)

// quietDoor returns a door that keeps its advice to itself.
func quietDoor(t *testing.T) *doorstep.Door {
	return doortest.NewDoor(t, doorstep.Config{Logger: slog.New(slog.DiscardHandler)})
}

func TestTracingCostsNoHit(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "stock") }))
	defer upstream.Close()
	provider := sdktrace.NewTracerProvider()
	options := []otelhttp.Option{
		otelhttp.WithTracerProvider(provider),
		otelhttp.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})),
	}
	client := http.Client{Transport: otelhttp.NewTransport(upstream.Client().Transport, options...), Timeout: time.Minute}
	h := otelhttp.NewHandler(cached(quietDoor(t))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, span := provider.Tracer("shop").Start(r.Context(), "load")
		defer span.End()
		labeler, _ := otelhttp.LabelerFromContext(ctx)
		labeler.Add(attribute.String("page", "stock"))
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, upstream.URL, nil)
		if res, err := client.Do(req); err == nil {
			defer res.Body.Close()
			_, _ = io.Copy(w, res.Body)
		}
	})), "shop", options...)
	for i, outcome := range missThenHit {
		doortest.Get(t, h, "/", fmt.Sprintf("Traceparent: 00-%032x-%016[1]x-01", i+1)).Want(200, outcome).WantBody("stock")
	}
	doortest.Get(t, h, "/").Want(200, doorstep.Hit)
}

func TestUnderJWTMiddlewareEachUserGetsTheirOwn(t *testing.T) {
	auth := jwtauth.New("HS256", csrfKey, nil)
	subject := func(r *http.Request) string {
		_, claims, _ := jwtauth.FromContext(r.Context())
		return fmt.Sprint(claims["sub"])
	}
	for name, c := range map[string]struct {
		audience doorstep.Audience
		page     func(*http.Request) string
		outcomes [4]doorstep.Outcome
	}{
		"PerUser":                {doorstep.PerUser(subject), subject, [...]doorstep.Outcome{doorstep.Miss, doorstep.Miss, doorstep.Hit, doorstep.Hit}},
		"Everyone, by mistake":   {doorstep.Everyone, subject, [...]doorstep.Outcome{doorstep.Miss, doorstep.Miss, doorstep.Miss, doorstep.Miss}},
		"Everyone, for one page": {doorstep.Everyone, func(*http.Request) string { return "for members" }, [...]doorstep.Outcome{doorstep.Miss, doorstep.Hit, doorstep.Hit, doorstep.Hit}},
	} {
		inBubble(t, name, func(t *testing.T) {
			chain := quietDoor(t).Chain().For(c.audience).Cache(minute)
			h := jwtauth.Verifier(auth)(jwtauth.Authenticator(auth)(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, c.page(r))
			}))))
			for i, user := range []string{"alice", "bob", "alice", "bob"} {
				_, token, _ := auth.Encode(map[string]any{"sub": user, "jti": fmt.Sprint(i)})
				res := doortest.Get(t, h, "/", "Authorization: Bearer "+token).Want(200, c.outcomes[i])
				if body := res.Body.String(); body != user && body != "for members" {
					t.Errorf("%s got %q", user, body)
				}
			}
			if res := doortest.Get(t, h, "/"); res.Code != 401 {
				t.Errorf("a stranger got %d", res.Code)
			}
		})
	}
}

type text = wrapperspb.StringValue

// overHTTP2 serves h behind a chain for which POST is a read.
func overHTTP2(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(quietDoor(t).Chain().For(doorstep.Public).Cache(minute).ReadOnly().Handler(h))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func TestConnectsCallsHitAndItsErrorsDoNot(t *testing.T) {
	read := connect.WithIdempotency(connect.IdempotencyNoSideEffects)
	for name, c := range map[string]struct {
		option connect.ClientOption
		runs   int64
	}{
		"POST": {connect.WithProtoJSON(), 3}, "GET": {connect.WithHTTPGet(), 3}, "gRPC-Web": {connect.WithGRPCWeb(), 3},
		"gRPC, whose trailers are not stored": {connect.WithGRPC(), 6},
	} {
		t.Run(name, func(t *testing.T) {
			var runs atomic.Int64
			server := overHTTP2(t, connect.NewUnaryHandler("/shop.Shop/Find", func(_ context.Context, r *connect.Request[text]) (*connect.Response[text], error) {
				if runs.Add(1) == 1 {
					return nil, connect.NewError(connect.CodeUnavailable, errDown)
				}
				return connect.NewResponse(r.Msg), nil
			}, read))
			client := connect.NewClient[text, text](server.Client(), server.URL+"/shop.Shop/Find", read, c.option)
			for i, word := range []string{"cup", "cup", "pot", "cup", "pot", "cup"} {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i+1)*time.Minute) // which goes into a header
				res, err := client.CallUnary(ctx, connect.NewRequest(wrapperspb.String(word)))
				cancel()
				if i == 0 && connect.CodeOf(err) != connect.CodeUnavailable || i > 0 && (err != nil || res.Msg.GetValue() != word) {
					t.Errorf("call %d got %v, %v", i, res, err)
				}
			}
			if runs.Load() != c.runs {
				t.Errorf("the handler ran %d times, want %d", runs.Load(), c.runs)
			}
		})
	}
}

func TestABidirectionalStreamPassesThrough(t *testing.T) {
	server := overHTTP2(t, connect.NewBidiStreamHandler("/shop.Shop/Chat", func(_ context.Context, stream *connect.BidiStream[text, text]) error {
		for {
			message, err := stream.Receive()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err = errors.Join(err, stream.Send(message)); err != nil {
				return err
			}
		}
	}))
	for _, protocol := range []connect.ClientOption{connect.WithProtoJSON(), connect.WithGRPC()} {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		stream := connect.NewClient[text, text](server.Client(), server.URL+"/shop.Shop/Chat", protocol).CallBidiStream(ctx)
		for _, word := range []string{"one", "two"} {
			_ = stream.Send(wrapperspb.String(word)) // Receive reports its error
			if got, err := stream.Receive(); got.GetValue() != word {
				t.Errorf("got %v, %v for %s", got, err, word)
			}
		}
		_ = stream.CloseRequest()
		cancel()
	}
}

func TestAPersistedQueryHitsOnceItIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := testserver.New()
		server.AddTransport(transport.POST{})
		server.Use(extension.AutomaticPersistedQuery{Cache: lru.New[string](10)})
		h := quietDoor(t).Chain().For(doorstep.Public).Cache(minute).ReadOnly().Handler(server)
		persisted := fmt.Sprintf(`"extensions":{"persistedQuery":{"version":1,"sha256Hash":"%x"}}`, sha256.Sum256([]byte("{ name }")))
		ask := func(members string) *doortest.Response {
			return doortest.Do(t, h, doortest.Request("POST /query", "{"+members+"}", "Content-Type: application/json"))
		}
		ask(persisted).Want(200, doorstep.Miss).WantBody("PersistedQueryNotFound")
		ask(`"query":"{ name }",`+persisted).Want(200, doorstep.Miss)
		for _, outcome := range missThenHit {
			want(t, ask(persisted).Want(200, outcome), 200, `{"data":{"name":"test"}}`)
		}
	})
}
