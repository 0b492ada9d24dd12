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
		e, _ := parseMember(text)
		if e.Strength >= invalidation.Strengths {
			t.Fatalf("%q is read as %#v", text, e)
		}
		for e.Strength = range invalidation.Strengths {
			written := formatMember(e)
			tag, err := strconv.ParseUint(written, 16, 64)
			if again, ok := parseMember(written); err != nil || invalidation.Tag(tag) != e.Tag || again != e || !ok {
				t.Fatalf("%#v is written as %s, which is not its tag in hex", e, written)
			}
		}
		if _, ok := parseMember(marker(e.Tag)); ok {
			t.Fatalf("%s is read as an invalidation", marker(e.Tag))
		}
	})
}

func FuzzMessage(f *testing.F) {
	for _, text := range []string{"", "1 ab 7 000cd ef", "2 ab 7 ef", "1 ab 18446744073709551615 ef", "1 x y z"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, ok := parseMessage(text)
		if ok && (len(n.numbers) != len(n.members) || n.numbers[0] != n.after+1 || n.numbers[len(n.numbers)-1] <= n.after) {
			t.Fatalf("%q is read as %+v", text, n)
		}
	})
}
