package redistest

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Proxy stands before a real server as a managed Redis's front does: it speaks
// TLS, is some way off, and may close its clients' connections.
type Proxy struct {
	listener  net.Listener
	clientTLS *tls.Config
	tb        testing.TB

	mu    sync.Mutex // guards conns
	conns []net.Conn
}

// NewProxy returns a Proxy for env's single server, which adds delay to each round trip.
func NewProxy(tb testing.TB, env Env, delay time.Duration) *Proxy {
	certified := httptest.NewTLSServer(nil) // for its certificate, which is good for loopback
	certified.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(tb, err)
	p := &Proxy{listener: listener, clientTLS: certified.Client().Transport.(*http.Transport).TLSClientConfig, tb: tb}
	tb.Cleanup(func() {
		_ = listener.Close()
		p.CloseConnections()
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.relay(tls.Server(distant{conn, delay}, certified.TLS), env.Addr)
		}
	}()
	return p
}

// distant delays what a client is sent, pub/sub messages too.
type distant struct {
	net.Conn
	delay time.Duration
}

func (d distant) Write(p []byte) (int, error) {
	time.Sleep(d.delay)
	return d.Conn.Write(p)
}

func (p *Proxy) relay(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	p.mu.Lock()
	p.conns = append(p.conns, client)
	p.mu.Unlock()
	go func() { _, _ = io.Copy(client, server) }()
	_, _ = io.Copy(server, client)
}

// Client returns a client with the given options, which is closed with the test.
func (p *Proxy) Client(options redis.Options) *redis.Client {
	options.Addr, options.TLSConfig = p.listener.Addr().String(), p.clientTLS
	client := redis.NewClient(&options)
	p.tb.Cleanup(func() { _ = client.Close() })
	return client
}

// CloseConnections closes those that are open, as an idle time-out does.
func (p *Proxy) CloseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
}
