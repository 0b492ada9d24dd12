//go:build unix

package pgwatch_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

const blog = `
CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE users (id bigint PRIMARY KEY, name varchar(40) UNIQUE, seen int DEFAULT 0, token uuid UNIQUE, mail text COLLATE anycase UNIQUE, extra json);
CREATE TABLE articles (id int PRIMARY KEY, author_id bigint REFERENCES users ON DELETE CASCADE, title text, views int DEFAULT 0, "Odd ""name" text);
CREATE TABLE comments (id int PRIMARY KEY, article_id int REFERENCES articles ON DELETE CASCADE, author_id bigint REFERENCES users ON DELETE SET NULL, body text);
CREATE TABLE loose (id int PRIMARY KEY, user_id bigint);
CREATE INDEX ON loose (user_id);
CREATE INDEX ON articles (id) WHERE views > 0;
CREATE TABLE events (id int, kind int, note text, PRIMARY KEY (kind, id)) PARTITION BY LIST (kind);
CREATE TABLE events1 PARTITION OF events FOR VALUES IN (1);
CREATE TABLE events2 PARTITION OF events FOR VALUES IN (2);
CREATE TABLE animals (id int PRIMARY KEY, name text);
CREATE TABLE dogs (breed text) INHERITS (animals);
CREATE TABLE audit (what text);
CREATE TABLE pairs (id int PRIMARY KEY, partner int REFERENCES pairs DEFERRABLE INITIALLY DEFERRED, name text);
CREATE VIEW bylines AS SELECT a.id, a.title, u.name, u.seen FROM articles a JOIN users u ON u.id = a.author_id;
CREATE VIEW relabelled AS SELECT (SELECT max(c) FROM users u(a, b, c)) n FROM loose u;
CREATE FUNCTION first_of(int) RETURNS SETOF int LANGUAGE sql STABLE AS 'VALUES (1), (2), (3) LIMIT $1';
CREATE FUNCTION comment_count(a int) RETURNS bigint LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (SELECT count(*) FROM comments WHERE article_id = a); END $$;
CREATE FUNCTION first_author() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT author_id FROM articles WHERE id = 1';
CREATE FUNCTION shout(text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN upper($1); END $$;
CREATE FUNCTION total(users) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT count(*) FROM bylines WHERE name = $1.name); END $$;
CREATE OPERATOR ### (FUNCTION = comment_count, RIGHTARG = int);
CREATE FUNCTION retitle(int) RETURNS int LANGUAGE sql AS 'UPDATE articles SET title = title || 1 WHERE id = $1 RETURNING id';
CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END $$;
CREATE TRIGGER log AFTER DELETE ON comments FOR EACH ROW EXECUTE FUNCTION log();
INSERT INTO users SELECT i, 'u' || i, 0, ('a0000000-0000-0000-0000-00000000000' || i)::uuid, 'm' || i FROM generate_series(1, 4) i;
INSERT INTO articles SELECT i, 1 + (i - 1) % 3, 't' || i FROM generate_series(1, 6) i;
INSERT INTO comments SELECT i, 1 + (i - 1) % 4, 1 + i % 3, 'c' || i FROM generate_series(1, 8) i;
INSERT INTO pairs VALUES (1, 2, 'a'), (2, 1, 'b');
INSERT INTO loose VALUES (1, 1), (2, 9);
INSERT INTO events VALUES (1, 1, 'e'), (2, 2, 'f');
INSERT INTO dogs VALUES (1, 'rex', 'pug');`

// The writes run in this order. Shapes know them by their names.
var blogWrites = []struct{ name, sql string }{
	{"signup", `INSERT INTO users (id, name) VALUES (9, 'u9')`},
	{"seen", `UPDATE users SET seen = seen + 1 WHERE id = 1`},
	{"comment", `INSERT INTO comments VALUES (20, 3, 2, 'new')`},
	{"title3", `UPDATE articles SET title = 'other' WHERE id = 3`},
	{"views", `UPDATE articles SET views = 1 WHERE id = 1`},
	{"event2", `INSERT INTO events2 VALUES (5, 2, 'direct')`},
	{"", `INSERT INTO users (id, name) VALUES (0, 'u0')`},
	{"", `UPDATE users SET seen = 2 WHERE id = 2`},
	{"", `UPDATE users SET name = 'renamed' WHERE id = 1`},
	{"", `UPDATE users SET extra = '{"a":  "\u0000"}' WHERE id = 1`},
	{"", `UPDATE users SET extra = '{"a": "\u0000"}' WHERE id = 1`},
	{"", `UPDATE users SET name = 'u1' WHERE id = 4`},
	{"", `UPDATE articles SET "Odd ""name" = 'x' WHERE id = 1`},
	{"", `SELECT retitle(1)`},
	{"", `WITH moved AS (UPDATE articles SET author_id = 4 WHERE id = 1 RETURNING id) SELECT * FROM moved`},
	{"", `UPDATE comments SET article_id = 1 WHERE id = 2`},
	{"", `UPDATE comments SET body = 'edited' WHERE id = 1`},
	{"", `INSERT INTO articles VALUES (7, 9, 'seven')`},
	{"", `INSERT INTO articles VALUES (2, 1, 'again') ON CONFLICT (id) DO UPDATE SET title = excluded.title`},
	{"", `INSERT INTO comments VALUES (21, 1, 9, 'late')`},
	{"", `UPDATE events SET kind = 2 WHERE id = 1`},
	{"", `UPDATE events2 SET note = 'leaf'`},
	{"", `UPDATE animals SET name = 'max'`},
	{"", `INSERT INTO dogs VALUES (2, 'bo', 'lab')`},
	{"", `INSERT INTO pairs VALUES (3, 4, 'c'), (4, 3, 'd')`},
	{"", `DELETE FROM pairs WHERE id = 2; INSERT INTO pairs VALUES (2, 1, 'again')`},
	{"", `DELETE FROM users WHERE id = 2`},
	{"", `INSERT INTO comments SELECT i, 1, 1, 'bulk' FROM generate_series(100, 900) i`},
	{"", `UPDATE comments SET body = 'all'`},
	{"", `DO $$ BEGIN DELETE FROM articles WHERE id = 1; END $$`},
	{"", `TRUNCATE events2`},
	{"", `TRUNCATE users CASCADE`},
}

type userID int64

// A shape is a query, and the writes that must leave its page in the cache.
type shape struct {
	spared, sql string
	args        []any
}

func q(spared, sql string, args ...any) shape { return shape{spared, sql, args} }

const all = "signup seen comment title3 views event2"

var shapes = []shape{
	q(all, `SELECT title FROM articles WHERE id = $1`, 1),
	q(all, `select "title" /* ; */ from PUBLIC.Articles -- now()`+"\n where 1 = id;"),
	q(all, `SELECT title FROM articles WHERE id = '01'`),
	q(all, `SELECT title FROM articles WHERE id = $1`, " +1"),
	q(all, `SELECT title FROM articles WHERE id = $1::bigint`, pgtype.Int8{Int64: 1, Valid: true}),
	q(all, `SELECT title FROM articles WHERE id = @id`, pgx.NamedArgs{"id": 1}),
	q(all, `SELECT title FROM articles WHERE id = $1`, pgx.QueryExecModeSimpleProtocol, 1),
	q(all, `SELECT title FROM articles WHERE id = $1`, nil),
	q(all, `SELECT title FROM articles WHERE id = $1`, 7),
	q(all, `SELECT title FROM articles WHERE id = ANY ($1)`, []int{1, 2, 7}),
	q(all, `SELECT title FROM articles WHERE id = ANY ($1)`, "{1,NULL,2}"),
	q(all, `SELECT title FROM articles WHERE id = ANY ('{1,2}')`),
	q(all, `SELECT title FROM articles WHERE id IN ($1, $2, 7)`, 1, 2),
	q(all, `SELECT title FROM articles WHERE id = 1 OR author_id = $1 AND title <> ''`, userID(2)),
	q(all, `SELECT "Odd ""name" FROM articles WHERE id = 1`),
	q("signup seen comment", `SELECT title FROM articles WHERE id = 1 OR views > 0`),
	q("signup seen comment title3", `SELECT title FROM articles WHERE id = 1 AND views > 0`),
	q("signup seen comment views", `SELECT title FROM articles WHERE id <> 1`),
	q("signup seen comment views", `SELECT title FROM articles WHERE NOT id = ANY ($1)`, []int{1}),
	q("signup seen comment views", `SELECT title FROM articles WHERE (id = $1) IS NOT TRUE`, 1),
	q("signup seen comment views", `SELECT title FROM articles WHERE id = $1::numeric`, "1.0"),
	q("signup seen comment views", `SELECT title FROM articles WHERE id + 1 = $1`, 2),
	q("signup seen comment views", `SELECT title FROM articles WHERE $1::int IS NULL OR id = $1`, nil),
	q("signup seen comment title3", `SELECT * FROM articles WHERE id = 1`),
	q("signup seen comment title3", `SELECT row_to_json(a)::text FROM articles a WHERE id = 1`),
	q("signup seen comment title3", `SELECT xmin::text FROM articles WHERE id = 1`),
	q(all, `SELECT count(*) FROM articles`),
	q("signup seen comment title3", `SELECT sum(views) FROM articles`),
	q("signup seen comment", `SELECT count(*) FROM articles GROUP BY ROLLUP (views)`),
	q("signup seen comment title3", `SELECT id FROM articles ORDER BY views DESC, id LIMIT 1`),
	q("signup seen comment title3", `SELECT id, rank() OVER (ORDER BY views) FROM articles`),
	q("signup seen comment", `SELECT views = 1, count(*) FROM articles GROUP BY views = 1`),
	q(all, `SELECT id FROM users WHERE name = $1`, "u1"),
	q(all, `SELECT id FROM users WHERE name IN ('u1', 'renamed')`),
	q(all, `SELECT id FROM users WHERE name = ANY ($1)`, []string{"u1", `a "b`, ""}),
	q("seen comment", `SELECT id FROM users WHERE name = ANY ($1)`, "{u2, u1 }"),
	q("seen comment", `SELECT id FROM users WHERE name = $1 COLLATE anycase`, "U1"),
	q("seen comment", `SELECT id FROM users WHERE name = $1::varchar(2)`, "u1x"),
	q("seen comment", `SELECT name FROM users WHERE mail = $1`, "M1"),
	q("seen comment", `SELECT name FROM users WHERE id::text = $1`, "1"),
	q(all, `SELECT name FROM users WHERE token = $1`, "A0000000000000000000000000000001"),
	q(all, `SELECT name FROM users WHERE token = $1`, [16]byte{0: 0xa0, 15: 1}),
	q(all, `SELECT extra::text, shout(name) FROM users WHERE id = 1`),

	q(all, `SELECT a.title, u.name FROM articles a JOIN users u ON u.id = a.author_id WHERE a.id = $1`, 1),
	q(all, `SELECT a.title, u.name FROM articles a LEFT JOIN users u ON u.id = a.author_id WHERE a.id = $1`, 7),
	q("signup seen comment title3", `SELECT a.*, u.name FROM articles a, users u WHERE u.id = a.author_id AND a.id = 1`),
	q(all, `SELECT title, name FROM bylines WHERE id = $1`, 1),
	q(all, `SELECT c.body FROM articles a JOIN comments c ON c.article_id = a.id WHERE a.id = ANY ($1)`, []int{1, 2}),
	q(all, `SELECT a.title, count(c.id) FROM articles a LEFT JOIN comments c ON c.article_id = a.id WHERE a.id = $1 GROUP BY a.id`, 1),
	q(all, `SELECT (SELECT count(*) FROM comments WHERE article_id = a.id), (SELECT name FROM users WHERE id = a.author_id) FROM articles a WHERE id = $1`, 1),
	q(all, `SELECT (SELECT max(id) FROM comments WHERE article_id = $1), (SELECT min(body) FROM comments WHERE article_id = $1)`, 1),
	q("signup seen views", `SELECT c.body, a.title, u.name FROM comments c JOIN articles a ON a.id = c.article_id JOIN users u ON u.id = a.author_id`),
	q("seen comment", `SELECT u.name, a.title FROM users u LEFT JOIN articles a ON a.author_id = u.id`),
	q("seen comment", `SELECT u.name, a.title FROM users u FULL JOIN articles a ON a.author_id = u.id`),
	q("seen comment", `SELECT name FROM users u WHERE NOT EXISTS (SELECT FROM articles WHERE author_id = u.id)`),
	q("seen comment", `SELECT u.name FROM loose l JOIN users u ON u.id = l.user_id`),
	q("seen comment", `SELECT u.name FROM articles a JOIN (SELECT id, name FROM users ORDER BY id LIMIT 2) u ON u.id = a.author_id`),
	q("seen comment", `SELECT a.id FROM articles a JOIN (SELECT id FROM users ORDER BY id LIMIT 2) u ON u.id = a.author_id`),
	q(all, `SELECT a.name, b.name FROM pairs a JOIN pairs b ON b.id = a.partner AND a.id = b.partner`),
	q(all, `SELECT b.name FROM pairs a JOIN pairs b ON b.id = a.partner WHERE a.id = 1`),
	q("seen comment", `SELECT u.n FROM articles a JOIN (SELECT id, count(*) OVER () n FROM users) u ON u.id = a.author_id`),
	q("seen comment", `SELECT u.name FROM (SELECT author_id FROM articles UNION ALL SELECT user_id FROM loose) x JOIN users u ON u.id = x.author_id`),
	q("seen comment", `SELECT a.id, u.name FROM articles a LEFT JOIN users u ON u.id = a.author_id AND a.id = 1`),
	q("comment", `SELECT id FROM users WHERE seen NOT IN (SELECT id FROM loose)`),
	q("comment", `SELECT id, seen > ALL (SELECT l.id - 1 FROM loose l WHERE l.id <= u.id) FROM users u`),
	q("comment", `SELECT id, (seen, 1) = (SELECT l.id, 1 FROM loose l WHERE l.id = u.id) FROM users u`),
	q("comment", `SELECT u.id, l.id FROM users u, LATERAL (SELECT id FROM loose ORDER BY id LIMIT u.seen) l`),
	q("comment", `SELECT l.id FROM users u(a, b, c), LATERAL (SELECT id FROM loose ORDER BY id OFFSET 0 + c) l`),
	q("comment", `SELECT l.n FROM users u, LATERAL (SELECT count(*) OVER (ORDER BY id ROWS u.seen PRECEDING) n FROM loose) l`),
	q(all, `SELECT c.body FROM articles a, LATERAL (SELECT body FROM comments WHERE article_id = a.id ORDER BY id DESC LIMIT 2) c WHERE a.id = 1`),
	q("comment", `SELECT u.id, v FROM users u, LATERAL (VALUES (u.seen), (0)) x(v)`),
	q("comment", `SELECT u.id, n FROM users u, generate_series(0, u.seen) n`),
	q("comment", `SELECT name FROM users WHERE id = (SELECT max(id) FROM loose) - (SELECT min(id) FROM loose) OR id = $1`, 3),
	q("comment", `SELECT (SELECT count(*) FROM loose), name FROM users WHERE id = (SELECT min(id) FROM loose) AND seen <> $1`, 77),
	q(all, `WITH a AS MATERIALIZED (SELECT title FROM articles WHERE id = $1) SELECT * FROM a, a b`, 1),
	q("signup seen comment title3", `WITH RECURSIVE r AS (SELECT 1::bigint id UNION SELECT a.author_id + 1 FROM articles a JOIN r ON a.id = r.id) SELECT * FROM r`),
	q(all, `SELECT title FROM articles WHERE id = 1 UNION SELECT name FROM users WHERE id = 1 EXCEPT SELECT body FROM comments WHERE id = 1`),
	q("signup seen comment", `TABLE articles`),
	q("comment", `SELECT c FROM users u(a, b, c)`),
	q("comment", `SELECT title FROM articles AS a(author_id, id) WHERE id = $1`, 1),
	q("comment", `SELECT n FROM relabelled`),
	q("comment", `SELECT max(c) FROM events e(a, b, c)`),
	q("comment", `SELECT n FROM users u, LATERAL first_of(u.seen) n`),
	q("seen comment", `SELECT title FROM articles WHERE $1 IS NULL OR id = $1`, pgx.QueryExecModeSimpleProtocol, nil),

	q("signup seen", `SELECT comment_count(id) FROM articles WHERE id = $1`, 1),
	q("signup seen", `SELECT ### 1`),
	q("comment", `SELECT name FROM users WHERE id = first_author()`, pgx.QueryExecModeExec),
	q("comment", `SELECT u.total FROM users u`),
	q(all, `SELECT what FROM audit`),
	q(all, `SELECT kind, note FROM events WHERE id = $1`, 1),
	q("signup", `SELECT id, note FROM events2`),
	q(all, `SELECT name FROM animals`),
	q(all, `SELECT name, breed FROM dogs`),
}

func TestEachShapeFollowsEachWrite(t *testing.T) {
	t.Parallel()
	s := newDatabase(t, blog).site()
	pages := make([]*page, len(shapes))
	for i, shape := range shapes {
		pages[i] = s.page(shape.sql, shape.args...)
		pages[i].want(pages[i].truth())
	}
	for _, write := range blogWrites {
		s.write(write.sql)
		for i, p := range pages {
			if spared := slices.Contains(strings.Fields(shapes[i].spared), write.name); spared && !p.isCached() {
				t.Errorf("%s outdated %s", write.sql, p.sql)
			}
			if got, want := p.get(), p.truth(); got != want {
				t.Errorf("after %s\n%s gave %s, want %s", write.sql, p.sql, got, want)
			}
		}
	}
	for _, n := range s.watcher.Notes() {
		if n.Unfollowed && !strings.Contains(n.Cause, "yet") {
			t.Errorf("not followed: %+v", n)
		}
	}
}
