// Package doorstep is net/http middleware that keeps a service and its database
// standing when traffic jumps or the cache fails.
//
// A [Door] owns the shared state, and a [Chain] puts its layers in front of a
// handler, always in this order:
//
//	cache → single-flight → token bucket → ceiling → handler
//
// Hot reads are answered from memory, with ETags and 304s. Duplicate misses
// share one handler run. What remains spends a token, and runs only while there
// is room under the ceiling.
//
//	door, err := doorstep.New(doorstep.Config{})
//	if err != nil {
//		return err
//	}
//	defer door.Close()
//
//	origin := door.Chain().Adapt(doorstep.Adaptive{})
//	catalog := origin.For(doorstep.Public).Cache(doorstep.Policy{TTL: 45 * time.Second, Compress: true})
//	mux.Handle("GET /products/{id}", catalog.Handler(getProduct))
//	mux.Handle("PUT /products/{id}", origin.Handler(saveProduct)) // invalidates it, and /products
//
// # Who gets a response
//
// A hit skips all that is inside the chain, so authentication goes outside, and
// [Chain.For] says who may share. A response also varies by each plain value, such as a
// string, that its handler reads from the context. Reading any other, such as a *User,
// stops sharing, except under [PerUser] or if Config.HarmlessContext names its type.
//
// [Chain.DryRun] tries a chain without risk, and [Door.Advice] says what costs it hits.
// In a live chain, one hit in a thousand runs the handler, to look for a [Mismatch].
//
// # When it changes
//
// A write through any chain invalidates its own path, the untagged pages above that,
// and the untagged pages of its caller. To be precise, use [Tag] and [Door.Invalidate],
// or let package pgwatch follow PostgreSQL.
//
// # More
//
// [Door.SkipUnchanged], [Door.Lock] and [Door.Quota] guard writes. Package redisstore
// joins nodes into a fleet, metrics exports [Door.Stats] to Prometheus, tracing adds to
// OpenTelemetry's spans, admin is a page for operators, and doortest tests handlers
// behind their chain.
//
// The settings are aliases of types in package [middleware], where each field is
// documented: go doc github.com/doorstep/doorstep/middleware.Policy.
package doorstep
