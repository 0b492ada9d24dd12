package redisstore

import (
	"strconv"
	"testing"

	"github.com/doorstep/doorstep/internal/invalidation"
)

func FuzzMember(f *testing.F) {
	for _, text := range []string{"0", "00", "000", "0000", "00000", "ab", "0ab", "000ab", "floor", "", "-1", "1ffffffffffffffff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := parseMember(text)
		if m.kind > standIn || parseMember(m.String()) != m {
			t.Fatalf("%q is read as %#v, which does not survive being written", text, m)
		}
		for m.kind = range standIn + 1 {
			if tag, err := strconv.ParseUint(m.String(), 16, 64); err != nil || invalidation.Tag(tag) != m.tag || parseMember(m.String()) != m {
				t.Fatalf("%#v is written as %s, which is not its tag in hex", m, m)
			}
		}
	})
}
