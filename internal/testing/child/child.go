// Package child runs servers on loopback, for tests and benchmarks.
package child

import (
	"bytes"
	"fmt"
	"net"
	"os/exec"
	"syscall"
	"time"
)

// FreeAddr returns a loopback address whose port was free a moment ago.
func FreeAddr() (*net.TCPAddr, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr), nil
}

// A Server is a process that listens.
type Server struct {
	cmd    *exec.Cmd
	stop   syscall.Signal
	ended  chan struct{}
	output bytes.Buffer // not to be read before it has ended
}

// Serve starts cmd, and waits until addr accepts connections. stop is the signal
// that ends it, which on Linux it also gets if this process dies.
func Serve(cmd *exec.Cmd, addr *net.TCPAddr, stop syscall.Signal) (*Server, error) {
	s := &Server{cmd: cmd, stop: stop, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &s.output, &s.output, time.Second
	bind(cmd, stop)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // which reports the signal
		close(s.ended)
	}()
	for range 3000 {
		if conn, err := net.DialTCP("tcp", nil, addr); err == nil {
			return s, conn.Close()
		}
		select {
		case <-s.ended:
			return nil, fmt.Errorf("%s ended at start-up (%v):\n%s", cmd.Path, cmd.ProcessState, &s.output)
		case <-time.After(10 * time.Millisecond):
		}
	}
	s.Stop()
	return nil, fmt.Errorf("%s did not listen on %v:\n%s", cmd.Path, addr, &s.output)
}

// Pid returns its process id.
func (s *Server) Pid() int { return s.cmd.Process.Pid }

// Freeze stops it with SIGSTOP.
func (s *Server) Freeze() error { return s.cmd.Process.Signal(stopSignal) }

// Thaw undoes Freeze.
func (s *Server) Thaw() error { return s.cmd.Process.Signal(continueSignal) }

// Stop ends it, by force if its signal has not done so in 10 s. It may be called again.
func (s *Server) Stop() {
	_ = s.cmd.Process.Signal(s.stop) // it may have ended already
	select {
	case <-s.ended:
	case <-time.After(10 * time.Second):
		_ = s.cmd.Process.Kill()
		<-s.ended
	}
}
