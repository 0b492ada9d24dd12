// Package source is the contract between a node and a source of data that reports its
// own changes, such as package pgwatch. The source tags the runs that read from it,
// and invalidates those tags.
package source

import (
	"context"
	"log/slog"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// A Node is what a source needs of a node.
type Node struct {
	Logger *slog.Logger
	// MaxTags is how many named tags a response may have and still be shared.
	MaxTags int
	// Invalidate outdates the tags on this node at once, and on the others soon. It does not wait for Redis.
	Invalidate func(tags []invalidation.Tag)
	// Distrust outdates, on this node alone, the responses with the tag that exist now, those in
	// Redis included. It is for a source that may have missed a change. The node keeps each tag for good.
	Distrust func(tag invalidation.Tag, strength invalidation.Strength)
}

// An Observer is called before the handler of each shared run, with the run's context.
// The function that it returns is called after the handler, and may still tag the run.
type Observer func(ctx context.Context) (done func())
