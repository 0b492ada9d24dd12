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
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/doorstep/doorstep/internal/testing/child"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// Find returns the path of a program that is on PATH, or where Debian puts servers.
func Find(program string) (string, error) {
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program) // the pattern is well formed
	for _, name := range append([]string{program, "/usr/sbin/" + program}, versions...) {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: %w", program, exec.ErrNotFound)
}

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

// Start makes a cluster in dir, and returns once that serves.
func Start(ctx context.Context, dir string) (*Server, error) {
	initdb, err := Find("initdb")
	if err != nil {
		return nil, fmt.Errorf("install postgresql: %w", err)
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

// New starts a server that lasts for one test.
func New(tb testing.TB) *Server {
	dir, err := os.MkdirTemp("", "doorstep-postgres-") // the server's user could not enter tb.TempDir
	Require(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	s, err := Start(tb.Context(), dir)
	Require(tb, err)
	tb.Cleanup(s.Stop)
	return s
}

// Require ends a test after an error. If a program is not installed it skips, unless servers are required.
func Require(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, exec.ErrNotFound) && os.Getenv(redistest.RequireVariable) == "" {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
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
