package redisstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/doorstep/doorstep/internal/fleet"
)

const (
	// These bound the resources whose releases wait for Redis to return; past them, TTLs
	// do the clearing. Records of writes stop earlier, so that they cannot crowd out locks.
	maxMissedWrites   = 1 << 16
	maxMissedReleases = 1 << 17
	// releasesAtOnce is how many of them are sent together.
	releasesAtOnce = 128
)

// A release is a call that must reach Redis even after an outage, and does no harm if
// it is sent twice: the release of a lock, or the record of a write to a URL.
type release struct {
	key     string // the lock's or the URL's
	owner   string // a release replaces an earlier one with the same key and owner
	limit   int    // it is dropped if so many keys have missed releases already
	newCall func(context.Context) *call
}

// missedReleases are those that Redis has not confirmed in time.
type missedReleases struct {
	sending atomic.Bool  // catchUp is running
	dropped atomic.Int64 // because there was no room

	mu    sync.Mutex                     // guards byKey
	byKey map[string]map[string]*release // and then by owner
}

// add returns a handle for remove.
func (m *missedReleases) add(r release) *release {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.byKey[r.key] != nil:
		m.byKey[r.key][r.owner] = &r
	case len(m.byKey) < r.limit:
		m.byKey[r.key] = map[string]*release{r.owner: &r}
	default:
		m.dropped.Add(1)
	}
	return &r
}

// remove leaves alone a later release that has replaced r.
func (m *missedReleases) remove(r *release) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byKey[r.key][r.owner] == r {
		delete(m.byKey[r.key], r.owner)
	}
	if len(m.byKey[r.key]) == 0 {
		delete(m.byKey, r.key)
	}
}

func (m *missedReleases) of(key string) []*release {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.byKey[key]))
}

func (m *missedReleases) keys() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.byKey))
}

// overflow returns an error if any release was dropped.
func (m *missedReleases) overflow() error {
	if n := m.dropped.Load(); n > 0 {
		return fmt.Errorf("%w: %d locks or fingerprints were left to their TTLs during an outage", fleet.ErrUnavailable, n)
	}
	return nil
}

// release sends r even if its request has no time left to wait for the reply.
// Without a reply, r counts as missed until Redis has confirmed it.
func (c *conn) release(ctx context.Context, r release) error {
	if !c.worthTrying(ctx) {
		c.missed.add(r)
		return errNotTried
	}
	k := r.newCall(ctx)
	c.submit(k)
	err := c.await(ctx, &k.outcome, c.timeLeft(ctx))
	if err != nil {
		missed := c.missed.add(r)
		go func() {
			if <-k.done; k.err == nil {
				c.missed.remove(missed)
			}
		}()
	}
	return err
}

// sendMissed sends one key's missed releases, each with a whole time-out.
func (c *conn) sendMissed(ctx context.Context, key string) error {
	for _, r := range c.missed.of(key) {
		if _, err := c.do(r.newCall(ctx), c.timeout); err != nil {
			return err
		}
		c.missed.remove(r)
	}
	return nil
}

// sendAllMissed stops at the first error, or when ctx ends.
func (c *conn) sendAllMissed(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(releasesAtOnce)
	for _, key := range c.missed.keys() {
		if ctx.Err() != nil {
			return errors.Join(group.Wait(), ctx.Err())
		}
		group.Go(func() error { return c.sendMissed(context.Background(), key) })
	}
	return group.Wait()
}

// catchUp sends the missed releases in the background, now that Redis answers.
func (c *conn) catchUp() {
	if c.missed.sending.Load() || len(c.missed.keys()) == 0 {
		return
	}
	c.missed.sending.Store(true)
	go func() {
		defer c.missed.sending.Store(false)
		_ = c.sendAllMissed(c.life) // the next round tries again
	}()
}
