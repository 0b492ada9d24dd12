// Package redisstore joins doorstep nodes into a fleet through Redis.
//
//	door, err := doorstep.New(doorstep.Config{Shared: redisstore.New(rdb, "shop")})
//
// Redis becomes a second cache tier behind each node's memory. A cold key costs
// the whole fleet one handler run, and an invalidation reaches every node.
//
// A node keeps serving without Redis. A memory hit never touches it, every call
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

// keyVersion is in the name of every key and channel. It changes with the meaning
// of anything stored under them. An entry's format has a version of its own.
const keyVersion = "1"

// A Store is a value for doorstep's Config.Shared. Make it with [New], and set its
// fields before calling doorstep.New. A zero field means its default.
type Store struct {
	connector

	// Timeout bounds each call to Redis, and one request's wait for a slow Redis
	// over all its calls. The default is 150 ms.
	Timeout time.Duration
	// Failures is how many calls in a row must fail to open the breaker, if the
	// node's own probe of Redis fails too. The default is 5.
	Failures int
	// Retry is how often an open breaker tries Redis again. The default is 1 s.
	Retry time.Duration
	// Poll is how often an idle node asks Redis for invalidations, in case a pub/sub
	// message was lost. The default is 500 ms, and the maximum an hour.
	Poll time.Duration

	client    redis.UniversalClient
	namespace string
}

type connector = fleet.Connector

// New returns a Store on client, which may be for one server, Sentinel or Cluster.
// A Ring or a MultiDBClient makes doorstep.New return an error.
// The caller closes the client, after the door.
//
// The namespace begins every key. Nodes with the same one form a fleet, and share
// their responses, so give each service its own.
func New(client redis.UniversalClient, namespace string) *Store {
	s := &Store{client: client, namespace: namespace}
	s.connector = s.connect
	return s
}

func (s *Store) connect(host fleet.Host) (fleet.Conn, error) {
	switch {
	case s.namespace == "" || strings.ContainsAny(s.namespace, "{}"):
		return nil, fmt.Errorf("doorstep: the Redis namespace is %q; give your service's name, without braces", s.namespace)
	case s.Timeout < 0 || s.Failures < 0 || s.Retry < 0:
		return nil, errors.New("doorstep: Store.Timeout, Store.Failures and Store.Retry cannot be negative; leave them 0 for the defaults")
	case s.Poll != 0 && (s.Poll < time.Millisecond || s.Poll > time.Hour):
		return nil, fmt.Errorf("doorstep: Store.Poll is %v; give from a millisecond to an hour, or 0 for the default", s.Poll)
	}
	if err := checkClient(s.client); err != nil {
		return nil, err
	}
	c := &conn{
		client:  s.client,
		prefix:  s.namespace + ":" + keyVersion + ":",
		timeout: cmp.Or(s.Timeout, 150*time.Millisecond),
		retry:   cmp.Or(s.Retry, time.Second),
		poll:    cmp.Or(s.Poll, 500*time.Millisecond),
		host:    host,
		breaker: breaker{logger: host.Logger, threshold: cmp.Or(s.Failures, 5)},

		missed:   missedReleases{byKey: map[string]map[string]*release{}},
		unshared: unshared{counts: map[string]uint64{}, lastAt: map[string]time.Time{}},
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.log = newSharedLog(c)
	c.loops.Go(c.log.run)
	c.loops.Go(c.listen)
	return c, nil
}

// A conn is one node's link to Redis.
type conn struct {
	client               redis.UniversalClient
	prefix               string
	timeout, retry, poll time.Duration
	host                 fleet.Host

	breaker  breaker
	lanes    sync.Map // laneKey to *lane
	log      *sharedLog
	distance distance
	watch    watch
	missed   missedReleases
	unshared unshared
	slotted  atomic.Bool  // Redis has refused a script whose keys are in several slots
	polling  atomic.Int64 // leaders that wait for other nodes' runs
	settling atomic.Int64 // leases whose end is on its way to Redis

	life  context.Context // ends on Close
	end   context.CancelFunc
	loops sync.WaitGroup
}

// key names something by the first size bytes of its SHA-256, so that users'
// text stays out of Redis. Keys of one name share a Cluster slot, whatever their kind.
func (c *conn) key(kind, name string, size int) string {
	return c.prefix + kind + ":{" + digest(name, size) + "}"
}

func (c *conn) logKey() string { return c.prefix + "log" }

// keyBesideLog names a key in the log's Cluster slot.
func (c *conn) keyBesideLog(kind string) string { return c.prefix + kind + ":{" + c.logKey() + "}" }

func digest(name string, size int) string {
	sum := sha256.Sum256([]byte(name))
	return base64.RawURLEncoding.EncodeToString(sum[:size])
}
