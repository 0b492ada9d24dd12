package middleware

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/admit"
	"github.com/doorstep/doorstep/internal/advice"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/inspect"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/keylock"
	"github.com/doorstep/doorstep/internal/route"
	"github.com/doorstep/doorstep/internal/source"
)

// A Node holds what the layers of one process share. It is safe for concurrent use.
type Node struct {
	handle
	config    Config
	log       *invalidation.Log
	urls      invalidation.URLs
	callers   *cachekey.Classifier // finds the credentials of a write, whose chain may have no audience
	memory    *cache.Memory
	refresher *cache.Refresher
	flights   flight.Group[answer]
	bodies    entry.BodyBudget
	serving   atomic.Bool // a request has reached a layer
	fleet     fleet.Conn  // nil without Config.Shared
	routes    route.Table
	advisor   advice.Advisor
	guard     *keylock.Guard
	limits    limits
	scopes    scopes
	sources   atomic.Pointer[[]source.Source]
	behind    atomic.Int32 // see source.Node
	close     func() error

	checkShare uint64 // Config.Check times wholeCheck
	mismatches mismatches

	mu              sync.Mutex // guards the fields below
	gates, dryGates []*admit.Gate
	dry             *shadow // nil until a dry run needs it
}

type handle = inspect.Handle

// NewNode returns a Node, which must be closed. The error names any bad setting.
// It does not wait for Redis, and does not need it to be there.
func NewNode(config Config) (*Node, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, log: &invalidation.Log{SettleTime: config.SettleTime}}
	n.callers = newRules(n, Public, Policy{}, false).keys
	n.memory, n.advisor.Logger, n.advisor.Log = n.newMemory(), config.Logger, n.log
	n.checkShare, n.mismatches.logger = uint64(math.Ceil(config.Check*wholeCheck)), config.Logger
	n.log.Sweep, n.refresher = n.memory.Sweep, cache.NewRefresher(n.memory, config.MaxRefreshes)
	if config.Shared != nil {
		host := fleet.Host{Logger: config.Logger, Log: n.log, InUse: n.memory.InUse}
		if n.fleet, err = fleet.Connect(config.Shared, host); err != nil {
			n.memory.Close()
			return nil, err
		}
		if config.OutageTTL > 0 {
			n.memory.BoundOutages(config.OutageTTL, n.fleet.Lost)
		}
	}
	n.bodies.Limit = max(config.MaxMemory, 4*int64(config.MaxBody))
	n.close = sync.OnceValue(n.shutDown)
	n.guard = keylock.New(n.fleet, config.MaxFingerprints)
	n.handle = inspect.NewHandle(inspect.View{
		Memory: n.memory, URLs: &n.urls, Routes: &n.routes, Life: n.refresher.Life(), Fleet: n.fleet, Invalidate: n.invalidate, AddSource: n.addSource,
	})
	return n, nil
}

func (n *Node) newMemory() *cache.Memory {
	return cache.NewMemory(n.log, n.config.MaxMemory, n.config.MaxVariants)
}

func (n *Node) shadow() *shadow {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dry == nil {
		n.dry = &shadow{memory: n.newMemory(), flights: map[string]*dryFlight{}}
	}
	return n.dry
}

// conn returns the link to the fleet, or nil. n may be nil.
func (n *Node) conn() fleet.Conn {
	if n == nil {
		return nil
	}
	return n.fleet
}

// Close cancels the background refreshes, waits for them and ends the Node's
// goroutines. It tries for 3 s at most to deliver the invalidations and releases that
// the fleet has not heard of, and returns an error if any is lost. Requests that
// still arrive are served, from this node alone. It may be called again.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutDown() (err error) {
	n.refresher.Close()
	if n.fleet != nil {
		err = n.fleet.Close()
	}
	n.memory.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dry != nil {
		n.dry.memory.Close()
	}
	return err
}
