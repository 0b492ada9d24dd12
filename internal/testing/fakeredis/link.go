package fakeredis

import (
	"bytes"
	"io"
	"net"
	"sync"
	"time"
)

// A link is a client's end of a pipe, with a socket's send buffer. On a bare pipe
// a long pipeline would deadlock: the server would be writing its first reply
// while the client was still writing its last command.
type link struct {
	net.Conn
	delay func() time.Duration

	mu   sync.Mutex
	last chan struct{} // closed when the latest write has gone through
}

func (l *link) Write(p []byte) (int, error) {
	if err := l.SetWriteDeadline(time.Time{}); err != nil { // which fails on a closed pipe
		return 0, err
	}
	data, due, done := bytes.Clone(p), time.Now().Add(l.delay()), make(chan struct{})
	l.mu.Lock()
	previous := l.last
	l.last = done
	l.mu.Unlock()
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		time.Sleep(time.Until(due))
		_, _ = l.Conn.Write(data) // the client's next read fails too
	}()
	return len(p), nil
}

// delayReplies returns a connection to the same server, on which what that sends arrives d later.
func delayReplies(server net.Conn, d time.Duration) net.Conn {
	client, relay := net.Pipe()
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, relay)
	}()
	go func() {
		defer relay.Close()
		_, _ = io.Copy(&link{Conn: relay, delay: func() time.Duration { return d }}, server)
	}()
	return client
}
