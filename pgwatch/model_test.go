//go:build unix

package pgwatch_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A model makes a random schema, and random queries and writes for it. Each table has the
// columns id, a, b and c. Values are few, so that conditions and joins often match.
type model struct {
	*rand.Rand
	aliases int
}

const modelTables, modelValues = 4, 7

func (m *model) pick(options ...string) string { return options[m.IntN(len(options))] }
func (m *model) table() string                 { return fmt.Sprint("t", m.IntN(modelTables)) }
func (m *model) column() string                { return m.pick("id", "id", "a", "a", "b", "c") }
func (m *model) value() string                 { return strconv.Itoa(m.IntN(modelValues)) }

func (m *model) schema() string {
	var sql strings.Builder
	for i := range modelTables {
		t := fmt.Sprint("t", i)
		fmt.Fprintf(&sql, "CREATE TABLE %s (id %s PRIMARY KEY, a int, b bigint, c int)", t, m.pick("int", "bigint"))
		if m.IntN(5) == 0 {
			fmt.Fprintf(&sql, ` PARTITION BY LIST (id); CREATE TABLE %s_low PARTITION OF %[1]s FOR VALUES IN (0, 1, 2);
				CREATE TABLE %[1]s_rest PARTITION OF %[1]s DEFAULT`, t)
		}
		fmt.Fprintf(&sql, "; INSERT INTO %s SELECT i, (i + %s) %% 3, (i * %s) %% 3, i %% 2 FROM generate_series(0, 3) i;", t, m.value(), m.value())
	}
	for i := range modelTables {
		for _, column := range []string{"a", "b"} {
			switch m.IntN(4) {
			case 0:
				fmt.Fprintf(&sql, "CREATE INDEX ON t%d (%s);", i, column)
			case 1, 2:
				fmt.Fprintf(&sql, "ALTER TABLE t%d ADD FOREIGN KEY (%s) REFERENCES %s ON DELETE %s ON UPDATE CASCADE %s;",
					i, column, m.table(), m.pick("CASCADE", "SET NULL", "SET NULL"), m.pick("", "DEFERRABLE INITIALLY DEFERRED"))
			}
		}
	}
	fmt.Fprintf(&sql, "CREATE VIEW v (id, a, b, c) AS %s;", strings.ReplaceAll(m.query(1, 4, nil), "$1", "1"))
	fmt.Fprintf(&sql, "CREATE FUNCTION f(n bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (SELECT max(c) FROM %s WHERE a = n); END $$;", m.table())
	return sql.String() + m.pick("", "ANALYZE")
}

func (m *model) ref(scope []string) string { return m.pick(scope...) + "." + m.column() }

// source returns something to select from, with the four columns.
func (m *model) source(depth int, outer []string) string {
	if depth == 0 || m.IntN(4) > 0 {
		return m.table()
	}
	switch inner := m.query(depth-1, 4, outer); m.IntN(8) {
	case 0:
		return fmt.Sprintf("LATERAL (%s %s %s)", inner, m.pick("UNION ALL", "UNION", "EXCEPT", "INTERSECT"), m.query(depth-1, 4, outer))
	case 1:
		return "LATERAL (" + inner + " ORDER BY 1, 2, 3, 4 LIMIT 2)"
	case 2:
		return "LATERAL (SELECT id, max(a), count(*), min(c) FROM (" + inner + ") s(id, a, b, c) GROUP BY id)"
	case 3:
		return "LATERAL (SELECT id, a, count(*) OVER (PARTITION BY c), c FROM (" + inner + ") s(id, a, b, c))"
	case 4:
		return "LATERAL (WITH w AS MATERIALIZED (" + inner + ") SELECT DISTINCT * FROM w)"
	case 5:
		if depth > 1 { // the view itself has a depth of 1
			return "v"
		}
		return m.table()
	default:
		return "LATERAL (" + inner + ")"
	}
}

func (m *model) condition(depth int, scope []string) string {
	left := m.ref(scope)
	switch n := m.IntN(14); {
	case n < 4:
		return left + " = " + m.pick(m.value(), "$1")
	case n < 6:
		return left + " = " + m.ref(scope)
	case n == 6:
		return fmt.Sprintf("%s %s (%s, %s)", left, m.pick("IN", "IN", "NOT IN"), m.value(), m.value())
	case n == 7:
		return left + m.pick(" IS NULL", " IS NOT NULL", " < 3", " IS NOT DISTINCT FROM 1")
	case n < 10:
		return fmt.Sprintf("%s(%s %s %s)", m.pick("", "", "NOT "), m.condition(depth, scope), m.pick("AND", "OR"), m.condition(depth, scope))
	case depth == 0:
		return "true"
	case n < 12:
		return m.pick("", "NOT ") + "EXISTS (" + m.query(depth-1, 1, scope) + ")"
	}
	return left + m.pick(" IN (", " NOT IN (", " > ALL (") + m.query(depth-1, 1, scope) + ")"
}

// query returns a SELECT of so many columns, which may refer to the outer aliases.
func (m *model) query(depth, width int, outer []string) string {
	var from string
	var own []string
	for i := range 1 + m.IntN(3) {
		m.aliases++
		alias := fmt.Sprint("x", m.aliases)
		source, names := m.source(depth, outer), "(id, a, b, c)"
		if isTable := source[0] == 't'; isTable {
			names = ""
		}
		if m.IntN(30) == 0 {
			names = "(a, id, c, b)"
		}
		item := source + " " + alias + names
		if i == 0 {
			from = item
		} else {
			on := m.pick(alias+".id = "+m.pick(own...)+m.pick(".a", ".b"), alias+".a = "+m.pick(own...)+".id", alias+"."+m.column()+" = "+m.ref(own))
			from += fmt.Sprintf(" %s JOIN %s ON %s%s", m.pick("", "", "LEFT", "LEFT", "RIGHT", "FULL"), item, on, m.pick("", "", "", " AND "+alias+".id = 1"))
		}
		own = append(own, alias)
	}
	scope := slices.Concat(own, outer)
	columns := make([]string, width)
	for i := range columns {
		switch columns[i] = m.ref(own); m.IntN(24) {
		case 0, 1:
			if depth > 0 {
				columns[i] = "(SELECT sum(n)::int FROM (" + m.query(depth-1, 1, own) + ") s(n))"
			}
		case 2:
			columns[i] = "coalesce(" + columns[i] + ", 1)"
		case 3:
			if depth > 1 {
				columns[i] = "f(" + columns[i] + ")"
			}
		}
	}
	where := m.pick("true", m.condition(depth, scope), m.condition(depth, scope))
	if len(outer) > 0 && m.IntN(3) > 0 {
		where += " AND " + m.ref(own) + " = " + m.ref(outer)
	}
	return "SELECT " + strings.Join(columns, ", ") + " FROM " + from + " WHERE " + where
}

func (m *model) write() string {
	switch n := m.IntN(20); {
	case n < 8:
		return fmt.Sprintf("INSERT INTO %s VALUES (%s, %s, %s, %s)", m.table(), m.value(), m.pick("NULL", m.value()), m.pick("NULL", m.value()), m.value())
	case n < 16:
		return fmt.Sprintf("UPDATE %s SET %s = %s WHERE %s = %s", m.table(), m.pick("id", "a", "b", "c"), m.value(), m.column(), m.value())
	case n < 18:
		return fmt.Sprintf("DELETE FROM %s WHERE id = %s", m.table(), m.value())
	}
	return m.write() + ";" + m.write()
}

// TestModelOfFollowing checks after each round of concurrent writes and reads that each page equals the database's answer.
func TestModelOfFollowing(t *testing.T) {
	t.Parallel()
	for seed := range must(strconv.Atoi(cmp.Or(os.Getenv("DOORSTEP_SEEDS"), "2"))) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}
			schema := m.schema()
			db := newDatabase(t, schema)
			s := db.siteWith(siteOptions{serviceDSN: db.dsn + "&jit=off"})
			s.plain = db.pool(db.dsn+"&jit=off", nil)
			var pages []*page
			for len(pages) < 60 {
				sql, args := m.query(m.IntN(3), 1+m.IntN(2), nil), []any{m.IntN(modelValues)}
				if !strings.Contains(sql, "$1") {
					args = nil
				}
				if _, err := rows(t.Context(), s.plain, sql, args...); err == nil { // PostgreSQL cannot plan every FULL JOIN
					pages = append(pages, s.page(sql, args...))
				}
			}
			hits := 0
			for round := range 100 {
				writes := []string{m.write(), m.write()}[:1+round%2]
				var wg sync.WaitGroup
				for _, sql := range writes {
					wg.Go(func() { _, _ = s.traced.Exec(t.Context(), sql) }) // many break a constraint
					reread := pages[m.IntN(len(pages))]
					wg.Go(func() { reread.get(); reread.get() })
				}
				wg.Wait()
				for _, p := range pages {
					if !p.isCached() {
						continue
					}
					if hits++; p.get() != p.truth() {
						t.Fatalf("%s\nafter %q\n%s with %v\ngave %s, want %s", schema, writes, p.sql, p.args, p.get(), p.truth())
					}
				}
			}
			if t.Logf("%d hits of 6000", hits); hits < 3000 {
				t.Error("too few hits to prove anything:", s.watcher.Notes())
			}
		})
	}
}
