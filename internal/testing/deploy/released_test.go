package deploy_test

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/doorstep/doorstep/internal/testing/child"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// released is the commit of the latest release.
const released = "1111b44"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startReleased builds a node from the released commit, and returns its URL. It is
// built with today's go.mod, whose modules are at hand, so it needs no network.
func startReleased(t *testing.T, redisAddr string) string {
	t.Helper()
	const root, here = "../../..", "internal/testing/deploy"
	archive, err := exec.CommandContext(t.Context(), "git", "-C", root, "archive", "--format=zip", "-0", released).Output()
	if err != nil && os.Getenv(redistest.RequireVariable) == "" {
		t.Skipf("this needs git, and a clone that has commit %s: %v", released, err)
	}
	check(t, err)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(t, err)
	dir := t.TempDir()
	check(t, os.CopyFS(dir, files))
	check(t, os.CopyFS(filepath.Join(dir, here), os.DirFS(".")))
	modules, err := filepath.Abs(filepath.Join(root, "go.mod"))
	check(t, err)

	build := exec.CommandContext(t.Context(), "go", "build", "-modfile", modules, "-mod=readonly", "-buildvcs=false", "-ldflags=-s", "-o", "node", "./"+here+"/testdata") //nolint:gosec // our own arguments
	build.Dir, build.Env = dir, append(os.Environ(), "GOWORK=off", "GOPROXY=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", released, err, out)
	}
	addr, err := child.FreeAddr()
	check(t, err)
	node, err := child.Serve(exec.CommandContext(t.Context(), filepath.Join(dir, "node"), redisAddr, addr.String()), addr, syscall.SIGKILL) //nolint:gosec // built just now
	check(t, err)
	t.Cleanup(node.Stop)
	return "http://" + addr.String()
}
