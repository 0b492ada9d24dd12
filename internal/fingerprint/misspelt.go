package fingerprint

import (
	"slices"
	"strconv"
	"strings"
)

// lastName returns the last element that is no array index, or else the first.
func (p Path) lastName() string {
	for _, name := range slices.Backward(p) {
		if _, err := strconv.Atoi(name); err != nil {
			return name
		}
	}
	return p[0]
}

// lookalikes writes every member, at any depth, whose name resembles the wanted one.
func (w *writer) lookalikes(v value, wanted string) {
	switch {
	case v.is('['):
		for element := range v.parts() {
			w.lookalikes(element, wanted)
		}
	case v.is('{'):
		for name, member := range v.members() {
			if resembles(letters(name.text()), wanted) {
				w.value(name)
				w.value(member)
			} else {
				w.lookalikes(member, wanted)
			}
		}
	}
}

// letters makes fw_version, fw-version and fwVersion one name.
func letters(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, fold(name))
}

// resembles reports whether two names are equal but for a slip of the keyboard,
// or for two in a long name. Short names, such as "at" and "lat", must be equal.
func resembles(a, b string) bool {
	return withinEdits(a, b, min((len(a)+len(b))/8, 2))
}

// withinEdits reports whether n edits can turn a into b. An edit adds, drops or
// replaces a byte, or swaps two neighbours.
func withinEdits(a, b string, n int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case a == "" || b == "":
		return len(a)+len(b) <= n
	case n == 0 || max(len(a)-len(b), len(b)-len(a)) > n:
		return false
	case len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] && withinEdits(a[2:], b[2:], n-1):
		return true
	}
	return withinEdits(a[1:], b, n-1) || withinEdits(a, b[1:], n-1) || withinEdits(a[1:], b[1:], n-1)
}
