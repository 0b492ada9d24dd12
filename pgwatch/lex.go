package pgwatch

import (
	"strings"
	"unicode/utf8"
)

type tokenKind uint8

const (
	symbol     tokenKind = iota // an operator or punctuation
	word                        // a keyword or an unquoted name, in lower case
	quotedName                  // without its quotes
	number
	plainString // without its quotes
	otherString // with escapes or dollar quotes, as it was written
	parameter   // its number, without the $
)

// A token is a piece of a statement, of a function's body, or of an expression in a plan.
type token struct {
	kind     tokenKind
	text     string
	from, to int // its place in the source
}

// is reports whether t is one of the given keywords or symbols.
func (t token) is(texts ...string) bool {
	for _, text := range texts {
		if t.text == text {
			return t.kind == word || t.kind == symbol
		}
	}
	return false
}

func (t token) isName() bool { return t.kind == word || t.kind == quotedName }

// endsOperand reports whether t, which follows a value, is no operator on that value.
func (t token) endsOperand() bool { return t.kind == word || t.is("", ")", ",", ";") }

type tokens []token

// at returns the token at i, or the zero token beyond either end.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// split cuts ts at each separator that is outside all brackets.
func (ts tokens) split(separator string) (parts []tokens) {
	depth, from := 0, 0
	for i, t := range ts {
		if depth += t.nesting(); depth == 0 && t.is(separator) {
			parts, from = append(parts, ts[from:i]), i+1
		}
	}
	return append(parts, ts[from:])
}

// unwrap removes the parentheses that enclose all of ts.
func (ts tokens) unwrap() tokens {
	if !ts.at(0).is("(") {
		return ts
	}
	depth := 0
	for _, t := range ts[:len(ts)-1] {
		if depth += t.nesting(); depth == 0 {
			return ts
		}
	}
	if !ts[len(ts)-1].is(")") {
		return ts
	}
	return ts[1 : len(ts)-1].unwrap()
}

func (t token) nesting() int {
	switch {
	case t.is("(", "["):
		return 1
	case t.is(")", "]"):
		return -1
	}
	return 0
}

// lex splits SQL into tokens, and drops its comments. It accepts any text.
func lex(sql string) (ts tokens) {
	for at := 0; at < len(sql); {
		if n := blankLength(sql[at:]); n > 0 {
			at += n
			continue
		}
		kind, text, n := nextToken(sql[at:])
		ts = append(ts, token{kind, text, at, at + n})
		at += n
	}
	return ts
}

// blankLength returns the length of the space or comment with which s begins.
func blankLength(s string) int {
	switch {
	case s[0] <= ' ':
		return 1
	case strings.HasPrefix(s, "--"):
		return span(s, func(c byte) bool { return c != '\n' && c != '\r' })
	case !strings.HasPrefix(s, "/*"):
		return 0
	}
	depth := 0
	for i := 0; i < len(s)-1; i++ {
		switch s[i : i+2] {
		case "/*":
			depth, i = depth+1, i+1
		case "*/":
			if depth, i = depth-1, i+1; depth == 0 {
				return i + 1
			}
		}
	}
	return len(s)
}

const operatorBytes = "+-*/<>=~!@#%^&|`?"

func nextToken(s string) (kind tokenKind, text string, length int) {
	switch c := s[0]; {
	case c == '\'':
		text, n := unquote(s, false)
		return plainString, text, n
	case c == '"':
		text, n := unquote(s, false)
		return quotedName, truncateName(text), n
	case strings.HasPrefix(s, "e'"), strings.HasPrefix(s, "E'"):
		_, n := unquote(s[1:], true)
		return otherString, s[:1+n], 1 + n
	case c == '$':
		return dollarToken(s)
	case isDigit(c):
		n := span(s, func(c byte) bool { return isDigit(c) || isLetter(c) || c == '.' })
		return number, s[:n], n
	case isLetter(c):
		n := span(s, func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' })
		return word, truncateName(strings.Map(lowerASCII, s[:n])), n
	case strings.HasPrefix(s, "::"):
		return symbol, "::", 2
	case strings.IndexByte(operatorBytes, c) < 0:
		return symbol, s[:1], 1
	}
	n := 1
	for n < min(len(s), maxName) && strings.IndexByte(operatorBytes, s[n]) >= 0 && blankLength(s[n:]) == 0 {
		n++
	}
	if !strings.ContainsAny(s[:n], "~!@#%^&|`?") { // so that a=-1 is a = -1
		n = max(len(strings.TrimRight(s[:n], "+-")), 1)
	}
	return symbol, s[:n], n
}

// dollarToken reads a parameter, or a string in dollar quotes.
func dollarToken(s string) (kind tokenKind, text string, length int) {
	if n := 1 + span(s[1:], isDigit); n > 1 {
		return parameter, s[1:n], n
	}
	n := 1 + span(s[1:], func(c byte) bool { return isLetter(c) || isDigit(c) })
	if n == len(s) || s[n] != '$' {
		return symbol, "$", 1
	}
	_, rest, _ := strings.Cut(s[n+1:], s[:n+1])
	return otherString, s[:len(s)-len(rest)], len(s) - len(rest)
}

// unquote reads up to the quote that closes the one with which s begins.
func unquote(s string, backslashes bool) (text string, length int) {
	quote := s[:1]
	for i := 1; i < len(s); i++ {
		switch {
		case backslashes && s[i] == '\\', s[i] == s[0] && strings.HasPrefix(s[i+1:], quote):
			i++
		case s[i] == s[0]:
			return strings.ReplaceAll(s[1:i], quote+quote, quote), i + 1
		}
	}
	return s[1:], len(s)
}

// maxName is the length in bytes to which PostgreSQL cuts names.
const maxName = 63

func truncateName(name string) string {
	if len(name) <= maxName {
		return name
	}
	return strings.ToValidUTF8(name[:maxName], "")
}

// span returns how many bytes at the start of s are accepted.
func span(s string, accept func(byte) bool) (n int) {
	for n < len(s) && accept(s[n]) {
		n++
	}
	return n
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' || c >= utf8.RuneSelf
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
