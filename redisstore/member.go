package redisstore

import (
	"strconv"
	"strings"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// A member of the fleet's log is a tag in hex, after as many zeros as its strength.
// One with markerZeros is a marker, which takes a number and invalidates nothing.
const markerZeros = 3

func formatMember(e invalidation.Event) string {
	return strings.Repeat("0", int(e.Strength)) + hex(uint64(e.Tag))
}

func marker(id invalidation.Tag) string { return strings.Repeat("0", markerZeros) + hex(uint64(id)) }

// parseMember reports false for a marker. It takes text that is no tag for
// everything, and an unknown strength for a hard invalidation.
func parseMember(text string) (_ invalidation.Event, ok bool) {
	tag, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return invalidation.Event{Tag: invalidation.All}, true
	}
	e, zeros := invalidation.Event{Tag: invalidation.Tag(tag)}, len(text)-len(hex(tag))
	if zeros < int(invalidation.Strengths) {
		e.Strength = invalidation.Strength(zeros)
	}
	return e, zeros != markerZeros
}

func hex(n uint64) string { return strconv.FormatUint(n, 16) }
