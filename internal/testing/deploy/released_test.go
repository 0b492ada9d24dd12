package deploy_test

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/doorstep/doorstep/internal/testing/child"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// released is the commit of the latest release.
const released = "fdae851"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// releasedSource returns a directory with the released commit and today's service.go.
// Go's build cache goes by a package's path, so the directory is kept for the next run.
func releasedSource(t *testing.T) string {
	t.Helper()
	archive, err := exec.CommandContext(t.Context(), "git", "-C", "../../..", "archive", "--format=zip", "-0", released).Output()
	if err != nil {
		redistest.Lacks(t, fmt.Errorf("this needs git, and a clone that has commit %s: %w", released, err))
	}
	service, err := os.ReadFile("service.go")
	check(t, err)
	main, err := os.ReadFile("testdata/main.go")
	check(t, err)
	cache, err := os.UserCacheDir()
	if cache = filepath.Join(cache, "doorstep-test"); err != nil || os.MkdirAll(cache, 0o700) != nil {
		cache = t.TempDir()
	}
	dir := filepath.Join(cache, fmt.Sprintf("%s-%.6x", released, sha256.Sum256(append(service, main...))))
	if _, err := os.Stat(dir); err == nil { //nolint:gosec // our own directory
		return dir
	}

	draft, err := os.MkdirTemp(cache, "")
	check(t, err)
	defer os.RemoveAll(draft)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(t, err)
	check(t, os.CopyFS(draft, files))
	check(t, os.RemoveAll(filepath.Join(draft, "internal/testing/deploy")))
	check(t, os.CopyFS(filepath.Join(draft, "internal/testing/deploy"), os.DirFS(".")))
	if err := os.Rename(draft, dir); !os.IsExist(err) { //nolint:gosec // our own directory, which another run may have made first
		check(t, err)
	}
	return dir
}

// startReleased builds a node from the released commit, and returns its URL.
func startReleased(t *testing.T, redisAddr string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "node")
	build := exec.CommandContext(t.Context(), "go", "build", "-gcflags=./...=-N -l -dwarf=false", "-ldflags=-s", "-buildvcs=false", //nolint:gosec // our own arguments
		"-o", program, "./internal/testing/deploy/testdata")
	build.Dir, build.Env = releasedSource(t), append(os.Environ(), "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s in %s: %v\n%s", released, build.Dir, err, out)
	}
	addr, err := child.FreeAddr()
	check(t, err)
	node, err := child.Serve(exec.CommandContext(t.Context(), program, redisAddr, addr.String()), addr, syscall.SIGKILL) //nolint:gosec // built just now
	check(t, err)
	t.Cleanup(node.Stop)
	return "http://" + addr.String()
}
