package pgwatch

import (
	"strings"
	"testing"
)

func TestLexKeepsCodeAndTextApart(t *testing.T) {
	for sql, want := range map[string]string{
		`SELECT "A""b", É/* a /* b */ c */FROM t -- d`: `select A"b, É from t`,
		`x=-1 AND y=$12::int`:                          `x=-? and y=$12::int`,
		`'a''b' E'\'; c' $q$ $$ d $q$ 1e5 e`:           `? ? ? ? e`,
		`a+/* b */c 'open`:                             `a+ c ?`,
		strings.Repeat("a", 62) + "é":                  strings.Repeat("a", 62),
	} {
		if got := redact(lex(sql)); got != want {
			t.Errorf("%s is read as %s, want %s", sql, got, want)
		}
	}
}

func FuzzStatement(f *testing.F) {
	f.Add(`SELECT a FROM t WHERE id IN (1, 'b', $2) /* c */ LIMIT 3`)
	f.Add(`((t.id = ANY (ARRAY[($101)::bigint, 2])) OR (t.id = '3'::integer))`)
	c := emptyCatalog()
	f.Fuzz(func(t *testing.T, sql string) {
		end := 0
		for _, token := range lex(sql) {
			if token.from < end || token.to <= token.from || token.to > len(sql) {
				t.Fatalf("%+v after %d", token, end)
			}
			end = token.to
		}
		s := &scan{table: &table{Columns: map[string]*column{"id": {class: integerKey}}}}
		r := planReader{statement: c.parse(sql), types: []uint32{20}, byAlias: map[string]*scan{"t": s}}
		for _, condition := range conjuncts(sql) {
			r.keysIn(s, condition)
		}
	})
}
