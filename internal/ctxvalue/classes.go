package ctxvalue

import (
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
)

// A class says what reading a value means for sharing. Values of borrowed and later classes must not be used after their request.
type class uint8

const (
	plain     class = iota // the response varies by its content
	lasting                // harmless, and safe in a background refresh
	requestID              // lasting too, but the response must not repeat it
	borrowed               // harmless
	unknown
	session // unknown, and belongs to one device
)

// knownTypes holds types of keys and of values, as %T prints them.
var knownTypes = map[string]class{}

func init() {
	for class, names := range map[class]string{
		lasting: `
			*context.cancelCtx nettrace.TraceKey httptrace.clientEventContextKey
			pprof.labelContextKey trace.traceContextKey

			mux.contextKey

			trace.traceContextKeyType otelhttp.labelerContextKeyType trace.contextKey opentracing.contextKey
			*tracer.span *tracer.Span *newrelic.Transaction *sentry.Hub *sentry.Span

			*slog.Logger *log.Logger zerolog.ctxKey *zerolog.Logger zerolog.Logger *zap.Logger *zap.SugaredLogger
			*logrus.Logger *logrus.Entry logr.contextKey logr.Logger *hclog.intLogger

			*sql.DB *sqlx.DB *pgxpool.Pool *bun.DB *redis.Client *redis.ClusterClient *mongo.Client *mongo.Database`,
		requestID: `middleware.ctxKeyRequestID hlog.idKey`,
		borrowed: `
			*chi.contextKey *chi.Context httprouter.paramsKey bunrouter.routeCtxKey httptreemux.contextKey
			*gin.Context *adapter.middlewareCtx *echo.context

			*apm.Transaction *apm.Span

			*middleware.defaultLogEntry *httplog.RequestLoggerEntry httplog.ctxKeyLogAttrs *ctxzap.ctxLogger`,
		session: `*scs.sessionData *nosurf.csrfContext *sessions.Registry *sessions.Session`,
	} {
		for name := range strings.FieldsSeq(names) {
			knownTypes[name] = class
		}
	}
}

// ownPackages are doorstep's that keep values in a context.
var ownPackages = func() (paths []string) {
	module := strings.TrimSuffix(reflect.TypeFor[class]().PkgPath(), "internal/ctxvalue")
	for _, name := range []string{"internal/request", "internal/fleet", "internal/admit", "middleware", "pgwatch"} {
		paths = append(paths, module+name)
	}
	return paths
}()

func classify(key, value any, harmless []string) class {
	if key == nil {
		return lasting
	}
	keyType, valueType := typeName(key), typeName(value)
	c := max(knownTypes[keyType], knownTypes[valueType])
	switch {
	case key == any(http.ServerContextKey), key == any(http.LocalAddrContextKey): // many programs have a package http of their own
		return lasting
	case key == any(chi.RouteCtxKey): // a refresh gets a copy, which we can make for this version of chi only
		return lasting
	case c == plain && slices.Contains(ownPackages, reflect.TypeOf(key).PkgPath()):
		return lasting
	case c == borrowed, slices.Contains(harmless, keyType), slices.Contains(harmless, valueType):
		if isPlain(reflect.ValueOf(value)) || c == lasting {
			return lasting
		}
		return borrowed
	case c == plain && !isPlain(reflect.ValueOf(value)):
		return unknown
	}
	return c
}

// mayOutlive reports whether a value may be used after its request has ended.
func mayOutlive(key, value any) bool { return classify(key, value, nil) < borrowed }
