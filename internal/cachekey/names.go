package cachekey

import (
	"slices"
	"strings"
)

// A nameSet matches the names of headers, cookies or query parameters. A pattern is a
// name, a prefix and "*", or "*" and a suffix. The zero value matches nothing.
type nameSet struct {
	exact              map[string]struct{}
	prefixes, suffixes []string
}

func newNameSet(patterns ...[]string) nameSet {
	s := nameSet{exact: map[string]struct{}{}}
	for _, pattern := range slices.Concat(patterns...) {
		if prefix, open := strings.CutSuffix(pattern, "*"); open {
			s.prefixes = append(s.prefixes, prefix)
		} else if suffix, open := strings.CutPrefix(pattern, "*"); open {
			s.suffixes = append(s.suffixes, suffix)
		} else {
			s.exact[pattern] = struct{}{}
		}
	}
	return s
}

func (s *nameSet) has(name string) bool {
	_, ok := s.exact[name]
	return ok ||
		slices.ContainsFunc(s.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) ||
		slices.ContainsFunc(s.suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// nameOf returns the name in a name=value pair.
func nameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name)
}
