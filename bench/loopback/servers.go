//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/bench/internal/static"
	"github.com/doorstep/doorstep/internal/testing/child"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// roleVariable makes this program the server "bare" or "doorstep", at the address in its argument.
const roleVariable = "DOORSTEP_LOOPBACK_ROLE"

func routes(wrap func(http.Handler) http.Handler) http.Handler {
	mux := http.NewServeMux()
	for _, size := range sizes {
		mux.Handle(fmt.Sprint("GET /", size), wrap(static.Handler(size)))
	}
	return mux
}

// serve serves until the process is killed.
func serve(role, addr string) error {
	wrap := func(h http.Handler) http.Handler { return h }
	if role == "doorstep" {
		door, err := doorstep.New(doorstep.Config{})
		if err != nil {
			return err
		}
		wrap = static.Chain(door).Handler
	}
	return http.ListenAndServe(addr, routes(wrap)) //nolint:gosec // time-outs are no part of the comparison
}

// nginxConfig caches as a proxy, as the others do. It takes an address and an origin.
const nginxConfig = `daemon off; pid nginx.pid; worker_processes auto;
events {}
http {
	access_log off; keepalive_requests 1000000; open_file_cache max=16;
	client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
	proxy_cache_path cache keys_zone=hot:1m inactive=1h;
	proxy_cache hot;
	server {
		listen %v;
		location / { proxy_pass %[2]s; }
		location /65536 { proxy_pass %[2]s; sendfile on; } # which is quicker only at this size
	}
}
`

const contenders = 4

// A field is the servers that are compared, of which the first is the bare one.
type field struct {
	servers []server
	dir     string
	origin  *httptest.Server // of Varnish and nginx
	fetches atomic.Int64
}

type server struct {
	*child.Server
	name string
	addr *net.TCPAddr
}

func (s server) url(size int) string { return fmt.Sprintf("http://%v/%d", s.addr, size) }

// startField starts the servers, and warms their caches.
func startField(ctx context.Context, varnishd, nginx string) (_ *field, err error) {
	f := new(field)
	if f.dir, err = os.MkdirTemp("", "doorstep-loopback-"); err != nil {
		return nil, err
	}
	f.origin = httptest.NewServer(routes(func(h http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.fetches.Add(1); h.ServeHTTP(w, r) })
	}))
	defer func() {
		if err != nil {
			f.stop()
		}
	}()
	if err := os.Chmod(f.dir, 0o711); err != nil { //nolint:gosec // under root, nginx's workers are another user
		return nil, err
	}
	for _, name := range [contenders]string{"bare", "doorstep", "Varnish", "nginx"} {
		s := server{name: name}
		if s.addr, err = child.FreeAddr(); err != nil {
			return nil, err
		}
		words := []string{"/proc/self/exe", s.addr.String()}
		switch name {
		case "Varnish":
			words = []string{varnishd, "-F", "-j", "none", "-T", "none", "-n", filepath.Join(f.dir, "varnish"),
				"-a", s.addr.String(), "-b", f.origin.Listener.Addr().String(), "-s", "malloc,64m"}
		case "nginx":
			words = []string{nginx, "-p", f.dir, "-c", "nginx.conf", "-e", "stderr"}
			if err := os.WriteFile(filepath.Join(f.dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, s.addr, f.origin.URL), 0o600); err != nil {
				return nil, err
			}
		}
		cmd := exec.Command(words[0], words[1:]...) //nolint:gosec // our own arguments
		cmd.Env = append(os.Environ(), roleVariable+"="+name)
		if s.Server, err = child.Serve(cmd, s.addr, syscall.SIGTERM); err != nil {
			return nil, err
		}
		f.servers = append(f.servers, s)
		for _, size := range sizes {
			if _, err := s.get(ctx, size); err != nil {
				return nil, err
			}
		}
	}
	return f, nil
}

// get checks one answer, and returns its header.
func (s server) get(ctx context.Context, size int) (http.Header, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url(size), nil)
	if err != nil {
		return nil, err
	}
	r.Header = kit.Browser("/").Header
	res, err := (&http.Client{Timeout: 30 * time.Second}).Do(r)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	n, err := io.Copy(io.Discard, res.Body)
	if err == nil && (res.StatusCode != http.StatusOK || n != int64(size)) {
		err = fmt.Errorf("%s answered %s with %d bytes, not %d", s.name, res.Status, n, size)
	}
	return res.Header, err
}

// allWereHits returns an error if a cache was not answering from what it had stored.
func (f *field) allWereHits(ctx context.Context) error {
	if n := f.fetches.Load(); n != int64(2*len(sizes)) {
		return fmt.Errorf("the origin was asked %d times, and not once a size by each proxy", n)
	}
	for _, size := range sizes {
		h, err := f.servers[1].get(ctx, size)
		if err != nil {
			return err
		}
		if status := h.Get("Cache-Status"); !strings.HasSuffix(status, "; hit") {
			return fmt.Errorf("doorstep's answer was %q", status)
		}
	}
	return nil
}

func (f *field) stop() {
	for _, s := range f.servers {
		s.Stop()
	}
	f.origin.Close()
	_ = os.RemoveAll(f.dir) // it is a temporary folder
}
