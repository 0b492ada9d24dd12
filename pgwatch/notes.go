package pgwatch

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
)

// A Note says why a statement is not followed precisely.
type Note struct {
	// Statement is the start of its text, without literals. It is "" for a cause that affects all.
	Statement string
	Cause     string
	// Unfollowed reports that changes may go unseen. Otherwise the responses only depend on more than they need to.
	Unfollowed bool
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

func (w *Watcher) note(statement, cause string, unfollowed bool) {
	n := Note{Statement: statement, Cause: cause, Unfollowed: unfollowed}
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
	if unfollowed {
		level, message = slog.LevelWarn, "pgwatch: responses cannot be followed"
	}
	w.node.Logger.Log(context.Background(), level, message, "cause", n.Cause, "statement", n.Statement)
}
