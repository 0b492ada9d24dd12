package middleware

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	tier "github.com/doorstep/doorstep/internal/cache"

	"golang.org/x/sync/semaphore"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/keylock"
)

// A Node holds what the layers of one process share. It is safe for concurrent use.
type Node struct {
	*nodeState
	memory *tier.Memory // nil in the stand-in for a nil Node
	dry    bool
}

// nodeState is what a Node shares with its dry-run view.
type nodeState struct {
	config  Config
	log     *invalidation.Log
	live    *tier.Memory
	flights flight.Group[result]
	fleet   fleet.Conn // nil without Config.Shared
	routes  *counters.Table
	guard   *keylock.Guard
	traits  *traitTable

	dryFlights dryFlights

	ceilingUsed, ceilingSize atomic.Int64

	refreshSlots *semaphore.Weighted
	refreshes    sync.WaitGroup
	life         context.Context // ends on Close
	end          context.CancelFunc

	mu         sync.Mutex     // orders new refreshes against Close, and guards the fields below
	ignored    [][]string     // each distinct Policy.IgnoreQuery
	named      map[string]int // how many layers have asked for each name
	shadow     *Node          // the dry-run view, once asked for
	mismatches []Mismatch
}

// NewNode returns a Node, which must be closed. The error names any bad setting.
// It does not wait for Redis, and does not need it to be there.
func NewNode(config Config) (*Node, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	n := &Node{nodeState: &nodeState{
		config:       config,
		log:          new(invalidation.Log),
		routes:       new(counters.Table),
		traits:       newTraitTable(config.CredentialHeaders),
		refreshSlots: semaphore.NewWeighted(int64(config.MaxRefreshes)),
	}}
	n.memory = tier.NewMemory(n.log, config.MaxMemory, config.MaxVariants)
	n.live = n.memory
	n.life, n.end = context.WithCancel(context.Background())
	if config.Shared != nil {
		host := fleet.Host{Logger: config.Logger, Seq: n.log.Seq, Invalidate: n.log.Add, MarkGap: n.log.MarkGap}
		if n.fleet, err = config.Shared.Connect(host); err != nil {
			n.memory.Close()
			return nil, err
		}
	}
	n.guard = keylock.New(n.fleet, config.MaxFingerprints)
	return n, nil
}

// orAlone lets a layer that only counts work without a Node.
func (n *Node) orAlone() *Node {
	if n != nil {
		return n
	}
	config, _ := Config{}.withDefaults() // the zero Config is valid
	return &Node{nodeState: &nodeState{config: config, routes: new(counters.Table)}}
}

// Close cancels the background refreshes, waits for them and ends the Node's
// goroutines. Requests that still arrive are served, from this node alone. It
// may be called again, and always returns nil.
func (n *Node) Close() error {
	n.mu.Lock()
	n.end()
	if n.shadow != nil {
		n.shadow.memory.Close()
	}
	n.mu.Unlock()
	n.refreshes.Wait()
	if n.fleet != nil {
		n.fleet.Close()
	}
	n.live.Close()
	return nil
}

// name gives a layer the name that it has on every node of the same program: its
// settings, and its place among the layers with those settings.
func (n *Node) name(settings string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.named == nil {
		n.named = map[string]int{}
	}
	n.named[settings]++
	return fmt.Sprint(settings, " #", n.named[settings], " ")
}
