package pgwatch

import (
	"encoding/json"
	"regexp"
	"slices"
)

// A plan is the output of EXPLAIN. Rules can give one statement several trees.
type plan struct {
	trees          []struct{ Plan node }
	parameterTypes []uint32
}

type node struct {
	Type         string `json:"Node Type"`
	Relationship string `json:"Parent Relationship"`
	SubplanName  string `json:"Subplan Name"`
	JoinType     string `json:"Join Type"`
	Relation     string `json:"Relation Name"`
	Schema       string
	Alias        string
	Plans        []node

	Output       []string
	Filter       string
	JoinFilter   string          `json:"Join Filter"`
	HashCond     string          `json:"Hash Cond"`
	MergeCond    string          `json:"Merge Cond"`
	OneTime      string          `json:"One-Time Filter"`
	Call         string          `json:"Function Call"`
	SortKey      []string        `json:"Sort Key"`
	GroupKey     []string        `json:"Group Key"`
	GroupingSets json.RawMessage `json:"Grouping Sets"`
	OnConflict   string          `json:"Conflict Resolution"`
}

func (n *node) is(types ...string) bool { return slices.Contains(types, n.Type) }
func (n *node) isJoin() bool            { return n.is("Nested Loop", "Hash Join", "Merge Join") }
func (n *node) isInput() bool           { return n.Relationship == "Outer" || n.Relationship == "Inner" }

// dropsUnmatched reports whether a join ignores those rows of an input that meet no row of the other.
func (n *node) dropsUnmatched(input *node) bool {
	switch n.JoinType {
	case "Inner", "Semi", "Right Semi":
		return true
	case "Left", "Anti":
		return input.Relationship == "Inner"
	case "Right", "Right Anti":
		return input.Relationship == "Outer"
	}
	return false
}

// A scan is one use of a table in a plan.
type scan struct {
	table *table
	alias string
	// merged reports that its rows are mixed with another scan's. The plan then prints its alias for both.
	merged bool
	// conditions are what a row must meet to have any effect on the result.
	conditions []tokens

	keys    [][]key // each element is enough by itself: a row matters only if it has one of those keys
	links   []link
	follows *scan // the scan whose foreign key leads to this one
}

// A columnRef is a column's name in an expression. A plan of one table leaves out the alias.
type columnRef struct{ alias, name string }

// A planReader collects the scans of one tree, and the columns that it uses.
type planReader struct {
	catalog   *catalog
	statement *statement
	types     []uint32
	reads     *reads

	scans   []*scan
	byAlias map[string]*scan
	used    map[columnRef]bool
	// hidesColumns reports an expression that EXPLAIN does not print, so any column may be in use.
	hidesColumns bool
	// ambiguous reports a subquery's result that is printed like one of the statement's parameters.
	ambiguous bool
}

// A position is what the nodes above one say about it.
type position struct {
	conditions []tokens // of the joins that drop the rows which fail them
	merged     bool
	correlated bool // it may refer to an outer row
	// projected reports that the parent prints each column that it takes. A scan's Output then lists unused ones too.
	projected bool
}

var highParameter = regexp.MustCompile(`\$\d{3}`)

func (r *planReader) walk(n *node, at position) {
	r.noteColumns(n, at)
	if n.Relation != "" {
		r.noteRelation(n, at)
	} else if n.is("Foreign Scan", "Custom Scan") { // a join or an aggregate, whose tables the plan does not show
		r.reads.cannotFollow("its plan has a " + n.Type)
	}
	r.ambiguous = r.ambiguous || highParameter.MatchString(n.SubplanName)
	for i := range n.Plans {
		child := &n.Plans[i]
		below := position{
			merged:     at.merged || n.is("Append", "Merge Append", "Recursive Union", "SetOp"),
			correlated: at.correlated || child.Relationship == "SubPlan" || n.is("Nested Loop") && child.Relationship == "Inner",
			projected:  child.isInput() && (n.isJoin() || n.is("Aggregate") && n.GroupingSets == nil),
		}
		// Under any other node, such as a Limit, a row that a join drops later can still displace another.
		if child.isInput() && (n.isJoin() || n.is("Hash", "Sort", "Materialize", "Memoize")) {
			below.conditions = at.conditions
		}
		if child.isInput() && n.dropsUnmatched(child) {
			below.conditions = slices.Concat(below.conditions, conjuncts(n.HashCond), conjuncts(n.MergeCond), conjuncts(n.JoinFilter))
		}
		r.walk(child, below)
	}
}

func (r *planReader) noteRelation(n *node, at position) {
	t := r.catalog.table(n.Schema, n.Relation)
	switch {
	case t == nil:
		r.reads.cannotFollow("it reads " + n.Schema + "." + n.Relation + ", which has no triggers")
	case r.statement.relabelled[withoutSuffix(n.Alias)]: // the plan prints those names, and not the table's
		r.reads.addWhole(r.catalog, t, "an alias may rename the columns of "+t.String())
	case n.is("Seq Scan"):
		s := &scan{table: t, alias: n.Alias, merged: at.merged, conditions: slices.Concat(conjuncts(n.Filter), at.conditions)}
		r.scans, r.byAlias[n.Alias] = append(r.scans, s), s
	case n.is("ModifyTable") && n.Output == nil && n.OnConflict == "": // all that it reads is in the scans below
	default:
		r.reads.addWhole(r.catalog, t, "its plan has a "+n.Type+" on "+t.String())
	}
}

func (r *planReader) noteColumns(n *node, at position) {
	expressions := slices.Concat([]string{n.Filter, n.JoinFilter, n.HashCond, n.MergeCond, n.OneTime, n.Call}, n.SortKey, n.GroupKey)
	if !n.is("Seq Scan") || !at.projected {
		expressions = append(expressions, n.Output...)
	}
	for _, expression := range expressions {
		ts := lex(expression)
		for i, t := range ts {
			switch before, after := ts.at(i-1), ts.at(i+1); {
			case t.is("hashed") && after.is("subplan"):
				r.hidesColumns = true
			case !t.isName(), before.is(".", "::"), after.is("("):
			case after.is("."):
				r.used[columnRef{t.text, ts.at(i + 2).text}] = true
			default:
				r.used[columnRef{"", t.text}] = true
			}
		}
	}

	// In "x IN (SELECT …)" and its like, the plan prints only the subquery and not x.
	if n.Relationship == "SubPlan" {
		names := r.statement.names
		mayCompare := len(n.Output) > 1 || names["in"] || names["any"] || names["some"] || names["all"] || names["row"]
		r.hidesColumns = r.hidesColumns || mayCompare
	}
	// Nor does it print the lists of VALUES or the counts of LIMIT, which may use an outer row.
	if at.correlated && (n.is("Values Scan", "Table Function Scan") || n.is("Limit", "WindowAgg") && r.statement.computesCount) {
		r.hidesColumns = true
	}
}

// columnsOf returns the ids of the columns that the plan uses in a scan, or nil if any update may matter.
func (r *planReader) columnsOf(s *scan) []string {
	if r.hidesColumns || r.used[columnRef{s.alias, "*"}] {
		return nil
	}
	// The plan need not show the policies that apply to the service. A partition gets those of its parent.
	byName := slices.ContainsFunc(r.statement.tables, func(t *table) bool { return t.HasPolicies })
	ids := []string{}
	for name, col := range s.table.Columns {
		if r.used[columnRef{s.alias, name}] || len(r.scans) == 1 && r.used[columnRef{"", name}] || byName && r.statement.names[name] {
			if col.id == "" { // it is a system column, or newer than the trigger
				return nil
			}
			ids = append(ids, col.id)
		}
	}
	slices.Sort(ids)
	return ids
}
