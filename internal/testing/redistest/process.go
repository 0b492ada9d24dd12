package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/testing/child"
)

// A Process is a redis-server on loopback.
type Process struct {
	Addr   *net.TCPAddr
	dir    string
	server *child.Server // nil while it is dead
}

// Start runs a server in dir with the given lines of configuration, and waits
// until it answers. A line that begins with "sentinel" makes it a Sentinel.
func Start(dir string, config ...string) (*Process, error) {
	addr, err := child.FreeAddr()
	if err != nil {
		return nil, err
	}
	p := &Process{Addr: addr, dir: dir}
	config = append(config, "bind 127.0.0.1", fmt.Sprint("port ", addr.Port), `save ""`)
	if err := os.WriteFile(filepath.Join(dir, "redis.conf"), []byte(strings.Join(config, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	var args []string
	if strings.HasPrefix(config[0], "sentinel") {
		args = []string{"--sentinel"}
	}
	return p, p.launch(args...)
}

func (p *Process) launch(args ...string) (err error) {
	cmd := exec.Command("redis-server", append([]string{"./redis.conf"}, args...)...) //nolint:gosec // our own arguments
	cmd.Dir = p.dir
	if p.server, err = child.Serve(cmd, p.Addr, syscall.SIGKILL); err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < 30*time.Second; { // it may be loading a snapshot
		if _, err = p.Do("PING"); err == nil {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	p.Kill()
	return fmt.Errorf("redis-server does not answer: %w", err)
}

// Do sends one command, whose words are separated by spaces, and returns its reply as text.
func (p *Process) Do(command string) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: p.Addr.String()})
	defer client.Close()
	var words []any
	for word := range strings.FieldsSeq(command) {
		words = append(words, word)
	}
	reply, err := client.Do(context.Background(), words...).Result()
	return fmt.Sprint(reply), err
}

// Freeze stops the process with SIGSTOP.
func (p *Process) Freeze() error { return p.server.Freeze() }

// Kill ends the process at once, if it is running.
func (p *Process) Kill() {
	if p.server != nil {
		p.server.Stop()
		p.server = nil
	}
}

// Mend thaws a frozen server, and restarts a dead one from its last SAVE, or empty.
func (p *Process) Mend() error {
	if p.server == nil {
		return p.launch()
	}
	return p.server.Thaw()
}
