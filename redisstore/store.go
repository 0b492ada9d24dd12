// Package redisstore joins doorstep nodes into a fleet through Redis.
//
//	door, err := doorstep.New(doorstep.Config{Shared: redisstore.New(rdb, "shop")})
//
// Redis becomes a second cache tier behind each node's memory. A cold key costs
// the whole fleet one handler run, and an invalidation reaches every node.
//
// Losing Redis is not an emergency. A memory hit never touches it, every call
// is bounded whatever the client's own settings, and after five failures a
// breaker stops the calls until Redis answers again.
package redisstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/fleet"
)

// keyVersion is in the name of every key and channel. It changes with the
// meaning of anything stored under them, other than an entry, which has its own.
const keyVersion = "1"

// A Store is a value for doorstep's Config.Shared. Set its fields before then.
// A zero field means its default.
type Store struct {
	// Timeout bounds each call to Redis, and one request's wait for a slow Redis
	// over all its calls. The default is 150 ms.
	Timeout time.Duration
	// Failures is how many calls in a row must fail to open the breaker, if the
	// node's own probe of Redis fails too. The default is 5.
	Failures int
	// Retry is how often an open breaker tries Redis again. The default is 1 s.
	Retry time.Duration

	client    redis.UniversalClient
	namespace string
}

// New returns a Store on client, which may be for one server, Sentinel or Cluster.
// A Ring or a MultiDBClient makes doorstep.New return an error.
// The caller closes the client, after the door.
//
// The namespace begins every key. Nodes with the same one form a fleet, and share
// their responses, so give each service its own.
func New(client redis.UniversalClient, namespace string) *Store {
	return &Store{client: client, namespace: namespace}
}

// Connect is for doorstep.New to call.
func (s *Store) Connect(host fleet.Host) (fleet.Conn, error) {
	switch {
	case s == nil || s.client == nil:
		return nil, errors.New("doorstep: Config.Shared has no Redis client; make it with redisstore.New(client, namespace)")
	case s.namespace == "" || strings.ContainsAny(s.namespace, "{}"):
		return nil, fmt.Errorf("doorstep: the Redis namespace is %q; give your service's name, without braces", s.namespace)
	case s.Timeout < 0 || s.Failures < 0 || s.Retry < 0:
		return nil, errors.New("doorstep: Store.Timeout, Store.Failures and Store.Retry cannot be negative; leave them 0 for the defaults")
	}
	if err := checkClient(s.client); err != nil {
		return nil, err
	}
	c := &conn{
		client:  s.client,
		prefix:  s.namespace + ":" + keyVersion + ":",
		timeout: cmp.Or(s.Timeout, 150*time.Millisecond),
		host:    host,
		lanes:   map[laneKey]*lane{},
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.breaker = newBreaker(host.Logger, cmp.Or(s.Failures, 5), cmp.Or(s.Retry, time.Second), c.onFailure)
	c.unshared = newUnshared(c)
	c.floods = &floodGuard{conn: c, routes: map[string]refusals{}}
	c.log = newSharedLog(c)
	c.spawn(c.log.run)
	listening := make(chan struct{})
	c.listening = listening
	go func() {
		defer close(listening)
		c.listen()
	}()
	return c, nil
}

// A conn is one node's link to Redis.
type conn struct {
	client   redis.UniversalClient
	prefix   string
	timeout  time.Duration
	host     fleet.Host
	breaker  *breaker
	log      *sharedLog
	watch    watch
	slotted  atomic.Pointer[bool] // see hasSlots
	unshared *unshared
	floods   *floodGuard
	pending  pendingReleases
	polling  atomic.Int64 // leaders that wait for other nodes' runs

	lanesMu sync.Mutex
	lanes   map[laneKey]*lane

	life      context.Context // ends on Close
	end       context.CancelFunc
	listening <-chan struct{} // closed when the subscriber has ended
	mu        sync.Mutex      // orders spawn against Close
	tasks     sync.WaitGroup
}

// spawn runs a task that Close will wait for, unless it is too late for that.
func (c *conn) spawn(task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil {
		c.tasks.Go(task)
	}
}

func (c *conn) Close() error {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.tasks.Wait()
	err := c.drain()
	if err != nil { // a deferred Close is seldom checked
		c.host.Logger.Error("doorstep: closing with work that the fleet has not heard of", "error", err)
	}
	select {
	case <-c.listening:
	case <-time.After(c.timeout): // it is inside the client, waiting for a frozen server
	}
	return err
}

// idle returns how long to wait between checks that guard against a lost message or a frozen server.
func (c *conn) idle(usual time.Duration) time.Duration {
	if c.host.Lossless != nil {
		return logLifetime / 4
	}
	return usual
}

// awaitMending spares an open breaker its retries, if the store says when it is back.
func (c *conn) awaitMending() {
	if c.host.Lossless != nil && c.BreakerOpen() {
		select {
		case <-c.host.Lossless():
		case <-c.life.Done():
		}
	}
}

// onFailure has the breaker's probe look at Redis now.
func (c *conn) onFailure() {
	// A Cluster client looks for a new master only when it retries, which ours never do.
	if cluster, ok := c.client.(clusterClient); ok {
		cluster.ReloadState(c.life)
	}
	c.log.wake()
}

func (c *conn) BreakerOpen() bool { return c.breaker.open.Load() }

// key names something by the first size bytes of its SHA-256, so that users'
// text stays out of Redis. Keys of one name share a Cluster slot, whatever their kind.
func (c *conn) key(kind, name string, size int) string {
	return c.prefix + kind + ":{" + digest(name, size) + "}"
}

func digest(name string, size int) string {
	sum := sha256.Sum256([]byte(name))
	return base64.RawURLEncoding.EncodeToString(sum[:size])
}
