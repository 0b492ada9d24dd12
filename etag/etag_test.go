package etag_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/doorstep/doorstep/etag"
)

func Example() {
	tag := etag.Make([]byte("abc"))
	fmt.Println(tag, etag.Match([]string{`"old", W/` + tag}, tag))
	// Output: "44bc2cf5ad770999" true
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		line, tag string
		want      bool
	}{
		{`"x"`, `W/"x"`, true},
		{` ,"a",, "x" `, `"x"`, true},
		{`"a,"x"`, `"x"`, false},
		{`"a, x"`, `"a, x"`, true},
		{`"x`, `"x"`, false},
		{`x`, `"x"`, false},
		{`x`, `x`, true},
		{``, ``, false},
		{`""`, ``, false},
		{`*`, ``, true},
		{`"*"`, `"x"`, false},
	} {
		if got := etag.Match([]string{c.line}, c.tag); got != c.want {
			t.Errorf("Match(%s, %s) = %v", c.line, c.tag, got)
		}
	}
}

func FuzzMatch(f *testing.F) {
	f.Add(`W/"a", "b`, []byte("body"))
	f.Fuzz(func(t *testing.T, line string, body []byte) {
		tag := etag.Make(body)
		if etag.Match([]string{line}, tag) && !strings.Contains(line, tag) && !strings.Contains(line, "*") {
			t.Errorf("%q matches %s", line, tag)
		}
		if !etag.Match([]string{line, tag + "," + line}, tag) {
			t.Errorf("%q hides %s", line, tag)
		}
	})
}
