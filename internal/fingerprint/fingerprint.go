// Package fingerprint reduces the chosen fields of a JSON document to a canonical form,
// and reports a document that JSON parsers may read in different ways.
package fingerprint

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxDepth is the deepest nesting that is compared.
const MaxDepth = 32

// A Path names a field. On an array, a number picks one element and a name
// applies to every element.
type Path []string

// ParsePath reads names joined by dots.
func ParsePath(text string) (Path, error) {
	path := strings.Split(text, ".")
	// Reject JSONPath and the like. Read as names they would match nothing, so every change would be skipped.
	if slices.Contains(path, "") || slices.Contains(path, "$") || strings.ContainsAny(text, "[]*#,") ||
		text[0] == '/' || text[0] == '-' || strings.Contains(text, ".-") || text != strings.TrimSpace(text) {
		return nil, fmt.Errorf(`%q is no path; give names joined by dots, such as "battery.level"`, text)
	}
	return path, nil
}

// A Document is a valid JSON text.
type Document struct{ root value }

// Parse checks that body is JSON.
func Parse(body []byte) (Document, error) {
	if !json.Valid(body) {
		if strings.HasPrefix(string(body), "\ufeff") {
			return Document{}, errors.New("it begins with a byte order mark, which JSON forbids")
		}
		return Document{}, fmt.Errorf("it is not JSON: %w", json.Unmarshal(body, new(json.RawMessage)))
	}
	return Document{index(strings.Trim(string(body), space))}, nil
}

// Key returns the string or number at path, under any letter case of its names.
func (d Document) Key(path Path) (string, error) {
	name, key := strings.Join(path, "."), ""
	for _, v := range candidates(nil, d.root, path) {
		var text string
		switch {
		case v.is('"'):
			text = v.text()
		case v.isNumber():
			text = v.number()
		default:
			return "", fmt.Errorf("%q must be a string or a number", name)
		}
		switch {
		case text == "":
			return "", fmt.Errorf("%q is empty", name)
		case key != "" && key != text:
			return "", fmt.Errorf("%q has more than one value", name)
		}
		key = text
	}
	if key == "" {
		return "", fmt.Errorf("%q is missing", name)
	}
	return key, nil
}

// candidates appends every value that some parser might find at path.
func candidates(found []value, v value, path Path) []value {
	switch {
	case len(path) == 0:
		return append(found, v)
	case v.is('['):
		if element, indexed := v.element(path[0]); indexed && !element.missing() {
			return candidates(found, element, path[1:])
		}
	case v.is('{'):
		for name, member := range v.members() {
			if fold(name.text()) == fold(path[0]) {
				found = candidates(found, member, path[1:])
			}
		}
	}
	return found
}

func (v value) element(index string) (_ value, indexed bool) {
	n, err := strconv.Atoi(index)
	if err != nil {
		return value{}, false
	}
	for element := range v.parts() {
		if n--; n == -1 {
			return element, true
		}
	}
	return value{}, true
}

// Append appends the canonical form of the fields at paths, and says at which there was a
// value. It reports false if a handler might read the document otherwise: it has
// duplicate names, or names that differ only in case from each other or from a path's.
func (d Document) Append(dst []byte, paths []Path) (_ []byte, found []bool, certain bool) {
	if !unambiguous(d.root, 0) {
		return dst, nil, false
	}
	w, found := writer{out: dst}, make([]bool, len(paths))
	for i, path := range paths {
		w.field(d.root, path)
		found[i], w.found = w.found, false
	}
	return w.out, found, !w.doubted
}

func unambiguous(v value, depth int) bool {
	switch {
	case depth > MaxDepth:
		return false
	case v.is('['):
		for element := range v.parts() {
			if !unambiguous(element, depth+1) {
				return false
			}
		}
	case v.is('{'):
		seen := map[string]bool{}
		for name, member := range v.members() {
			folded := fold(name.text())
			if seen[folded] || !unambiguous(member, depth+1) {
				return false
			}
			seen[folded] = true
		}
	}
	return true
}

// A writer gives every part a kind, and a length or an end, so that no two
// different lists of fields run together into the same bytes.
type writer struct {
	out            []byte
	found, doubted bool
}

func (w *writer) mark(kind byte)               { w.out = append(w.out, kind) }
func (w *writer) token(kind byte, text string) { w.out = AppendText(append(w.out, kind), text) }

// AppendText appends text behind its length.
func AppendText(dst []byte, text string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func (w *writer) field(v value, path Path) {
	switch {
	case len(path) == 0:
		w.found = w.found || !v.missing()
		w.value(v)
	case v.is('['):
		if element, indexed := v.element(path[0]); indexed {
			w.field(element, path[1:])
			return
		}
		w.mark('(')
		for element := range v.parts() {
			w.field(element, path)
		}
		w.mark(')')
	case v.is('{'):
		var found value
		for name, member := range v.members() {
			if text := name.text(); text == path[0] {
				found = member
			} else if fold(text) == fold(path[0]) || len(path) > 1 && strings.HasPrefix(text, path[0]+".") {
				w.doubted = true // the name differs in case, or is the whole path with its dots
			}
		}
		w.field(found, path[1:])
	case v.missing():
		w.value(v)
	default: // the path goes on, but this value has no members
		w.mark('!')
		w.value(v)
	}
}

func (w *writer) value(v value) {
	switch {
	case v.missing():
		w.mark('?')
	case v.is('"'):
		if text := v.text(); strings.ContainsRune(text, utf8.RuneError) {
			w.token('r', v.raw) // decoding turns all invalid characters into the same one
		} else {
			w.token('s', text)
		}
	case v.isNumber():
		w.token('d', v.number())
	case v.is('['):
		w.mark('[')
		for element := range v.parts() {
			w.value(element)
		}
		w.mark(']')
	case v.is('{'):
		w.object(v)
	default:
		w.mark(v.raw[0]) // true, false or null
	}
}

func (w *writer) object(v value) {
	type pair struct {
		text         string
		name, member value
	}
	var pairs []pair
	for name, member := range v.members() {
		pairs = append(pairs, pair{name.text(), name, member})
	}
	slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(a.text, b.text) })
	w.mark('{')
	for _, p := range pairs {
		w.value(p.name)
		w.value(p.member)
	}
	w.mark('}')
}
