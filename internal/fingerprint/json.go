package fingerprint

import (
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A value is one JSON value in a document. The zero value stands for a missing
// one. Working on the text keeps every digit and every duplicate name, which
// decoding would lose.
type value struct {
	raw    string // with no white space around it
	start  int    // where raw begins in the document
	nested []span // this array's or object's span, and those of all that open after it
}

// A span says where an array or object ends, so that passing over one does not
// read it again. Otherwise each level of nesting would cost a pass of its own.
type span struct{ end, inside int } // inside is how many others it holds, at any depth

const space = " \t\r\n"

// index returns the value that a valid JSON text is.
func index(text string) value {
	var spans []span
	var open []int
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i += stringLength(text[i:]) - 1
		case '{', '[':
			open, spans = append(open, len(spans)), append(spans, span{})
		case '}', ']':
			last := open[len(open)-1]
			open, spans[last] = open[:len(open)-1], span{i + 1, len(spans) - last - 1}
		}
	}
	return value{raw: text, nested: spans}
}

// stringLength measures the string that s begins with, quotes included.
func stringLength(s string) int {
	i := 1
	for ; s[i] != '"'; i++ {
		if s[i] == '\\' {
			i++
		}
	}
	return i + 1
}

func endsScalar(c byte) bool { return c <= ' ' || c == ',' || c == ':' || c == ']' || c == '}' }

func (v value) missing() bool { return v.raw == "" }

func (v value) is(opening byte) bool { return v.raw != "" && v.raw[0] == opening }

func (v value) isNumber() bool { return v.is('-') || v.raw != "" && '0' <= v.raw[0] && v.raw[0] <= '9' }

// parts yields an array's elements, or an object's names and values in turn.
func (v value) parts() iter.Seq[value] {
	return func(yield func(value) bool) {
		nested := v.nested[1:]
		for i := 1; i < len(v.raw)-1; {
			part, end := value{start: v.start + i}, i+1
			switch c := v.raw[i]; {
			case endsScalar(c):
				i++
				continue
			case c == '"':
				end = i + stringLength(v.raw[i:])
			case c == '{' || c == '[':
				end, part.nested = nested[0].end-v.start, nested
				nested = nested[1+nested[0].inside:]
			default:
				for !endsScalar(v.raw[end]) {
					end++
				}
			}
			part.raw, i = v.raw[i:end], end
			if !yield(part) {
				return
			}
		}
	}
}

// members yields an object's names, still quoted, and their values.
func (v value) members() iter.Seq2[value, value] {
	return func(yield func(name, member value) bool) {
		var name value
		for part := range v.parts() {
			if name.missing() {
				name = part
				continue
			}
			if !yield(name, part) {
				return
			}
			name = value{}
		}
	}
}

// text returns a string's content, as encoding/json gives it to a handler.
func (v value) text() string {
	if inside := v.raw[1 : len(v.raw)-1]; !strings.Contains(inside, `\`) && utf8.ValidString(inside) {
		return inside
	}
	var s string
	_ = json.Unmarshal([]byte(v.raw), &s) // it is a valid string
	return s
}

// number returns the same text for numbers that are equal, and only for those.
func (v value) number() string {
	digits, negative := strings.CutPrefix(v.raw, "-")
	exponent := 0
	if i := strings.IndexAny(digits, "eE"); i >= 0 {
		e, err := strconv.ParseInt(digits[i+1:], 10, 30)
		if err != nil {
			return "~" + v.raw // the exponent is too large to normalise
		}
		digits, exponent = digits[:i], int(e)
	}
	whole, fraction, _ := strings.Cut(digits, ".")
	digits = strings.TrimLeft(whole+fraction, "0")
	significant := strings.TrimRight(digits, "0")
	exponent += len(digits) - len(significant) - len(fraction)
	switch {
	case significant == "":
		return "0"
	case negative:
		significant = "-" + significant
	}
	if 0 <= exponent && exponent <= 40 { // plain digits, so that the key 7 equals "7"
		return significant + strings.Repeat("0", exponent)
	}
	return significant + "e" + strconv.Itoa(exponent)
}

// fold gives one spelling to names that encoding/json takes for the same field.
func fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }
