package pgwatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// explainers is how many statements are explained at once, and maxPending how many may be waiting for that.
	explainers = 2
	maxPending = 32
	// explainWait is how long the first runs of a statement wait for its plan.
	explainWait    = 250 * time.Millisecond
	explainTimeout = 5 * time.Second
	explainRetry   = time.Second
)

// A planKey is a statement as one role and search path see it.
type planKey struct{ sql, role, path string }

type pendingPlan struct {
	done  chan struct{} // closed once reads is set
	due   time.Time     // when runs stop waiting for it
	reads *reads
}

var notYetExplained = &reads{unfollowable: "it has not been explained yet"}

// readsOf returns what a query reads in a session. The first call has it explained.
func (w *Watcher) readsOf(c *catalog, s *statement, in *session) *reads {
	key := planKey{s.generic, in.Role, in.Path}
	p, ok := c.plans.GetIfPresent(key)
	if !ok {
		if p = w.startExplaining(c, s, key); p == nil {
			return notYetExplained
		}
	}
	select {
	case <-p.done:
		return p.reads
	default:
	}
	select {
	case <-p.done:
		return p.reads
	case <-time.After(time.Until(p.due)):
		return notYetExplained
	}
}

// startExplaining returns nil if too many statements are waiting already.
func (w *Watcher) startExplaining(c *catalog, s *statement, key planKey) *pendingPlan {
	if w.pending.Load() >= maxPending {
		return nil
	}
	p, isNew := c.plans.SetIfAbsent(key, &pendingPlan{done: make(chan struct{}), due: time.Now().Add(explainWait)})
	if !isNew {
		return p
	}
	w.pending.Add(1)
	go func() {
		defer w.pending.Add(-1)
		defer close(p.done)
		w.explaining <- struct{}{}
		defer func() { <-w.explaining }()
		var err error
		if p.reads, err = w.analyse(c, s, key); err != nil {
			p.reads = &reads{unfollowable: "it cannot be explained: " + describe(err)}
			time.AfterFunc(explainRetry, func() { c.plans.Invalidate(key) })
		}
	}()
	return p
}

func (w *Watcher) analyse(c *catalog, s *statement, key planKey) (*reads, error) {
	restricted := func(t *table) bool { return t.Restricted }
	if key.role != c.Role && slices.ContainsFunc(s.tables, restricted) {
		return s.readsByName("row security gives the watcher's role another plan"), nil
	}
	ctx, cancel := context.WithTimeout(w.life, explainTimeout)
	defer cancel()
	p, err := w.explain(ctx, s.generic, key.path)
	switch {
	case isRefusal(err): // the watcher lacks a privilege or a setting, or no parameter can stand for a literal
		return s.readsByName("it has no generic plan: " + describe(err)), nil
	case err != nil:
		return nil, err
	}
	return c.readsByPlan(s, p), nil
}

// plannerSettings ask for a plan that holds for all arguments, and that shows each table's conditions in its Filter.
const plannerSettings = `BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
	SELECT set_config(name, 'off', true) FROM unnest('{enable_indexscan, enable_indexonlyscan, enable_bitmapscan, enable_tidscan,
		enable_partition_pruning, constraint_exclusion, quote_all_identifiers, jit}'::text[]) name;
	SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL max_parallel_workers_per_gather = 0;
	SET LOCAL standard_conforming_strings = on; SET LOCAL lock_timeout = '200ms'`

// explain returns the generic plan of a statement, which it does not run. It uses one
// transaction and leaves nothing behind, for the sake of PgBouncer.
func (w *Watcher) explain(ctx context.Context, sql, path string) (p plan, _ error) {
	conn, err := w.pool.Acquire(ctx)
	if err != nil {
		return p, err
	}
	defer conn.Release() // which closes a connection that is still in the transaction
	end := "ROLLBACK"
	defer func() { _, _ = conn.Exec(ctx, end) }()
	if _, err := conn.Exec(ctx, plannerSettings); err != nil {
		return p, err
	}
	var got string
	err = conn.QueryRow(ctx, `SELECT current_schemas(false)::text FROM set_config('search_path',
		array_to_string(ARRAY(SELECT quote_ident(unnest($1::text::text[]))), ','), true)`, path).Scan(&got)
	if err != nil {
		return p, err
	}
	if got != path {
		return p, &pgconn.PgError{Severity: "ERROR", Code: "42501", Message: "the watcher's role may not use all of the schemas " + path}
	}

	// The extended protocol refuses a second statement in the text.
	name := fmt.Sprint("doorstep_pgwatch_", rand.Uint64())
	prepare := "PREPARE " + name + "(bool" + strings.Repeat(",bool", parameterShift-1) + ") AS " + sql
	if _, err := conn.Conn().PgConn().ExecParams(ctx, prepare, nil, nil, nil, nil).Close(); err != nil {
		return p, err
	}
	end += "; DEALLOCATE " + name
	err = conn.QueryRow(ctx, `SELECT parameter_types::oid[] FROM pg_prepared_statements WHERE name = $1`, name).Scan(&p.parameterTypes)
	if err != nil {
		return p, err
	}
	var text []byte
	nulls := "NULL" + strings.Repeat(",NULL", len(p.parameterTypes)-1)
	err = conn.QueryRow(ctx, "EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) EXECUTE "+name+"("+nulls+")", pgx.QueryExecModeSimpleProtocol).Scan(&text)
	if err != nil {
		return p, err
	}
	p.parameterTypes = p.parameterTypes[parameterShift:]
	return p, json.Unmarshal(text, &p.trees)
}

// isRefusal reports whether the server has rejected a statement, and would do so again.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc([]string{"0A", "22", "23", "3F", "42", "54", "P0"}, func(class string) bool {
		return strings.HasPrefix(failure.Code, class)
	})
}

// describe leaves out those of the server's messages that may quote a value.
func describe(err error) string {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if ok && (failure.Code == "42601" || !strings.HasPrefix(failure.Code, "42")) {
		return "SQLSTATE " + failure.Code
	}
	return err.Error()
}
