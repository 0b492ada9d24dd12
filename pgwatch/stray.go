package pgwatch

import (
	"context"
	"net/http"
	"time"

	"github.com/doorstep/doorstep/internal/request"
)

// A stray is a query that came without a request's context while a shared run was in progress.
// It is either a background job's, or that of a handler which dropped its context.
type stray struct {
	*statement
	at time.Time
}

// noteStray is called for each statement outside any shared run.
func (w *Watcher) noteStray(ctx context.Context, s *statement) {
	if s.kind == control || s.writes {
		return
	}
	if state, _ := request.Find(ctx); state != nil || ctx.Value(http.ServerContextKey) != nil {
		return
	}
	if w.runs.Load() == 0 {
		s.background.Store(true)
	} else {
		w.lastStray.Store(&stray{s, time.Now()})
	}
}

// observeRun looks for a stray during a shared run. If the run made no query with its context, the
// stray is taken for its own. Otherwise it only gets a note: a busy job would cut every response short.
func (w *Watcher) observeRun(ctx context.Context) (done func()) {
	w.runs.Add(1)
	began := time.Now()
	return func() {
		w.runs.Add(-1)
		s, run := w.lastStray.Load(), request.RunOf(ctx)
		if s == nil || s.at.Before(began) {
			return
		}
		if !run.HasTag(followed) {
			run.Tag([]tag{followed, anyChange, brief})
		} else if s.background.Load() {
			return
		}
		w.note(s.redacted, "it came without a request's context while a cached handler ran; if it is that handler's, pass r.Context()", true)
	}
}
