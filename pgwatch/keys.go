package pgwatch

import (
	"slices"
	"strconv"
)

// A key says that a column has a given value, or one of an array's.
type key struct {
	column    *column
	parameter int    // counted from 1, or 0 for a constant
	constant  string // in PostgreSQL's text format
	isArray   bool
}

// A link says that a column equals one of another scan.
type link struct {
	column      *column
	other       *scan
	otherColumn *column
}

// conjuncts splits a condition of a plan at its ANDs. EXPLAIN puts each operation in parentheses.
func conjuncts(condition string) []tokens {
	if condition == "" {
		return nil
	}
	return lex(condition).unwrap().split("and")
}

// restrict works out which rows of each scan can matter.
func (r *planReader) restrict() {
	for _, s := range r.scans {
		for _, condition := range s.conditions {
			if keys := r.keysIn(s, condition); keys != nil {
				s.keys = append(s.keys, keys)
			} else if l, ok := r.linkIn(s, condition); ok {
				s.links = append(s.links, l)
			}
		}
	}
	// The planner carries a.id = $1 across a join, but not a list of values, and not into a subquery.
	for progress := true; progress; {
		progress = false
		for _, s := range r.scans {
			for _, l := range s.links {
				if keys := l.other.keysOn(l.otherColumn); keys != nil && s.keysOn(l.column) == nil {
					for i := range keys {
						keys[i].column = l.column
					}
					s.keys, progress = append(s.keys, keys), true
				}
			}
		}
	}
	// No older row can refer to a new one. So a row that is reached by a foreign key is inserted
	// before, or with, a change to the referring row, and it is enough to notice that change.
	for _, s := range r.scans {
		for _, l := range s.links {
			if slices.Contains(l.otherColumn.References, reference{s.table.oid, l.column.name}) && !l.other.reliesOn(s) {
				s.follows = l.other
			}
		}
	}
}

func (s *scan) reliesOn(other *scan) bool {
	return s == other || s.follows != nil && s.follows.reliesOn(other)
}

// keysOn returns a copy of keys that restrict the scan and are all of one column, or nil.
func (s *scan) keysOn(col *column) []key {
	for _, keys := range s.keys {
		if !slices.ContainsFunc(keys, func(k key) bool { return k.column != col }) {
			return slices.Clone(keys)
		}
	}
	return nil
}

// bestKeys returns the keys that seem to match the fewest rows, or nil.
func (r *planReader) bestKeys(alternatives [][]key) (best []key) {
	rank := func(k key) (n int) {
		isArgument := 0 < k.parameter && k.parameter <= r.statement.parameters
		for _, good := range []bool{k.column.Unique, isArgument, len(k.column.References) > 0 || k.column.class != textKey} {
			if n *= 2; good {
				n++
			}
		}
		return n
	}
	for _, keys := range alternatives {
		if keys != nil && (best == nil || rank(keys[0]) >= rank(best[0])) {
			best = keys
		}
	}
	return best
}

// keysIn returns keys of which each row that meets the condition has one, or nil.
func (r *planReader) keysIn(s *scan, condition tokens) (keys []key) {
	condition = condition.unwrap()
	if parts := condition.split("or"); len(parts) > 1 {
		for _, part := range parts {
			more := r.keysIn(s, part)
			if more == nil {
				return nil
			}
			keys = append(keys, more...)
		}
		return keys
	}
	if parts := condition.split("and"); len(parts) > 1 {
		var alternatives [][]key
		for _, part := range parts {
			alternatives = append(alternatives, r.keysIn(s, part))
		}
		return r.bestKeys(alternatives)
	}
	col, other := r.equality(s, condition)
	switch {
	case col == nil:
		return nil
	case other.at(0).is("any"):
		return r.values(col, other[1:], true)
	}
	return r.values(col, other, false)
}

func (r *planReader) linkIn(s *scan, condition tokens) (_ link, ok bool) {
	col, operand := r.equality(s, condition.unwrap())
	if col == nil {
		return link{}, false
	}
	other, otherColumn := r.keyColumn(operand)
	return link{col, other, otherColumn}, otherColumn != nil && otherColumn.class == col.class && other != s && !other.merged
}

// equality reads a comparison of one of the scan's key columns with another operand. It returns nil for anything else.
func (r *planReader) equality(s *scan, condition tokens) (_ *column, operand tokens) {
	if sides := condition.split("="); len(sides) == 2 {
		for i, side := range sides {
			if owner, col := r.keyColumn(side); owner == s {
				return col, sides[1-i]
			}
		}
	}
	return nil, nil
}

// keyColumn reads an operand that is a key column, or returns nil.
func (r *planReader) keyColumn(operand tokens) (*scan, *column) {
	for _, class := range [...]keyClass{integerKey, uuidKey, textKey} {
		ts := withoutCasts(operand, class)
		if len(ts) != 3 || !ts[0].isName() || !ts[1].is(".") || r.byAlias[ts[0].text] == nil {
			continue
		}
		s := r.byAlias[ts[0].text]
		// A plan does not show COLLATE, under which different strings may be equal.
		if col := s.table.Columns[ts[2].text]; col != nil && col.class == class && (class != textKey || !r.statement.names["collate"]) {
			return s, col
		}
	}
	return nil, nil
}

// values reads an operand that is made of parameters and constants, or returns nil.
func (r *planReader) values(col *column, operand tokens, isArray bool) (keys []key) {
	ts := withoutCasts(operand, col.class)
	if isArray && len(ts) > 3 && ts[0].is("array") && ts[len(ts)-1].is("]") {
		for _, element := range ts[2 : len(ts)-1].split(",") {
			more := r.values(col, element, false)
			if more == nil {
				return nil
			}
			keys = append(keys, more...)
		}
		return keys
	}
	if len(ts) != 1 {
		return nil
	}
	switch t := ts[0]; t.kind {
	case number, plainString:
		return []key{{column: col, constant: t.text, isArray: isArray}}
	case parameter:
		n, _ := strconv.Atoi(t.text)
		if n -= parameterShift; n > 0 && n <= len(r.types) && !r.ambiguous && classOfType[r.types[n-1]] == col.class {
			return []key{{column: col, parameter: n, isArray: isArray}}
		}
	default:
	}
	return nil
}

// withoutCasts removes an operand's parentheses, and its casts to types of the class, which keep any value as it is.
func withoutCasts(operand tokens, class keyClass) tokens {
	operand = operand.unwrap()
	parts := operand.split("::")
	if len(parts) != 2 {
		return operand
	}
	name := ""
	for _, t := range parts[1] {
		name += t.text
	}
	if classOfTypeName(name) != class {
		return operand
	}
	return withoutCasts(parts[0], class)
}
