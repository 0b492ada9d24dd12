package fingerprint_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"testing"

	"github.com/doorstep/doorstep/internal/fingerprint"
)

func canonical(tb testing.TB, body string, fields ...string) (form string, certain bool) {
	tb.Helper()
	doc, err := fingerprint.Parse([]byte(body))
	if err != nil {
		tb.Fatal(err)
	}
	var paths []fingerprint.Path
	for _, field := range fields {
		path, err := fingerprint.ParsePath(field)
		if err != nil {
			tb.Fatal(err)
		}
		paths = append(paths, path)
	}
	out, _, certain := doc.Append(nil, paths)
	return string(out), certain
}

// Bodies within a group mean the same, and those of different groups do not.
func TestOnlyMeaningCounts(t *testing.T) {
	groups := [][]string{
		{`{}`, `{"other":1}`, `{"list":{},"pair":[0]}`}, {`5`}, {`{"list":5}`}, {`{"list":90}`}, {`{"list":null}`},
		{`{"a":null}`}, {`{"a":""}`}, {`{"a":"null"}`}, {`{"a":false}`}, {`{"a":[]}`}, {`{"a":{}}`}, {`{"b":""}`},
		{`{"a":"ab","b":"c"}`, " {\r\n\t\"b\" : \"c\" , \"\\u0061\":\"a\\u0062\" } \n"},
		{`{"a":"a","b":"bc"}`},
		{`{"a":1}`, `{"a":1.0}`, `{"a":10e-1}`, `{"a":0.01E+2}`},
		{`{"a":"1"}`}, {`{"a":-1}`}, {`{"a":10}`, `{"a":1e1}`}, {`{"a":0.1}`},
		{`{"a":0}`, `{"a":-0.0e5}`},
		{`{"a":9007199254740992}`}, {`{"a":9007199254740993}`, `{"a":9007199254740993.000}`},
		{`{"a":1e99999999999}`}, {`{"a":1e99999999998}`},
		{`{"a":"é/😀"}`, `{"a":"\u00e9\/\ud83d\ude00"}`},
		{`{"a":"\ud800"}`}, {`{"a":"\ud801"}`},
		{`{"a":[1,2]}`}, {`{"a":[2,1]}`}, {`{"a":[[1],2]}`}, {`{"a":[[1,2]]}`},
		{`{"a":{"x":1,"y":"}\"]"}}`, `{"a":{"y":"}\"]","x":1}}`},
		{`{"list":[{"v":1,"at":1},{"v":2}]}`, `{"list":[{"v":1,"at":2},{"v":2}]}`},
		{`{"list":[{"v":1},{"v":3}]}`},
		{`{"pair":[0,1]}`, `{"pair":[9,1,9]}`}, {`{"pair":[0,2]}`},
	}
	seen := map[string]int{}
	for i, group := range groups {
		for j, body := range group {
			form, certain := canonical(t, body, "a", "b", "list.v", "pair.1")
			if other, known := seen[form]; !certain || known != (j > 0) || known && other != i {
				t.Errorf("%s: certain %v, the same as %q: %v", body, certain, groups[other][0], known)
			}
			seen[form] = i
		}
	}
}

func TestAmbiguity(t *testing.T) {
	for _, body := range []string{
		`{"state":1,"state":1}`, `{"state":1,"State":2}`, `{"STATE":1}`, `{"ſtate":1}`, `{"state":1,"st\u0061te":2}`,
		`{"state":[{"x":1,"X":2}]}`, `{"at":1,"at":2}`, `{"battery.level":5}`,
		strings.Repeat("[", 5000) + strings.Repeat("]", 5000),
	} {
		if _, certain := canonical(t, body, "state", "battery.level"); certain {
			t.Errorf("%.40s counts as certain", body)
		}
	}
}

func TestKey(t *testing.T) {
	for body, want := range map[string]string{
		`{"d":{"id":"\u0078"}}`:           "x",
		`{"D":{"ID":4.20e2}}`:             "420",
		`{"d":{"id":"x"},"d":{"id":"x"}}`: "x",
		`{"d":{"id":"x","Id":"y"}}`:       `"d.id" has more than one value`,
		`{"d":{"id":null}}`:               `"d.id" must be a string or a number`,
		`{"d":{"id":""}}`:                 `"d.id" is empty`,
		`{"d":[{"id":"x"}]}`:              `"d.id" is missing`,
		"\ufeff{}":                        "it begins with a byte order mark, which JSON forbids",
		`{"d":1}{}`:                       "it is not JSON: invalid character '{' after top-level value",
	} {
		var got string
		doc, err := fingerprint.Parse([]byte(body))
		if err == nil {
			got, err = doc.Key(fingerprint.Path{"d", "id"})
		}
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestOtherPathSyntaxesAreRejected(t *testing.T) {
	for _, text := range []string{"", "$.a", "a[0]", "a.*.b", "/a/b", "a..b", "a,b", " a", "a.-1"} {
		if _, err := fingerprint.ParsePath(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

// The oracle is encoding/json: the form must survive its rewriting, and equal
// forms must decode alike.
func FuzzAgainstEncodingJSON(f *testing.F) {
	f.Add(`{"b":[1.0,"\"",{"c":null}], "a" : true}`, `{"a":true,"b":[1,"\u0022",{"c":null}]}`)
	f.Add(`"\ud800"`, `1e400`)
	f.Fuzz(func(t *testing.T, x, y string) {
		if !json.Valid([]byte(x)) || !json.Valid([]byte(y)) || len(x)+len(y) > 5000 {
			t.Skip()
		}
		form := func(v string) (string, bool) { return canonical(t, `{"v":`+v+`}`, "v", "v.a.0") }
		formX, certainX := form(x)
		formY, certainY := form(y)
		var indented bytes.Buffer
		_ = json.Indent(&indented, []byte(x), "\r", "\t")
		if again, _ := form(indented.String()); again != formX {
			t.Errorf("white space changed the form of %s", x)
		}
		var decodedX, decodedY any
		if json.Unmarshal([]byte(x), &decodedX) == nil && json.Unmarshal([]byte(y), &decodedY) == nil &&
			certainX && certainY && formX == formY && !reflect.DeepEqual(decodedX, decodedY) {
			t.Errorf("%s and %s have one form", x, y)
		}
	})
}

func FuzzNumbers(f *testing.F) {
	f.Add("100", "1.00e2")
	f.Add("0.010", "1e-3")
	f.Fuzz(func(t *testing.T, x, y string) {
		exact := func(text string) *big.Rat {
			_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
			if len(exponent) > 4 || !json.Valid([]byte(text)) {
				t.Skip()
			}
			r, ok := new(big.Rat).SetString(text)
			if !ok {
				t.Skip()
			}
			return r
		}
		equal := exact(x).Cmp(exact(y)) == 0
		formX, _ := canonical(t, "["+x+"]", "0")
		if formY, _ := canonical(t, "["+y+"]", "0"); (formX == formY) != equal {
			t.Errorf("%s and %s: equal is %v", x, y, equal)
		}
	})
}

func TestWhatAMissingPathMayHaveMeant(t *testing.T) {
	const body = `{"at":1,"date":2,"state":3,"fw_version":4,"battery":{"level":5},"readings":[{"temperature":6}],"lon":7,"ok":8}`
	for paths, want := range map[string]string{
		"ok stat": "38", "ok staet": "38", "ok states": "38", "ok data.state": "38", "ok fwVersion": "48", "ok level": "58",
		"ok batery.level": "58", "ok battery.levl": "58", "ok readings.0.tempratur": "68", "status": "12345678",
		"ok lat": "8", "ok error": "8", "ok 0": "8", "readings.temperature error": "6",
	} {
		var suspects []string
		texts := strings.Fields(paths)
		fields, _ := fingerprint.ParseFields(texts, func(path string) { suspects = append(suspects, path) })
		form := func(body string) string {
			doc, _ := fingerprint.Parse([]byte(body))
			out, _ := fields.Append(nil, doc, nil)
			return string(out)
		}
		var noticed string
		for _, digit := range "12345678" {
			if form(strings.Replace(body, string(digit), "9", 1)) != form(body) {
				noticed += string(digit)
			}
		}
		if noticed != want || (len(suspects) > 0) != (len(want) > 1) {
			t.Errorf("%s: noticed changes to %s, want %s; suspected %q", paths, noticed, want, suspects)
		}
		for range 200 {
			form(body)
		}
		if !reflect.DeepEqual(suspects, texts[len(texts)-1:]) {
			t.Errorf("%s: in the end, suspected %q", paths, suspects)
		}
	}
}

// The time for a byte should depend on neither the depth nor the size.
func BenchmarkNesting(b *testing.B) {
	for _, size := range []int{100 << 10, 1 << 20} {
		for _, depth := range []int{1, fingerprint.MaxDepth - 2} {
			for name, part := range map[string]string{"numbers": `1,`, "objects": `{"a":1},`} {
				body := `{"v":` + strings.Repeat("[", depth) + strings.Repeat(part, size/len(part)) + "0" + strings.Repeat("]", depth) + "}"
				b.Run(fmt.Sprintf("%s/size=%d/depth=%d", name, size, depth), func(b *testing.B) {
					b.SetBytes(int64(len(body)))
					for b.Loop() {
						canonical(b, body, "v")
					}
				})
			}
		}
	}
}
