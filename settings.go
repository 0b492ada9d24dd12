package doorstep

import (
	"context"
	"net/http"

	"github.com/doorstep/doorstep/middleware"
)

// These aliases spare a program the import of our package middleware, whose name chi's has too.

// Config holds a door's settings. The zero value serves from 64 MiB of memory.
//
//   - Shared joins a fleet, in which nodes with one Version share entries.
//   - Logger and Refuse replace the defaults, and Route names routes under other routers.
//   - Languages, CredentialHeaders, CredentialParameters, SessionCookies, IgnoreHeaders
//     and HarmlessContext say what tells requests apart.
//   - SettleTime and OutageTTL bound how late a response can be, and Check is the
//     share of hits that are compared with the handler's answer.
//   - The Max fields set limits.
//
// See [middleware.Config].
type Config = middleware.Config

// A Policy says how long a route's responses are kept (TTL, StaleWhileRevalidate,
// StaleIfError, NotFoundTTL) and what tells them apart (Version, KeyHeaders,
// IgnoreHeaders, IgnoreQuery, IgnoreCookies). Compress keeps them as gzip, and
// CacheControl lets browsers keep them. See [middleware.Policy].
type Policy = middleware.Policy

// Flight bounds how requests wait for a shared handler run: Stall, MaxWait and
// MaxFollowers. The zero value suits most routes. See [middleware.Flight].
type Flight = middleware.Flight

// A Rate describes a route's token bucket: PerSecond, which is required, and
// Burst. Tenant gives each tenant its own, and Fleet shares it between nodes.
// See [middleware.Rate].
type Rate = middleware.Rate

// Adaptive holds the optional settings of [Chain.Adapt]: the bounds Min and Max,
// MaxWait, and Tenant. The zero value suits most origins. See [middleware.Adaptive].
type Adaptive = middleware.Adaptive

// A Priority says whose requests [Chain.Adapt] refuses last.
type Priority = middleware.Priority

// The priorities. A chain is Normal unless [Chain.Priority] says otherwise.
const (
	Low    = middleware.Low
	Normal = middleware.Normal
	High   = middleware.High
)

// CeilingStats is the part of [Stats] that gives the ceilings' limit, use and waits.
// See [middleware.CeilingStats].
type CeilingStats = middleware.CeilingStats

// A CeilingState is one ceiling's part of [Stats]: its Limit, its Used slots, the requests
// Waiting, and its Refusals by route. See [middleware.CeilingState].
type CeilingState = middleware.CeilingState

// A Refusal is what Config.Refuse is told of a request that was turned away: its
// Status, Layer, Detail and RetryAfter. See [middleware.Refusal].
type Refusal = middleware.Refusal

// An Audience says who may be given the same response: [Public], [Everyone] or [PerUser].
type Audience = middleware.Audience

// Off switches off a default, in the settings whose comments allow it.
const Off = middleware.Off

// Public shares a response among anonymous requests. One that carries Authorization,
// an API key in a header or in its query, or a cookie that is not ignored is neither cached
// nor coalesced, but still meets the bucket and the ceiling. A client certificate is part of the key.
var Public = middleware.Public

// Everyone shares a response among all requests that reach the chain, so authentication
// must be outside it. Credentials are hidden from the handler, and the response leaves as private.
// A response whose handler reads a user from the context is not given to other users.
var Everyone = middleware.Everyone

// TrackingParameters returns the query parameters that advertising and mail tools
// add to links, for a Policy's IgnoreQuery.
func TrackingParameters() []string { return middleware.TrackingParameters() }

// PerUser shares a response only among requests for which user returns the same
// value. It must return an identity that was verified further out, and "" for a
// request that has none, which is then neither cached nor coalesced. With
// PerUser(user).OrPublic(), such a request is treated as under [Public].
func PerUser(user func(*http.Request) string) Audience { return middleware.PerUser(user) }

// Tag labels the response that a handler is making, so that [Door.Invalidate] can
// outdate it. ctx must be the request's, inside the chain. Tag may be called at any time before
// the handler returns, and does nothing for a response that is not shared.
func Tag(ctx context.Context, tags ...string) { middleware.Tag(ctx, tags...) }

// ETag is middleware for routes that are not cached. It gives a GET's 200 an
// ETag, and answers 304 to a client that has it. The handler always runs.
func ETag(next http.Handler) http.Handler { return middleware.ETag(next) }
