package ctxvalue

import (
	"context"
	"testing"

	"github.com/doorstep/doorstep/internal/ctxvalue/testdata/http"
)

func TestAKeyOfAnotherPackageNamedHTTPIsNotHarmless(t *testing.T) {
	var w Watch
	if w.Note(http.UserKey, new(testing.T)); w.Take().Unknown != "*testing.T" {
		t.Errorf("a pointer under a %T passed for harmless", http.UserKey)
	}
}

func TestAKeyThatCannotBeComparedStopsSharing(t *testing.T) {
	var w Watch
	if w.Note([]string{"key"}, "value"); !w.Take().Untracked {
		t.Error("the read was not noted")
	}
}

func FuzzPlainValues(f *testing.F) {
	type key struct{}
	type value struct {
		texts  [2]string
		number int64
		either any
	}
	f.Add("ab", "c", int64(1), false, "a", "bc", int64(1), false)
	f.Add("", "\x00", int64(0), true, "", "\x00", int64(0), false)
	f.Add("a", "b", int64(-1), true, "a", "b", int64(-1), true)
	f.Fuzz(func(t *testing.T, a1, a2 string, an int64, aText bool, b1, b2 string, bn int64, bText bool) {
		a := value{[2]string{a1, a2}, an, map[bool]any{true: a1, false: an}[aText]}
		b := value{[2]string{b1, b2}, bn, map[bool]any{true: b1, false: bn}[bText]}
		var w Watch
		w.Note(key{}, a)
		reads := w.Take()
		if reads.Unknown != "" || len(reads.Names) != 1 {
			t.Fatalf("%#v was noted as %+v", a, reads)
		}
		variant := func(v value) string {
			return string(AppendValue(context.WithValue(t.Context(), key{}, v), nil, reads.Names[0]))
		}
		if same := variant(a) == variant(b); same != (a == b) {
			t.Errorf("%#v and %#v are one variant: %t", a, b, same)
		}
	})
}
