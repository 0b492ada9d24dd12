package redisstore

import (
	"strconv"
	"strings"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// A member is one element of the fleet's log: a tag in hex, after as many zeros
// as its kind. A node that knows of no kinds reads the same number, and makes a
// hard invalidation of it, which is never too little.
type member struct {
	tag  invalidation.Tag
	kind kind
}

// A kind is an [invalidation.Strength], or standIn.
type kind uint8

// standIn marks the [invalidation.Event.Wider] of the member that it comes with.
// It is for nodes that have no such tag as that one. The others pass over it.
const standIn kind = 3

func appendMembers(members []member, events []invalidation.Event) []member {
	for _, e := range events {
		members = append(members, member{e.Tag, kind(e.Strength)})
	}
	return members
}

func (m member) String() string { return strings.Repeat("0", int(m.kind)) + hex(uint64(m.tag)) }

// parseMember takes text that is no tag for everything, and an unknown kind for a hard invalidation.
func parseMember(text string) member {
	tag, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return member{tag: invalidation.All}
	}
	m := member{tag: invalidation.Tag(tag)}
	if zeros := len(text) - len(hex(tag)); zeros <= int(standIn) {
		m.kind = kind(zeros)
	}
	return m
}

// event reports false for a stand-in.
func (m member) event() (invalidation.Event, bool) {
	return invalidation.Event{Tag: m.tag, Strength: invalidation.Strength(m.kind)}, m.kind != standIn
}

func hex(n uint64) string { return strconv.FormatUint(n, 16) }
