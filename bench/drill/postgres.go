//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/doorstep/doorstep/internal/testing/child"
)

// nobody is the user who runs PostgreSQL for root, whom it refuses.
const nobody = 65534

type postgres struct {
	dsn    string
	server *child.Server
	admin  *pgx.Conn
}

// startPostgres makes a database in dir, and fills it.
func startPostgres(ctx context.Context, initdb, dir string) (*postgres, error) {
	initdb, err := filepath.EvalSymlinks(initdb) // the server is beside the real one
	if err != nil {
		return nil, err
	}
	var user *syscall.Credential
	if os.Geteuid() == 0 {
		user = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := os.Chown(dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), program), append([]string{"-D", "data"}, args...)...) //nolint:gosec // our own arguments
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: user}
		return cmd
	}

	password := rand.Text()                                                                       // other users can reach loopback too
	if err := os.WriteFile(filepath.Join(dir, "password"), []byte(password), 0o644); err != nil { //nolint:gosec // dir is private
		return nil, err
	}
	if out, err := command("initdb", "--username=drill", "--pwfile=password", "--auth=scram-sha-256", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb in %s (under root, set TMPDIR to a folder that other users can enter): %w\n%s", dir, err, out)
	}
	addr, err := child.FreeAddr()
	if err != nil {
		return nil, err
	}
	db := &postgres{dsn: fmt.Sprintf("postgres://drill:%s@%v/postgres?sslmode=disable", password, addr)}
	db.server, err = child.Serve(command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(addr.Port), "-k", "", "-F"), addr, syscall.SIGINT)
	if err != nil {
		return nil, err
	}
	if err := db.seed(ctx); err != nil {
		db.server.Stop()
		return nil, err
	}
	return db, nil
}

func (db *postgres) seed(ctx context.Context) (err error) {
	for range 100 { // it listens a moment before it serves
		if db.admin, err = pgx.Connect(ctx, db.dsn); err == nil || ctx.Err() != nil {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	if err != nil {
		return err
	}
	_, err = db.admin.Exec(ctx, fmt.Sprintf(`
		CREATE TABLE disk AS SELECT 0::float8 AS wait;
		CREATE TABLE products (id int PRIMARY KEY, version bigint, brand int);
		INSERT INTO products SELECT id, 0, id %% %[2]d FROM generate_series(0, %[1]d) id;
		CREATE TABLE reviews AS SELECT brand, (brand + n) %% 5 + 1 AS stars FROM generate_series(0, %[2]d) brand, generate_series(1, %[3]d) n ORDER BY brand;
		CREATE INDEX ON reviews (brand);
		ANALYZE`, lastProduct, brands, reviewsEach))
	return err
}

// setWait says how long each query waits, beyond its work.
func (db *postgres) setWait(ctx context.Context, d time.Duration) error {
	_, err := db.admin.Exec(ctx, `UPDATE disk SET wait = $1`, d.Seconds())
	return err
}

func (db *postgres) stop() {
	_ = db.admin.Close(context.Background()) // the server is about to go anyway
	db.server.Stop()
}
