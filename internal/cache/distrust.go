package cache

import (
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// Distrust invalidates a tag on this node alone. The fleet's log does not hear of that,
// so the node also refuses entries from Redis that have the tag and were made before now.
func (m *Memory) Distrust(tag invalidation.Tag, strength invalidation.Strength) {
	m.RefuseOlder(tag)
	m.log.Apply(invalidation.Now(), invalidation.Events(strength, tag))
}

// RefuseOlder keeps out the entries from Redis that have the tag and were made before now.
func (m *Memory) RefuseOlder(tag invalidation.Tag) { m.distrusted.Store(tag, time.Now()) }

// distrusts reports whether a response from Redis predates a call of RefuseOlder for one of its tags.
func (m *Memory) distrusts(res *entry.Response) bool {
	for tag, at := range m.distrusted.Range {
		if res.GeneratedAt.Before(at.(time.Time)) && slices.Contains(res.Tags, tag.(invalidation.Tag)) {
			return true
		}
	}
	return false
}
