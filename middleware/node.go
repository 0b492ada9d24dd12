package middleware

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/doorstep/doorstep/internal/admit"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/dryrun"
	"github.com/doorstep/doorstep/internal/entry"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/keylock"
)

// A Node holds what the layers of one process share. It is safe for concurrent use.
type Node struct {
	config    Config
	log       *invalidation.Log
	memory    *cache.Memory
	refresher *cache.Refresher
	flights   flight.Group[answer]
	paces     flight.Paces[*counters.Route]
	transit   entry.Transit
	serving   atomic.Bool // a request has reached a layer
	fleet     fleet.Conn  // nil without Config.Shared
	routes    counters.Table
	guard     *keylock.Guard

	mu              sync.Mutex     // guards the fields below
	ignored         [][]string     // each distinct Policy.IgnoreQuery
	named           map[string]int // how many layers have asked for each name
	gates, dryGates []*admit.Gate
	dry             *dryrun.Shadow // nil until a dry run needs it
}

// NewNode returns a Node, which must be closed. The error names any bad setting.
// It does not wait for Redis, and does not need it to be there.
func NewNode(config Config) (*Node, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, log: new(invalidation.Log), refresher: cache.NewRefresher(config.MaxRefreshes)}
	if config.Shared != nil {
		host := fleet.Host{Logger: config.Logger, Seq: n.log.Seq, Invalidate: n.log.Add, MarkGap: n.log.MarkGap}
		if n.fleet, err = config.Shared.Connect(host); err != nil {
			return nil, err
		}
	}
	n.memory = n.newMemory()
	n.transit.Limit = max(config.MaxMemory, 4*int64(config.MaxBody))
	n.guard = keylock.New(n.fleet, config.MaxFingerprints)
	return n, nil
}

func (n *Node) newMemory() *cache.Memory {
	return cache.NewMemory(n.log, n.config.MaxMemory, n.config.MaxVariants)
}

func (n *Node) shadow() *dryrun.Shadow {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dry == nil {
		n.dry = &dryrun.Shadow{Memory: n.newMemory(), Log: n.log, Logger: n.config.Logger}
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
// goroutines. Requests that still arrive are served, from this node alone. It
// may be called again, and always returns nil.
func (n *Node) Close() error {
	n.refresher.Close()
	if n.fleet != nil {
		n.fleet.Close()
	}
	n.memory.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dry != nil {
		n.dry.Memory.Close()
	}
	return nil
}

// name gives a layer the name that it has on every node of the same program: its
// settings, and its place among the layers with those settings.
func (n *Node) name(settings string) string {
	if n.conn() == nil {
		return ""
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.named == nil {
		n.named = map[string]int{}
	}
	n.named[settings]++
	return fmt.Sprint(settings, " #", n.named[settings], " ")
}
