package pgwatch

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed install.sql
var installScript string

// Install adds the schema doorstep_pgwatch, and triggers on the named tables and their
// partitions. With no names it takes every table that the role owns. Names are spelt as in SQL.
//
// Run it after each migration. It needs the tables' owner, and locks only the tables whose
// triggers must change, one at a time. While a transaction holds one of those, it tries again until ctx ends.
func Install(ctx context.Context, dsn string, tables ...string) error {
	return migrate(ctx, dsn, InstallSQL(tables...))
}

// InstallSQL returns what [Install] runs as one statement, for a migration tool.
// That keeps each lock to its end, so under steady writes give it one table at a time.
func InstallSQL(tables ...string) string {
	escape := strings.NewReplacer(`\`, `\\`, `'`, `''`, `$`, `\044`, `*`, `\052`) // so that a name ends no quote, and begins no step
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = "E'" + escape.Replace(table) + "'"
	}
	return strings.Replace(installScript, "/* tables */", strings.Join(names, ", "), 1)
}

// Uninstall removes all that [Install] has added.
func Uninstall(ctx context.Context, dsn string) error { return migrate(ctx, dsn, UninstallSQL) }

// UninstallSQL is what [Uninstall] runs, as one statement. It drops the triggers
// first, since writers lock their own table before the table of changes.
const UninstallSQL = `DO $$
DECLARE
	t record;
BEGIN
	FOR t IN SELECT tgname, tgrelid FROM pg_trigger WHERE tgname ^@ 'doorstep_pgwatch_' AND tgparentid = 0 ORDER BY tgrelid LOOP
		/* step */ EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', t.tgname, t.tgrelid::regclass);
	END LOOP;
	/* step */ DROP SCHEMA IF EXISTS doorstep_pgwatch CASCADE;
END $$;`

const lockNotAvailable = "55P03"

// newStep begins a transaction inside a script. It waits only briefly for its lock, since writers queue behind it.
// If it held another table's lock meanwhile, it would deadlock with the writers of both.
const newStep = "COMMIT;" + readCommitted + "SET LOCAL lock_timeout = '100ms';"

// migrate runs a script, again and again until it has had all its locks.
func migrate(ctx context.Context, dsn, script string) error {
	pool, err := connect(dsn)
	if err != nil {
		return err
	}
	defer pool.Close()
	for {
		_, err := pool.Exec(ctx, strings.ReplaceAll(script, "/* step */", newStep))
		if err == nil {
			return nil
		}
		if failure, ok := errors.AsType[*pgconn.PgError](err); !ok || failure.Code != lockNotAvailable {
			return fmt.Errorf("pgwatch: %w", err)
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("pgwatch: another transaction holds a table: %w", ctx.Err())
		}
	}
}
