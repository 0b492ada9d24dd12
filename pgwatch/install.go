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
// triggers must change. While a transaction holds one of those, it tries again until ctx ends.
func Install(ctx context.Context, dsn string, tables ...string) error {
	return migrate(ctx, dsn, InstallSQL(tables...))
}

// InstallSQL returns the one statement that [Install] runs, for a migration tool.
func InstallSQL(tables ...string) string {
	escape := strings.NewReplacer(`\`, `\\`, `'`, `''`, `$`, `\044`) // a $ could end the script's own quotes
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = "E'" + escape.Replace(table) + "'"
	}
	return strings.Replace(installScript, "/* tables */", strings.Join(names, ", "), 1)
}

// Uninstall removes all that [Install] has added.
func Uninstall(ctx context.Context, dsn string) error { return migrate(ctx, dsn, UninstallSQL) }

// UninstallSQL is the one statement that [Uninstall] runs. It drops the triggers
// first, since writers lock their own table before the table of changes.
const UninstallSQL = `DO $$
DECLARE
	reporter regproc;
BEGIN
	FOR reporter IN SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('doorstep_pgwatch') LOOP
		EXECUTE format('DROP FUNCTION %s CASCADE', reporter);
	END LOOP;
	DROP SCHEMA IF EXISTS doorstep_pgwatch CASCADE;
END $$;`

const lockNotAvailable = "55P03"

// migrate runs DDL. It waits only briefly for each lock, since writers queue behind a lock that is waited for.
func migrate(ctx context.Context, dsn, script string) error {
	pool, err := connect(dsn)
	if err != nil {
		return err
	}
	defer pool.Close()
	for {
		_, err := pool.Exec(ctx, readCommitted+"SET LOCAL lock_timeout = '100ms';"+script)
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
