package pgwatch

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/request"
)

// A Note says why responses are outdated more often than their data changes.
type Note struct {
	// Statement is the start of its text, without literals. It is "" for a cause that affects all.
	Statement string
	Cause     string
	// Brief reports that the responses last for seconds. Otherwise they depend on more than they need to.
	Brief bool
	// Count is how often it has happened.
	Count uint64
}

// maxNotes bounds the notes. One more counts all the rest.
const maxNotes = 1000

// Notes returns what the watcher could not follow precisely, the most frequent first. Each was logged once.
func (w *Watcher) Notes() []Note {
	w.mu.Lock()
	defer w.mu.Unlock()
	notes := make([]Note, 0, len(w.notes))
	for n, count := range w.notes {
		n.Count = count
		notes = append(notes, n)
	}
	slices.SortFunc(notes, func(a, b Note) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Statement, b.Statement), cmp.Compare(a.Cause, b.Cause))
	})
	return notes
}

func (w *Watcher) note(statement, cause string, isBrief bool) {
	n := Note{Statement: statement, Cause: cause, Brief: isBrief}
	w.mu.Lock()
	if w.notes[n] == 0 && len(w.notes) >= maxNotes {
		n.Statement, n.Cause = "", "there are too many notes to list"
	}
	w.notes[n]++
	isFirst := w.notes[n] == 1
	w.mu.Unlock()
	if !isFirst {
		return
	}
	level, message := slog.LevelInfo, "pgwatch: responses are outdated more widely than needed"
	if isBrief {
		level, message = slog.LevelWarn, "pgwatch: responses cannot be followed, and last for seconds at most"
	}
	w.node.Logger.Log(context.Background(), level, message, "cause", n.Cause, "statement", n.Statement)
}

// A stray is a query that came without a request's context while a shared run was in progress.
type stray struct {
	*statement
	at time.Time
}

// noteStray is for a statement outside any shared run. It may be a handler's all the same, if the handler dropped its context.
func (w *Watcher) noteStray(ctx context.Context, s *statement) {
	if s.kind == control || s.writes || s.background.Load() {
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

// observeRun looks for a stray during a shared run. It cannot tell whose that was, so it cuts
// the response short only if the run made no query with its context, and otherwise just warns.
func (w *Watcher) observeRun(ctx context.Context) (done func()) {
	w.runs.Add(1)
	began := time.Now()
	return func() {
		w.runs.Add(-1)
		s, run := w.lastStray.Load(), request.RunOf(ctx)
		if s == nil || s.at.Before(began) || s.background.Load() || run == nil {
			return
		}
		const cause = "it came without a request's context while a cached handler ran; if it is that handler's, pass r.Context()"
		w.note(s.redacted, cause, true)
		if !run.HasTag(followed) {
			run.Tag([]tag{followed, anyChange, brief})
		}
	}
}
