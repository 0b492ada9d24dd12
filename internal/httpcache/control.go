// Package httpcache holds the HTTP caching rules as pure functions of headers:
// who may share a response, for how long, and which requests it answers.
package httpcache

import (
	"iter"
	"strings"
	"time"
)

// unset marks a duration that no directive gave.
const unset time.Duration = -1

// maxSeconds is where RFC 9111, section 1.2.2 lets a cache stop counting.
const maxSeconds = 1 << 31

// Control is a parsed Cache-Control header.
type Control struct {
	MaxAge, SharedMaxAge, StaleWhileRevalidate, StaleIfError time.Duration

	NoStore, NoCache, Public, Private, MustRevalidate, MustUnderstand bool

	// Malformed reports text that could not be read. It may have been meant as
	// "private", so it forbids sharing.
	Malformed bool
}

// ParseControl reads the lines of a Cache-Control header. Of repeated
// directives the strictest counts. The qualified forms of private and no-cache
// count as the plain ones.
func ParseControl(lines []string) Control {
	c := Control{MaxAge: unset, SharedMaxAge: unset, StaleWhileRevalidate: unset, StaleIfError: unset}
	for d := range directives(lines) {
		c.set(d.name, d.value)
	}
	return c
}

// duration returns the field of a directive that has a number, or nil.
func (c *Control) duration(name string) *time.Duration {
	switch name {
	case "max-age":
		return &c.MaxAge
	case "s-maxage":
		return &c.SharedMaxAge
	case "stale-while-revalidate":
		return &c.StaleWhileRevalidate
	case "stale-if-error":
		return &c.StaleIfError
	}
	return nil
}

func (c *Control) set(name, value string) {
	// Some frameworks send a stale window without a length. Ignoring it is safe, since it could only allow more.
	if field := c.duration(name); field != nil && (value != "" || !strings.HasPrefix(name, "stale-")) {
		c.shorten(field, value)
	}
	switch name {
	case "":
		c.Malformed = true
	case "public":
		c.Public = true
	case "no-store":
		c.NoStore = true
	case "no-cache":
		c.NoCache = true
	case "private":
		c.Private = true
	case "must-revalidate", "proxy-revalidate":
		c.MustRevalidate = true
	case "must-understand":
		c.MustUnderstand = true
	}
}

func (c *Control) shorten(field *time.Duration, value string) {
	switch d, ok := parseSeconds(value); {
	case !ok:
		c.Malformed = true
	case *field == unset || d < *field:
		*field = d
	}
}

// A directive is one member of a Cache-Control header. Its name is in lower case, and its text as it was spelt.
type directive struct{ name, value, text string }

// directives yields those in lines. One without a name stands for the rest of a line that cannot be read.
func directives(lines []string) iter.Seq[directive] {
	return func(yield func(directive) bool) {
		for _, line := range lines {
			for line != "" {
				if line[0] == ',' || line[0] == ' ' || line[0] == '\t' {
					line = line[1:]
					continue
				}
				name, value, rest, ok := cutDirective(line)
				if !ok {
					name, rest = "", ""
				}
				if !yield(directive{strings.ToLower(name), value, strings.TrimSpace(line[:len(line)-len(rest)])}) {
					return
				}
				line = rest
			}
		}
	}
}

// cutDirective reads `token [ "=" ( token / quoted-string ) ]` up to a comma or the end.
func cutDirective(s string) (name, value, rest string, ok bool) {
	name, rest = cutToken(s)
	ok = name != ""
	if after, assigned := strings.CutPrefix(rest, "="); ok && assigned {
		if strings.HasPrefix(after, `"`) {
			value, rest, ok = cutQuoted(after)
		} else {
			value, rest = cutToken(after)
			ok = value != ""
		}
	}
	rest = strings.TrimLeft(rest, " \t")
	return name, value, rest, ok && (rest == "" || rest[0] == ',')
}

func cutQuoted(s string) (inside, rest string, ok bool) {
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return s[1:i], s[i+1:], true
		}
	}
	return "", "", false
}

func cutToken(s string) (token, rest string) {
	i := 0
	for i < len(s) && isTokenByte(s[i]) {
		i++
	}
	return s[:i], s[i:]
}

func isTokenByte(b byte) bool {
	return 'a' <= b|0x20 && b|0x20 <= 'z' || '0' <= b && b <= '9' || strings.IndexByte("-!#$%&'*+.^_`|~", b) >= 0
}

// IsToken reports whether s is an HTTP token, as a header's name must be.
func IsToken(s string) bool {
	token, rest := cutToken(s)
	return token != "" && rest == ""
}

func parseSeconds(s string) (time.Duration, bool) {
	var n int64
	for _, digit := range []byte(s) {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		n = min(n*10+int64(digit-'0'), maxSeconds)
	}
	return time.Duration(n) * time.Second, s != ""
}
