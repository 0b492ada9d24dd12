package middleware

import (
	"context"
	"net/http"
	"slices"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/source"
)

func (n *Node) addSource(s source.Source) source.Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := []source.Source{s}
	if old := n.sources.Load(); old != nil {
		all = slices.Concat(*old, all)
	}
	n.sources.Store(&all)
	return source.Node{
		Logger: n.config.Logger, MaxTags: n.config.MaxTags, Behind: &n.behind,
		Invalidate: n.invalidateNow, RefuseOlder: n.memory.RefuseOlder, Distrust: n.memory.Distrust,
	}
}

// catchUp waits for the sources that are behind. A read that has found a fresh entry waits only for that entry's.
func (n *Node) catchUp(found cache.Found) {
	if n.behind.Load() == 0 {
		return
	}
	for _, s := range *n.sources.Load() {
		if !found.Fresh() || slices.Contains(found.Entry.Tags, s.Tag) {
			s.CatchUp()
		}
	}
}

// invalidateNow invalidates tags, and leaves their delivery to the fleet to the background.
func (n *Node) invalidateNow(tags []invalidation.Tag) {
	events := invalidation.Events(invalidation.Hard, tags...)
	if n.fleet == nil {
		n.log.Apply(invalidation.Now(), events)
		return
	}
	var spent fleet.Budget
	spent.MarkRedisFailed()
	_ = n.fleet.Invalidate(context.WithValue(context.Background(), fleet.BudgetKey{}, &spent), events) // the error says "not yet"
}

// observed returns the handler of a shared run, with the sources' observers around it.
func (n *Node) observed(next http.HandlerFunc) http.HandlerFunc {
	sources := n.sources.Load()
	if sources == nil {
		return next
	}
	return func(w http.ResponseWriter, r *http.Request) {
		for _, s := range *sources {
			defer s.Observe(r.Context())()
		}
		next(w, r)
	}
}
