//go:build linux

package main

import (
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/doorstep/doorstep/bench/internal/machine"
	"github.com/doorstep/doorstep/bench/internal/site"
	"github.com/doorstep/doorstep/internal/testing/child"
)

var (
	//go:embed varnish.vcl
	varnishConfig string
	//go:embed nginx.conf
	nginxConfig string
)

// quietVarnish turns off the bulk of Varnish's log, since no other server keeps one.
const quietVarnish = "vsl_mask=-ReqHeader,-ReqUnset,-RespHeader,-RespUnset,-BereqHeader,-BereqUnset,-BerespHeader,-BerespUnset,-ObjHeader,-Timestamp,-VCL_call,-VCL_return"

type process struct {
	*child.Server
	addr *net.TCPAddr
}

// A contender is a server that takes the load, and the one that runs the handler, which may be the same.
type contender struct {
	name          string
	front, origin process
}

// cpu returns the processor time of the front, and of the origin if that is another process.
func (c contender) cpu() (front, origin time.Duration, _ error) {
	own, others, err := machine.CPU(c.front.Pid())
	if err == nil && c.origin != c.front {
		origin, _, err = machine.CPU(c.origin.Pid())
	}
	return own + others, origin, err
}

// A field is the servers that are compared.
type field struct {
	contenders []contender
	processes  []process
	dir        string
}

// start starts the contenders. Even after an error, stop must follow.
func (f *field) start() (err error) {
	varnishd, noVarnish := machine.Find("varnishd", "varnish")
	nginx, noNginx := machine.Find("nginx", "nginx-light")
	if err := errors.Join(noVarnish, noNginx); err != nil {
		return err
	}
	if f.dir, err = os.MkdirTemp("", "doorstep-loopback-"); err != nil {
		return err
	}
	if err := os.Chmod(f.dir, 0o711); err != nil { //nolint:gosec // under root, nginx's workers are another user
		return err
	}
	for _, r := range [...]role{staticRole, doorstepRole} {
		p, err := f.startRole(r)
		if err != nil {
			return err
		}
		f.contenders = append(f.contenders, contender{string(r), p, p})
	}
	config := filepath.Join(f.dir, "varnish.vcl")
	if err := f.startProxy("Varnish", config, varnishConfig, varnishd, "-F", "-j", "none", "-T", "none", "-n", filepath.Join(f.dir, "varnish"),
		"-a", "LISTEN", "-f", config, "-s", fmt.Sprint("malloc,", site.CacheSize), "-p", quietVarnish); err != nil {
		return err
	}
	config = filepath.Join(f.dir, "nginx.conf")
	return f.startProxy("nginx", config, nginxConfig, nginx, "-p", f.dir, "-c", config, "-e", "stderr")
}

// startProxy starts an origin, writes config to file, and runs the command.
func (f *field) startProxy(name, file, config string, command ...string) error {
	origin, err := f.startRole(originRole)
	if err != nil {
		return err
	}
	addr, err := child.FreeAddr()
	if err != nil {
		return err
	}
	config = strings.NewReplacer("ORIGIN", origin.addr.String(), "LISTEN", addr.String()).Replace(config)
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return err
	}
	front, err := f.runAt(addr, "", command)
	f.contenders = append(f.contenders, contender{name, front, origin})
	return err
}

// runAt starts a server, with addr in place of the argument LISTEN.
func (f *field) runAt(addr *net.TCPAddr, r role, command []string) (process, error) {
	cmd := exec.Command(command[0]) //nolint:gosec // our own arguments
	for _, arg := range command[1:] {
		if arg == "LISTEN" {
			arg = addr.String()
		}
		cmd.Args = append(cmd.Args, arg)
	}
	cmd.Env = append(os.Environ(), roleVariable+"="+string(r))
	server, err := child.Serve(cmd, addr, syscall.SIGTERM)
	if err != nil {
		return process{}, err
	}
	f.processes = append(f.processes, process{server, addr})
	return process{server, addr}, nil
}

// startRole starts this program as a server.
func (f *field) startRole(r role) (process, error) {
	addr, err := child.FreeAddr()
	if err != nil {
		return process{}, err
	}
	return f.runAt(addr, r, []string{"/proc/self/exe", "LISTEN"})
}

func (f *field) stop() {
	for _, p := range f.processes {
		p.Stop()
	}
	_ = os.RemoveAll(f.dir) // it is a temporary folder
}
