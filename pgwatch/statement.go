package pgwatch

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// A statementKind says how a text can be followed. A text of several statements has the highest of their kinds.
type statementKind uint8

const (
	control statementKind = iota // reads no table, like BEGIN or SET
	query                        // can be explained
	script                       // several queries, or one beside control statements
	utility                      // anything else, like CALL or FETCH
)

// A statement is what its text, and the definitions of the names in it, say of a call.
// That errs on the wide side, and needs no round trip.
type statement struct {
	kind     statementKind
	redacted string // for logs
	commits  bool

	// generic has parameters in place of literals, so that texts which differ only in those share a plan.
	generic    string
	literals   []string
	parameters int // the statement's own

	names         map[string]bool // all that occur in it, or in a definition that it reaches
	relabelled    map[string]bool // the aliases that may give columns other names, without their suffixes
	tables        []*table        // those that have one of the names
	wholeTables   func() reads    // every change to those
	policyTables  []*table        // those that a policy names
	reader        string          // a function that names a table
	unfollowable  string          // why its result may change with no write
	computesCount bool            // a LIMIT, an OFFSET or a window's frame is more than a constant

	writes, altersSchema, altersSession bool

	// background is set once it has come without a request's context while no shared run was in progress.
	background atomic.Bool
}

func (c *catalog) statement(sql string) *statement {
	s, ok := c.statements.GetIfPresent(sql)
	if !ok {
		s = c.parse(sql)
		c.statements.Set(sql, s)
	}
	return s
}

func (c *catalog) parse(sql string) *statement {
	ts := lex(sql)
	s := &statement{redacted: redact(ts), names: map[string]bool{}, relabelled: map[string]bool{}}
	parts := slices.DeleteFunc(ts.split(";"), func(part tokens) bool { return len(part) == 0 })
	for _, part := range parts {
		s.kind = max(s.kind, kindOf(part))
		s.commits = s.commits || part[0].is("commit", "end")
		s.altersSchema = s.altersSchema || part[0].is("do")
	}
	if s.kind == query && len(parts) > 1 {
		s.kind = script
	}
	if s.kind == query {
		s.setGeneric(sql, ts)
	}
	(&reach{statement: s, catalog: c, seen: map[visit]bool{}}).walk(ts, definition{})
	s.wholeTables = sync.OnceValue(func() reads { return c.wholeOf(s.tables, "") })
	if s.kind == utility {
		s.writes, s.altersSession = true, true
		s.unfollowable = "it cannot be explained"
	}
	return s
}

func kindOf(ts tokens) statementKind {
	switch {
	case ts[0].is("select", "with", "values", "table", "(", "insert", "update", "delete", "merge"):
		return query
	case ts.at(1).is("prepared"):
		return utility
	case ts[0].is("begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release",
		"set", "reset", "show", "discard", "deallocate", "lock", "listen", "unlisten", "notify"):
		return control
	}
	return utility
}

// parameterShift is added to the number of each parameter. Before version 17 a plan
// prints the results of its subqueries as $0, $1 and so on, like the statement's parameters.
const parameterShift = 100

func (s *statement) setGeneric(sql string, ts tokens) {
	for _, t := range ts {
		if t.kind == parameter {
			n, _ := strconv.Atoi(t.text) // PostgreSQL refuses one that is out of range
			s.parameters = max(s.parameters, n)
		}
	}
	var generic strings.Builder
	from, inList := 0, false
	for i, t := range ts {
		isLiteral := t.kind == plainString || t.kind == number && span(t.text, isDigit) == len(t.text)
		before, after := ts.at(i-1), ts.at(i+1)
		inList = t.is("(") && before.is("in") || inList && (isLiteral || t.is(","))
		compared := inList || before.is("=", "<", ">", "<=", ">=", "<>", "!=", "like", "ilike", "limit", "offset")
		switch gap := sql[from:t.from]; {
		case t.kind == parameter:
			n, _ := strconv.Atoi(t.text)
			generic.WriteString(gap + shifted(n))
		case isLiteral && compared && after.endsOperand():
			s.literals = append(s.literals, t.text)
			generic.WriteString(gap + shifted(s.parameters+len(s.literals)))
		default:
			generic.WriteString(sql[from:t.to])
		}
		from = t.to
	}
	s.generic = generic.String()
}

func shifted(n int) string { return " $" + strconv.Itoa(parameterShift+n) + " " }

// redact returns the start of a statement, without its literals and comments.
func redact(ts tokens) string {
	var b strings.Builder
	for i, t := range ts {
		if b.Len() > 400 {
			return b.String() + "…"
		}
		if i > 0 && t.from > ts[i-1].to {
			b.WriteByte(' ')
		}
		switch t.kind {
		case number, plainString, otherString:
			b.WriteByte('?')
		case parameter:
			b.WriteString("$" + t.text)
		default:
			b.WriteString(t.text)
		}
	}
	return b.String()
}

// A reach follows the names in a statement through views, policies and functions. It takes
// a name for every object that has it, in any schema, so it holds for any role and search path.
type reach struct {
	*statement
	catalog *catalog
	seen    map[visit]bool
}

// A visit is one use of a name. Each is followed once.
type visit struct {
	name   string
	called bool
	within string // the kind of the definition that it is in
}

// walk reads the text of a definition, or with the zero definition the statement's own.
func (r *reach) walk(ts tokens, in definition) {
	for i, t := range ts {
		r.noteEffects(ts, i, in)
		v := visit{t.text, ts.at(i + 1).is("("), in.Kind}
		if (t.isName() || t.kind == symbol) && !r.seen[v] {
			r.seen[v], r.names[v.name] = true, true
			r.follow(v, in)
		}
	}
}

func (r *reach) follow(v visit, in definition) {
	if v.called { // "users u(a, b)" looks like a call of u
		r.relabelled[withoutSuffix(v.name)] = true
	}
	for _, t := range r.catalog.tablesNamed[v.name] {
		r.tables = append(r.tables, t)
		switch in.Kind {
		case "function":
			r.reader = in.Name
		case "policy":
			r.policyTables = append(r.policyTables, t)
		}
	}
	for _, d := range r.catalog.definitionsNamed[v.name] {
		switch {
		case d.NeedsCall && !v.called:
		case d.Kind == "unreadable":
			r.writes = true
			r.cannotFollow("the function " + d.Name + " is not written in SQL or PL/pgSQL")
		case d.Kind == "function", in.Kind == "", in.Kind == "view":
			r.walk(lex(d.Text), d)
		default: // a view or policy inside a function or policy is as hidden as that
			r.walk(lex(d.Text), in)
		}
	}
}

// withoutSuffix removes the _1, _2 and so on by which PostgreSQL keeps aliases apart.
func withoutSuffix(alias string) string { return aliasSuffix.ReplaceAllString(alias, "") }

var aliasSuffix = regexp.MustCompile(`(_\d+)+$`)

// noteEffects records what the token at i may do, other than read a table.
func (r *reach) noteEffects(ts tokens, i int, in definition) {
	t, before, after := ts[i], ts.at(i-1), ts.at(i+1)
	// A function's parameter may stand for a column of its caller's.
	isConstant := func(t token) bool { return t.kind == number || t.kind == parameter && in.Kind == "" }
	switch {
	case t.is("insert", "delete", "merge"), t.is("update") && !before.is("for", "key"):
		r.writes = true
	case t.is("create", "alter", "drop", "truncate", "grant", "revoke"):
		r.writes, r.altersSchema, r.altersSession = true, true, true
	case t.is("execute") && in.Kind == "function", t.is("u") && after.is("&") && ts.at(i+2).kind == quotedName:
		r.writes, r.altersSession = true, true
		r.cannotFollow("it runs SQL whose names cannot be read")
	case before.is("set", "local", "session", "reset", "discard") &&
		slices.Contains([]string{"search_path", "role", "authorization", "schema", "all"}, strings.ToLower(t.text)):
		r.altersSession = true
	case t.is("set_config"): // a name with a dot is the application's own setting
		name := ts.at(i + 2)
		r.altersSession = r.altersSession || name.kind != plainString || !strings.Contains(name.text, ".")
	case t.is("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
		t.kind == plainString && isRelativeTime(t.text):
		r.cannotFollow("it reads the clock")
	case t.is("limit", "offset"), t.is("first", "next") && before.is("fetch"):
		r.computesCount = r.computesCount || !isConstant(after) || !ts.at(i+2).endsOperand()
	case t.is("preceding", "following") && !before.is("unbounded"):
		r.computesCount = r.computesCount || !isConstant(before) || ts.at(i-2).kind != word
	case t.is("tablesample"), t.is("locked") && before.is("skip"):
		r.cannotFollow("it reads rows by chance")
	case t.isName() && after.is("("):
		if r.catalog.Unstable[t.text] {
			r.cannotFollow("the result of " + t.text + "() changes with no write")
		}
	case t.isName() && (strings.HasPrefix(t.text, "pg_") && t.text != "pg_catalog" || t.text == "information_schema"):
		r.cannotFollow("it reads PostgreSQL's own " + t.text)
	}
}

func (r *reach) cannotFollow(why string) { r.unfollowable = cmp.Or(r.unfollowable, why) }
