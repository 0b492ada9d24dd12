//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	maxConnections = 2048 // to one node
	clientTimeout  = 5 * time.Second
)

// A client sends requests to one node, as a load balancer would. It shares the machine with
// the servers, and so does without [http.Transport], which keeps two goroutines a connection.
type client struct {
	addr  string
	slots chan struct{}

	mu   sync.Mutex // guards idle
	idle []connection
}

type connection struct {
	net.Conn
	reader *bufio.Reader
}

func newClient(addr string) *client {
	return &client{addr: addr, slots: make(chan struct{}, maxConnections)}
}

// do takes a broken exchange for the 502 that a load balancer would make of it.
func (c *client) do(method, path string) (status int, body []byte) {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-time.After(clientTimeout):
		return http.StatusBadGateway, nil
	}
	conn, err := c.connect()
	if err != nil {
		return http.StatusBadGateway, nil
	}
	status, body, err = conn.exchange(method, path)
	if err != nil {
		_ = conn.Close() // it is broken already
		return http.StatusBadGateway, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, conn)
	return status, body
}

// connect returns the connection that was used last, or a new one.
func (c *client) connect() (connection, error) {
	c.mu.Lock()
	if last := len(c.idle) - 1; last >= 0 {
		defer c.mu.Unlock()
		conn := c.idle[last]
		c.idle = c.idle[:last]
		return conn, nil
	}
	c.mu.Unlock()
	conn, err := net.DialTimeout("tcp", c.addr, clientTimeout)
	return connection{conn, bufio.NewReader(conn)}, err
}

func (c connection) exchange(method, path string) (status int, body []byte, _ error) {
	_ = c.SetDeadline(time.Now().Add(clientTimeout)) // if it is closed, the write says so
	// A load balancer gives all nodes one name.
	if _, err := fmt.Fprintf(c, "%s %s HTTP/1.1\r\nHost: shop.test\r\nAccept-Encoding: gzip\r\n\r\n", method, path); err != nil {
		return 0, nil, err
	}
	res, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0, nil, err
	}
	defer res.Body.Close()
	body, err = io.ReadAll(res.Body)
	return res.StatusCode, body, err
}

// close must follow the last request.
func (c *client) close() {
	for _, conn := range c.idle {
		_ = conn.Close() // nothing is unsent
	}
}
