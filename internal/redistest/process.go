package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Process is a redis-server on loopback.
type Process struct {
	Port int
	dir  string
	cmd  *exec.Cmd // nil while it is dead
}

// FreePort returns a loopback port that was free a moment ago.
func FreePort() (int, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port, nil
}

// Start runs a server in dir with the given lines of configuration, and waits
// until it answers. A line that begins with "sentinel" makes it a Sentinel.
func Start(dir string, config ...string) (*Process, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p := &Process{Port: port, dir: dir}
	config = append(config, "bind 127.0.0.1", "port "+strconv.Itoa(port), `save ""`, "logfile redis.log")
	if err := os.WriteFile(filepath.Join(dir, "redis.conf"), []byte(strings.Join(config, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	var args []string
	if strings.HasPrefix(config[0], "sentinel") {
		args = []string{"--sentinel"}
	}
	return p, p.launch(args...)
}

// Addr returns its host and port.
func (p *Process) Addr() string { return "127.0.0.1:" + strconv.Itoa(p.Port) }

func (p *Process) launch(args ...string) error {
	cmd := exec.Command("redis-server", append([]string{"./redis.conf"}, args...)...) //nolint:gosec // our own arguments
	cmd.Dir = p.dir
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd = cmd
	var err error
	for range 1000 {
		var conn net.Conn
		if conn, err = net.Dial("tcp", p.Addr()); err == nil {
			_ = conn.Close()
			if _, err = p.Do("PING"); err == nil {
				return nil
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	p.Kill()
	log, unread := os.ReadFile(filepath.Join(p.dir, "redis.log"))
	return errors.Join(fmt.Errorf("redis-server did not start: %w\n%s", err, log), unread)
}

// Do sends one command, whose words are separated by spaces, and returns its reply as text.
func (p *Process) Do(command string) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: p.Addr()})
	defer client.Close()
	var words []any
	for word := range strings.FieldsSeq(command) {
		words = append(words, word)
	}
	reply, err := client.Do(context.Background(), words...).Result()
	return fmt.Sprint(reply), err
}

// Freeze stops the process with SIGSTOP.
func (p *Process) Freeze() error { return p.cmd.Process.Signal(stopSignal) }

// Kill ends the process at once, if it is running.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have died by itself
		_ = p.cmd.Wait()         // which reports the signal
		p.cmd = nil
	}
}

// Mend thaws a frozen server, and restarts a dead one from its last SAVE, or empty.
func (p *Process) Mend() error {
	if p.cmd == nil {
		return p.launch()
	}
	return p.cmd.Process.Signal(continueSignal)
}
