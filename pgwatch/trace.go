package pgwatch

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/request"
)

// TraceQueryStart implements [pgx.QueryTracer].
func (w *Watcher) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	w.start(ctx, w.begin(ctx, conn), data.SQL, data.Args)
	return ctx
}

// TraceQueryEnd implements [pgx.QueryTracer].
func (w *Watcher) TraceQueryEnd(_ context.Context, conn *pgx.Conn, _ pgx.TraceQueryEndData) {
	w.end(conn)
}

// TraceBatchStart implements [pgx.BatchTracer].
func (w *Watcher) TraceBatchStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	c := w.begin(ctx, conn)
	for _, q := range data.Batch.QueuedQueries {
		w.start(ctx, c, q.SQL, q.Arguments)
	}
	return ctx
}

// TraceBatchQuery implements [pgx.BatchTracer].
func (w *Watcher) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}

// TraceBatchEnd implements [pgx.BatchTracer].
func (w *Watcher) TraceBatchEnd(_ context.Context, conn *pgx.Conn, _ pgx.TraceBatchEndData) {
	w.end(conn)
}

// TraceCopyFromStart implements [pgx.CopyFromTracer].
func (w *Watcher) TraceCopyFromStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceCopyFromStartData) context.Context {
	w.begin(ctx, conn).wrote = true
	return ctx
}

// TraceCopyFromEnd implements [pgx.CopyFromTracer].
func (w *Watcher) TraceCopyFromEnd(_ context.Context, conn *pgx.Conn, _ pgx.TraceCopyFromEndData) {
	w.end(conn)
}

// TracePrepareStart implements [pgx.PrepareTracer].
func (w *Watcher) TracePrepareStart(ctx context.Context, conn *pgx.Conn, data pgx.TracePrepareStartData) context.Context {
	if isOwnName := data.Name == data.SQL || strings.HasPrefix(data.Name, "stmtcache_"); data.Name != "" && !isOwnName {
		w.connection(conn).prepared[data.Name] = data.SQL
	}
	return ctx
}

// TracePrepareEnd implements [pgx.PrepareTracer].
func (w *Watcher) TracePrepareEnd(context.Context, *pgx.Conn, pgx.TracePrepareEndData) {}

// begin is called before each round trip.
func (w *Watcher) begin(ctx context.Context, conn *pgx.Conn) *connection {
	c := w.connection(conn)
	c.roundTrip = roundTrip{run: request.RunOf(ctx)}
	if conn.PgConn().TxStatus() == idle {
		c.transaction = transaction{owner: c.run}
	}
	return c
}

// start is called before each statement is sent.
func (w *Watcher) start(ctx context.Context, c *connection, sql string, arguments []any) {
	sql, arguments = c.resolve(ctx, sql, arguments)
	catalog := w.catalog.Load()
	s := catalog.statement(sql)
	c.record(s)
	switch {
	case c.run == nil:
		w.noteStray(ctx, s)
	case s.kind != control:
		w.follow(ctx, c, catalog, call{s, arguments, c.conn.TypeMap()})
	}
	c.willAlterSession = c.willAlterSession || s.altersSession || c.alteredSession && (s.commits || s.names["rollback"])
}

// follow tags the shared run with what a call reads.
func (w *Watcher) follow(ctx context.Context, c *connection, catalog *catalog, call call) {
	c.run.Tag([]tag{followed})
	if w.life.Err() != nil {
		c.run.ForbidSharing(httpcache.NoStore)
		return
	}
	if !c.seesLatest(ctx, call.statement) {
		w.note(call.redacted, "its transaction began before the handler, and has its own snapshot or writes", true)
		c.run.ForbidSharing(httpcache.NoStore)
		return
	}
	r := w.readsIn(ctx, c, catalog, call)
	if r.unfollowable != "" {
		w.note(call.redacted, r.unfollowable, true)
		c.run.Tag([]tag{anyChange, brief})
		return
	}
	tags, wide := r.tags(call, c.run.TagCount(), w.node.MaxTags)
	if why := cmp.Or(r.wide, wide); why != "" {
		w.note(call.redacted, why, false)
	}
	c.run.Tag(tags)
}

// readsIn returns what a call reads on a connection.
func (w *Watcher) readsIn(ctx context.Context, c *connection, catalog *catalog, call call) *reads {
	s := call.statement
	switch {
	case s.unfollowable != "":
		return &reads{unfollowable: s.unfollowable}
	case catalog.Database == "":
		return &reads{unfollowable: "the watcher has not read the schema yet"}
	case slices.ContainsFunc(call.arguments, isFromClock):
		return &reads{unfollowable: "an argument may be a time that depends on the clock"}
	case c.conn.PgConn().ParameterStatus("client_encoding") != "UTF8": // the triggers hash keys in UTF-8
		return &reads{unfollowable: "its connection's client_encoding is not UTF8"}
	}
	in := c.currentSession(ctx, catalog)
	switch {
	case in == nil:
		return &reads{unfollowable: "its connection's role and search path could not be read"}
	case in.Database != catalog.Database:
		return &reads{unfollowable: "it is sent to the database " + in.Database + ", which is not the watcher's"}
	case slices.ContainsFunc(in.Temporary, func(name string) bool { return s.names[name] }):
		return &reads{unfollowable: "it names a temporary table"}
	case s.reader != "": // the planner may even have put the function's result in its place
		return s.readsByName("the function " + s.reader + " reads tables")
	case s.kind == script || c.willAlterSession:
		return s.readsByName("it is sent together with statements that may change what it means")
	}
	return w.readsOf(catalog, s, in)
}

// end is called after each round trip. One that has failed may have been committed all the same.
func (w *Watcher) end(conn *pgx.Conn) {
	c := w.connection(conn)
	ended := conn.PgConn().TxStatus() == idle || conn.IsClosed()
	if c.willAlterSession || ended && c.alteredSession {
		c.session = nil
	}
	if c.wrote && (ended || c.commits) {
		// In a shared run it is most likely a read through dynamic SQL, which must not outdate its own response.
		w.committed(effects{altersSchema: c.alteredSchema, writesUnwatched: c.run == nil})
	}
	c.roundTrip = roundTrip{}
	if ended {
		c.owner = nil // which would keep the request in memory
	}
}
