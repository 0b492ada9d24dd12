// Package fakeredis is a Redis in memory that can be made to fail. It uses no
// socket, so it runs on a synctest bubble's clock.
package fakeredis

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	liveDB = iota
	snapshotDB
)

// A Server is miniredis, with a run_id that changes on each restart.
type Server struct {
	tb    testing.TB
	mini  *miniredis.Miniredis
	delay atomic.Int64 // a time.Duration

	mu      sync.Mutex // guards the fields below
	conns   []net.Conn
	cut     bool
	killed  bool
	muted   bool
	thawed  chan struct{} // non-nil while frozen
	restart int
}

// New returns a Server that ends with the test, which must be in a bubble.
func New(tb testing.TB) *Server {
	s := &Server{tb: tb, mini: miniredis.NewMiniRedis()}
	s.mini.ClockTTL(true)
	if _, err := s.dial(context.Background(), "", ""); err != nil { // which starts it
		tb.Fatal(err)
	}
	s.mini.Server().SetPreHook(s.intercept)
	tb.Cleanup(func() {
		s.Kill()
		s.mini.Close()
		time.Sleep(2 * time.Second) // a client that failed to dial sleeps once more before it gives up
	})
	return s
}

// Client returns a client with go-redis's defaults, but for maintenance notifications. It is closed with the test.
func (s *Server) Client() redis.UniversalClient { return s.client(s.dial) }

// DistantClient is Client for one that gets every reply and message d after the server sends it.
func (s *Server) DistantClient(d time.Duration) redis.UniversalClient {
	return s.client(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := s.dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return delayReplies(conn, d), nil
	})
}

func (s *Server) client(dial func(context.Context, string, string) (net.Conn, error)) redis.UniversalClient {
	// That handshake holds a mutex over a round trip, and a wait for a mutex stops a bubble's clock for good.
	noNotifications := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: dial, MaintNotificationsConfig: noNotifications})
	s.tb.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *Server) dial(context.Context, string, string) (net.Conn, error) {
	s.mu.Lock()
	cut := s.cut
	s.mu.Unlock()
	if cut {
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: syscall.ECONNREFUSED}
	}
	conn, err := s.mini.Dial()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns = append(s.conns, conn); s.cut {
		_ = conn.Close()
	}
	return &link{Conn: conn, delay: func() time.Duration { return time.Duration(s.delay.Load()) }}, nil
}

// Delay makes each round trip take d from now on.
func (s *Server) Delay(d time.Duration) { s.delay.Store(int64(d)) }

func (s *Server) intercept(peer *server.Peer, command string, _ ...string) (answered bool) {
	s.mu.Lock()
	thawed, muted, restart := s.thawed, s.muted, s.restart
	s.mu.Unlock()
	switch command {
	case "INFO":
		peer.WriteBulk(fmt.Sprintf("# Server\r\nrun_id:%040x\r\nmaster_replid:%040x\r\n", restart, restart))
		return true
	case "PUBLISH":
		if muted {
			peer.WriteInt(0)
		}
		return muted
	case "EVAL", "EVALSHA", "HELLO", "PING", "SUBSCRIBE": // never from inside a script, which must not stop half-way
		if thawed != nil {
			<-thawed
		}
	}
	return false
}

// Freeze makes commands wait, as SIGSTOP does. They run on Mend.
func (s *Server) Freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.thawed == nil {
		s.thawed = make(chan struct{})
	}
}

// Cut closes all connections and refuses new ones. The data stays.
func (s *Server) Cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cut = true
	for _, conn := range s.conns {
		_ = conn.Close()
	}
	s.conns = nil
	s.thaw()
}

// Publish sends an empty message to a channel's subscribers.
func (s *Server) Publish(channel string) { s.mini.Publish(channel, "") }

// Kill is Cut, but Mend will restart from the last Save, or empty.
func (s *Server) Kill() {
	s.Cut()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.killed = true
}

// Save takes a snapshot.
func (s *Server) Save() { s.copyAll(liveDB, snapshotDB) }

// Mute drops every pub/sub message from now on.
func (s *Server) Mute() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.muted = true
}

// Mend undoes Freeze, Cut and Kill.
func (s *Server) Mend() {
	s.mu.Lock()
	killed := s.killed
	s.mu.Unlock()
	if killed {
		s.copyAll(snapshotDB, liveDB)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if killed {
		s.restart++
	}
	s.cut, s.killed = false, false
	s.thaw()
}

func (s *Server) thaw() {
	if s.thawed != nil {
		close(s.thawed)
		s.thawed = nil
	}
}

// copyAll is a script so that it is atomic, and so that it copies and does not alias.
func (s *Server) copyAll(from, to int) {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) { return s.mini.Dial() }})
	defer client.Close()
	err := client.Eval(context.Background(), `
		redis.call('SELECT', ARGV[2])
		redis.call('FLUSHDB')
		redis.call('SELECT', ARGV[1])
		for _, key in ipairs(redis.call('KEYS', '*')) do
			redis.call('COPY', key, key, 'DB', ARGV[2])
		end
		return 1`, nil, from, to).Err()
	if err != nil {
		s.tb.Error(err)
	}
}
