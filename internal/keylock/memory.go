package keylock

import (
	"context"
	"time"

	"github.com/doorstep/doorstep/internal/fleet"
)

// A table is an otter cache. This interface, and New's go:noinline, shorten builds: otherwise
// every package that imports this one would compile all of otter's generic methods again.
type table[V any] interface {
	GetIfPresent(key string) (V, bool)
	Set(key string, value V) (V, bool)
	Invalidate(key string) (V, bool)
}

// kept is a key's last successful job, on a node that is in no fleet.
type kept struct {
	fingerprint string
	version     uint64 // of its URL, when it began
	until       time.Time
}

// versions are those of one URL. See [fleet.Write].
type versions struct {
	writer      string // the latest
	own, others uint64 // as that writer sees it, and as the rest do
}

func (v versions) seenBy(writer string) uint64 {
	if writer == v.writer {
		return v.own
	}
	return v.others
}

func (m *member) doInMemory(ctx context.Context, work func(context.Context) bool) (ran bool) {
	g := m.guard
	g.mu.Lock()
	version := g.versionLocked(m.Write)
	last, ok := g.fingerprints.GetIfPresent(m.Key)
	unchanged := ok && last.fingerprint == m.Fingerprint && last.version == version && time.Until(last.until) > 0
	if ok && !unchanged {
		g.fingerprints.Invalidate(m.Key)
	}
	m.queue.forgotten = false
	g.mu.Unlock()
	if unchanged {
		return false
	}
	if m.run(ctx, work) && m.Fingerprint != "" {
		g.mu.Lock()
		defer g.mu.Unlock()
		if !m.queue.forgotten {
			g.fingerprints.Set(m.Key, kept{m.Fingerprint, version, time.Now().Add(m.Keep)})
		}
	}
	return true
}

// versionLocked gives an unknown URL a version that was never used, which no fingerprint
// matches. So evicting a URL is safe, and a write to an unknown URL need not be recorded.
func (g *Guard) versionLocked(w fleet.Write) uint64 {
	if w.URL == "" {
		return 0
	}
	v, ok := g.urls.GetIfPresent(w.URL)
	if !ok {
		g.lastVersion++
		v = versions{w.Writer, g.lastVersion, g.lastVersion}
		g.urls.Set(w.URL, v)
	}
	return v.seenBy(w.Writer)
}

// WatchWrites says that jobs will have URLs, and keep their fingerprints for so
// long. Until a node of the fleet calls it, [Guard.Written] costs nothing.
func (g *Guard) WatchWrites(keep time.Duration) {
	g.watching.Store(true)
	if g.fleet != nil {
		g.fleet.WatchWrites(keep)
	}
}

// WatchesWrites reports whether [Guard.Written] has anything to do.
func (g *Guard) WatchesWrites() bool {
	if g.fleet != nil {
		return g.fleet.WatchesWrites()
	}
	return g.watching.Load()
}

// Written voids other writers' fingerprints at the URL, including those of jobs
// still in progress. Call it after the write has been committed.
func (g *Guard) Written(ctx context.Context, w fleet.Write) {
	if g.fleet != nil {
		g.fleet.Written(ctx, w)
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if v, ok := g.urls.GetIfPresent(w.URL); ok {
		g.lastVersion++
		g.urls.Set(w.URL, versions{w.Writer, v.seenBy(w.Writer), g.lastVersion})
	}
}

// Forget clears the key's fingerprint, and keeps work in progress from setting one.
func (g *Guard) Forget(ctx context.Context, key string) error {
	if g.fleet != nil {
		return g.fleet.Forget(ctx, key)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if q := g.queues[key]; q != nil {
		q.forgotten = true
	}
	g.fingerprints.Invalidate(key)
	return nil
}
