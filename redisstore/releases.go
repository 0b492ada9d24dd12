package redisstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/doorstep/doorstep/internal/fleet"
)

const (
	// maxPendingReleases bounds the resources that wait for Redis to return. Past it, TTLs do the clearing.
	maxPendingReleases = 1 << 16
	// releasesAtOnce is how many of them are sent together.
	releasesAtOnce = 128
)

// pendingReleases are the releases that Redis has missed.
type pendingReleases struct {
	working atomic.Bool  // catchUp is sending them
	dropped atomic.Int64 // for want of room

	mu    sync.Mutex // guards byKey, whose slices are never changed in place
	byKey map[string][]*release
}

// A release frees a lock, and with a receipt sets its fingerprint for keep. Sending one twice does no harm.
type release struct {
	token, receipt string
	keep           time.Duration
}

func (p *pendingReleases) add(key string, r release) *release {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byKey == nil {
		p.byKey = map[string][]*release{}
	}
	// A repeat is a new release, so that one in progress is not taken for it.
	missed := &r
	if len(p.byKey) < pendingLimit(key) || p.byKey[key] != nil {
		others := slices.DeleteFunc(slices.Clone(p.byKey[key]), func(m *release) bool { return m.token == r.token })
		p.byKey[key] = append(others, missed)
	} else {
		p.dropped.Add(1)
	}
	return missed
}

// overflow returns an error if any release was dropped.
func (p *pendingReleases) overflow() error {
	if n := p.dropped.Load(); n > 0 {
		return fmt.Errorf("%w: %d locks or fingerprints were left to their TTLs during an outage", fleet.ErrUnavailable, n)
	}
	return nil
}

func (p *pendingReleases) remove(key string, missed *release) {
	p.mu.Lock()
	defer p.mu.Unlock()
	rest := slices.DeleteFunc(slices.Clone(p.byKey[key]), func(m *release) bool { return m == missed })
	if len(rest) == 0 {
		delete(p.byKey, key)
	} else {
		p.byKey[key] = rest
	}
}

func (p *pendingReleases) of(key string) []*release {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byKey[key]
}

func (p *pendingReleases) keys() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.byKey))
}

// releasePending sends one key's missed releases.
func (c *conn) releasePending(ctx context.Context, key string, call caller) error {
	for _, missed := range c.pending.of(key) {
		if _, err := call(c.releaseOf(ctx, key, *missed)); err != nil {
			return err
		}
		c.pending.remove(key, missed)
	}
	return nil
}

// releaseAll sends every missed release, so many at once, and stops at the first error.
func (c *conn) releaseAll(call caller, atOnce int) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(atOnce)
	for _, key := range c.pending.keys() {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error { return c.releasePending(context.Background(), key, call) })
	}
	return group.Wait()
}

// catchUp sends the missed releases in the background, now that Redis answers.
func (c *conn) catchUp() {
	if c.pending.working.Load() || len(c.pending.keys()) == 0 || c.pending.working.Swap(true) {
		return
	}
	c.spawn(func() {
		defer c.pending.working.Store(false)
		_ = c.releaseAll(c.insist, releasesAtOnce) // the next round tries again
	})
}
