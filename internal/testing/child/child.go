// Package child runs servers on loopback, for tests and benchmarks.
package child

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// Ports come from below the range that the system hands out, in turn from a random
// start. So none is taken by a connection, or by another test, while its server is
// starting or has been killed for a moment.
const firstPort, ports = 10_000, 20_000

var (
	portOffset = rand.IntN(ports)
	portsTried atomic.Int64
)

// FreeAddr returns a loopback address whose port was free a moment ago.
func FreeAddr() (addr *net.TCPAddr, err error) {
	for range 100 {
		addr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: firstPort + (portOffset+int(portsTried.Add(1)))%ports}
		var l *net.TCPListener
		if l, err = net.ListenTCP("tcp", addr); err == nil {
			return addr, l.Close()
		}
	}
	return nil, err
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
