// Package source is the contract between a node and a source of data that reports its
// own changes, such as package pgwatch. The source tags the runs that read from it,
// and invalidates those tags.
package source

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// A Node is what a source needs of a node.
type Node struct {
	Logger *slog.Logger
	// MaxTags is how many named tags a response may have and still be shared.
	MaxTags int
	// Behind counts the sources that know of a change which they have yet to invalidate. Reads then call [Source.CatchUp].
	Behind *atomic.Int32
	// Invalidate outdates the tags on this node at once, and on the others soon. It does not wait for Redis.
	Invalidate func(tags []invalidation.Tag)
	// RefuseOlder keeps this node from taking responses from Redis that have the tag and were made
	// before now. The node keeps each such tag for good.
	RefuseOlder func(tag invalidation.Tag)
	// Distrust is RefuseOlder, and also invalidates the tag on this node alone. It is for a source that may have missed a change.
	Distrust func(tag invalidation.Tag, strength invalidation.Strength)
}

// A Source is what a node needs of a source.
type Source struct {
	// Tag is on every response that has read from it.
	Tag invalidation.Tag
	// Observe is called before the handler of each shared run, with the run's context.
	// The function that it returns is called after the handler, and may still tag the run.
	Observe func(ctx context.Context) (done func())
	// CatchUp returns once the source has invalidated all for which it has raised [Node.Behind].
	CatchUp func()
}
