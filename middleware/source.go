package middleware

import (
	"context"
	"net/http"
	"slices"

	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/source"
)

func (n *Node) addSource(observe source.Observer) source.Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := []source.Observer{observe}
	if old := n.observers.Load(); old != nil {
		all = slices.Concat(*old, all)
	}
	n.observers.Store(&all)
	return source.Node{
		Logger: n.config.Logger, MaxTags: n.config.MaxTags,
		Invalidate: n.invalidateNow, RefuseOlder: n.memory.RefuseOlder, Distrust: n.memory.Distrust,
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
	observers := n.observers.Load()
	if observers == nil {
		return next
	}
	return func(w http.ResponseWriter, r *http.Request) {
		for _, observe := range *observers {
			defer observe(r.Context())()
		}
		next(w, r)
	}
}
