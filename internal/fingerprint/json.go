package fingerprint

import (
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A value is the text of one valid JSON value, with no white space around it.
// The empty value stands for a missing one. Working on the text keeps every
// digit and every duplicate name, which decoding would lose, and builds no tree.
type value string

const space = " \t\r\n"

// cutValue splits off the value that s begins with.
func cutValue(s string) (v value, rest string) {
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			for i++; s[i] != '"'; i++ {
				if s[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return value(s[:i]), s[i:]
			}
		case ',', ':', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return value(s[:i]), s[i:]
			}
		}
	}
	return value(s), ""
}

func (v value) is(opening byte) bool { return v != "" && v[0] == opening }

func (v value) isNumber() bool { return v != "" && (v[0] == '-' || '0' <= v[0] && v[0] <= '9') }

// parts yields an array's elements, or an object's names and values in turn.
func (v value) parts() iter.Seq[value] {
	return func(yield func(value) bool) {
		for rest := string(v[1 : len(v)-1]); ; {
			if rest = strings.TrimLeft(rest, space+",:"); rest == "" {
				return
			}
			var part value
			if part, rest = cutValue(rest); !yield(part) {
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
			if name == "" {
				name = part
				continue
			}
			if !yield(name, part) {
				return
			}
			name = ""
		}
	}
}

// text returns a string's content, as encoding/json gives it to a handler.
func (v value) text() string {
	if inside := string(v[1 : len(v)-1]); !strings.Contains(inside, `\`) && utf8.ValidString(inside) {
		return inside
	}
	var s string
	_ = json.Unmarshal([]byte(v), &s) // it is a valid string
	return s
}

// number returns the same text for numbers that are equal, and only for those.
func (v value) number() string {
	digits, negative := strings.CutPrefix(string(v), "-")
	exponent := 0
	if i := strings.IndexAny(digits, "eE"); i >= 0 {
		e, err := strconv.ParseInt(digits[i+1:], 10, 30)
		if err != nil {
			return "~" + string(v) // too large to reckon with, so equal only to itself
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
	if 0 <= exponent && exponent <= 40 { // an integer reads as people write it, since it may be a key
		return significant + strings.Repeat("0", exponent)
	}
	return significant + "e" + strconv.Itoa(exponent)
}

// fold makes names equal that encoding/json takes for the same field.
func fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }
