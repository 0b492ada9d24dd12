package pgwatch

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"github.com/doorstep/doorstep/internal/request"
)

// idle is the status of a connection that is in no transaction.
const idle = 'I'

// A connection is what a watcher knows of one of the service's. Like that, it has one user at a time.
type connection struct {
	conn     *pgx.Conn
	prepared map[string]string // statements, by the names that the service gave them
	session  *session          // nil if it must be asked for
	transaction
	roundTrip
}

// A roundTrip is a statement or a batch in progress.
type roundTrip struct {
	run              *request.Run
	commits          bool
	willAlterSession bool
	setsTransaction  bool // SET TRANSACTION fails after any query, so the watcher must send none
}

// A transaction is an explicit one, or a round trip outside any.
type transaction struct {
	owner                                *request.Run // the shared run in which it began, if any
	wrote, alteredSchema, alteredSession bool
	imported                             bool // it has taken another transaction's snapshot
	readCommitted                        bool // it is known to take a snapshot for each statement
}

// A session is the settings that decide what a statement's names mean.
type session struct {
	Database, Role, Path string
	Temporary            []string // the names of its temporary tables
	Isolation            string

	catalog *catalog // a new schema can change the path
}

func (w *Watcher) connection(conn *pgx.Conn) *connection {
	data := conn.PgConn().CustomData()
	c, ok := data[w.name].(*connection)
	if !ok {
		c = &connection{conn: conn, prepared: map[string]string{}}
		data[w.name] = c
	}
	return c
}

// resolve returns the statement and arguments that pgx will send for a call.
func (c *connection) resolve(ctx context.Context, sql string, arguments []any) (string, []any) {
	var rewriter pgx.QueryRewriter
options:
	for ; len(arguments) > 0; arguments = arguments[1:] {
		switch option := arguments[0].(type) {
		case pgx.QueryRewriter:
			rewriter = option
		case pgx.QueryExecMode, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
		default:
			break options
		}
	}
	if rewriter != nil {
		sql, arguments, _ = rewriter.RewriteQuery(ctx, c.conn, sql, arguments) // after an error pgx sends nothing
	}
	if text, ok := c.prepared[sql]; ok {
		sql = text
	}
	return sql, arguments
}

// record notes what a statement may do to the transaction and the session.
func (c *connection) record(s *statement) {
	c.wrote = c.wrote || s.writes
	c.commits = c.commits || s.commits
	c.alteredSchema = c.alteredSchema || s.altersSchema
	c.alteredSession = c.alteredSession || s.altersSession
	if s.kind != query && s.names["transaction"] && s.names["set"] {
		c.setsTransaction = c.conn.PgConn().TxStatus() != idle
		c.imported = c.imported || s.names["snapshot"]
	}
	c.readCommitted = c.readCommitted && !s.commits // another transaction may follow at once
}

// seesLatest reports whether a statement sees all that was committed before its run began, and nothing that others cannot.
func (c *connection) seesLatest(ctx context.Context, s *statement) bool {
	switch {
	case c.imported, s.names["fetch"] && s.kind == utility: // a cursor has its own snapshot
		return false
	case c.owner == c.run:
		return true
	case c.wrote:
		return false
	case !c.readCommitted:
		in := c.askForSession(ctx)
		c.readCommitted = in != nil && in.Isolation == "read committed"
	}
	return c.readCommitted
}

// currentSession returns nil if the connection cannot be asked.
func (c *connection) currentSession(ctx context.Context, catalog *catalog) *session {
	if c.session == nil || c.session.catalog != catalog {
		if c.session = c.askForSession(ctx); c.session != nil {
			c.session.catalog = catalog
		}
	}
	return c.session
}

const sessionQuery = `SELECT json_build_object('Database', current_database(), 'Role', current_user,
	'Path', current_schemas(false)::text, 'Isolation', current_setting('transaction_isolation'),
	'Temporary', ARRAY(SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema() AND pg_my_temp_schema() <> 0))`

// askForSession makes the only query that a watcher sends on the service's connections. It returns
// nil if that fails, as the service's own statement is then about to.
func (c *connection) askForSession(ctx context.Context) *session {
	if c.setsTransaction {
		return nil
	}
	results, err := c.conn.PgConn().Exec(ctx, sessionQuery).ReadAll()
	var in session
	if err != nil || json.Unmarshal(results[0].Rows[0][0], &in) != nil {
		return nil
	}
	return &in
}
