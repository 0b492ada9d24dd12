//go:build unix

// Package pgtest starts PostgreSQL on loopback, for tests and benchmarks.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/doorstep/doorstep/internal/testing/child"
)

// ErrNotInstalled is returned by [Start] on a machine without PostgreSQL.
var ErrNotInstalled = errors.New("initdb is neither on PATH nor in /usr/lib/postgresql; install postgresql")

// nobody is the user who runs servers for root, whom PostgreSQL and PgBouncer refuse.
const nobody = 65534

// A Server is a PostgreSQL with the superuser postgres. It does not wait for the disk.
type Server struct {
	*child.Server
	Addr *net.TCPAddr
	// Password is the superuser's. Other users of the machine can reach loopback too.
	Password string
	dir      string
}

// Start makes a cluster in dir, and returns once that serves. It uses the initdb on PATH, or else Debian's.
func Start(ctx context.Context, dir string) (*Server, error) {
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // fails only for a bad pattern
		if len(found) == 0 {
			return nil, ErrNotInstalled
		}
		initdb = found[len(found)-1]
	}
	if initdb, err = filepath.EvalSymlinks(initdb); err != nil { // the server is beside the real one
		return nil, err
	}
	if os.Geteuid() == 0 {
		if err := os.Chown(dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	s := &Server{Password: rand.Text(), dir: dir}
	if err := os.WriteFile(filepath.Join(dir, "password"), []byte(s.Password), 0o644); err != nil { //nolint:gosec // dir is private
		return nil, err
	}
	out, err := s.Command(initdb, "-D", "data", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256",
		"--no-locale", "--encoding=UTF8", "--no-sync").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("initdb in %s (under root, set TMPDIR to a folder that other users can enter): %w\n%s", dir, err, out)
	}
	// Here and not on the command line, so that ALTER SYSTEM can change it.
	if err := os.WriteFile(filepath.Join(dir, "data", "postgresql.auto.conf"), []byte("fsync = off\n"), 0o600); err != nil {
		return nil, err
	}
	if s.Addr, err = child.FreeAddr(); err != nil {
		return nil, err
	}
	postgres := s.Command(filepath.Join(filepath.Dir(initdb), "postgres"),
		"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(s.Addr.Port), "-k", "", "-N", "200")
	if s.Server, err = child.Serve(postgres, s.Addr, syscall.SIGINT); err != nil {
		return nil, err
	}
	for range 200 { // it listens a moment before it serves
		var conn *pgx.Conn
		if conn, err = pgx.Connect(ctx, s.DSN("postgres", "postgres")); err == nil {
			return s, conn.Close(ctx)
		}
		time.Sleep(50 * time.Millisecond)
	}
	s.Stop()
	return nil, err
}

// Command returns a command that runs in the server's folder, as the server's user.
func (s *Server) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:gosec // our own arguments
	cmd.Dir, cmd.SysProcAttr = s.dir, &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

// DSN returns the URL of a database, for a role that has the superuser's password.
func (s *Server) DSN(role, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%v/%s?sslmode=disable", role, s.Password, s.Addr, database)
}
