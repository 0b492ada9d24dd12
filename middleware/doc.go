// Package middleware holds doorstep's layers, each a plain
// func(http.Handler) http.Handler that works alone.
//
// Most programs need only the root package, whose Chain puts the layers in the
// right order:
//
//	[Cache] or [Coalesce] → [Limit] → [Ceiling] → handler
//
// [Skipper], [Locker] and [Enforce] go outside those.
//
// A layer takes the [Node] that holds what layers share: memory, statistics, the
// logger and the link to a fleet. [Limit], [Ceiling] and [Enforce] also accept nil.
// A bad setting panics in the layer's constructor, and the message names the field.
//
// The package documents every setting, since the root package's are aliases of these.
package middleware
