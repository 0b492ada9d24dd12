package pgwatch

import (
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// A read that comes after a commit through the tracer needs a poll between the two, so one of them must wait.
// The commit returns at once and leaves that to the read, unless reads have had to wait lately.
// So where reads are many, few hits wait, and where writes are many, few commits do.
const (
	// commitsPerRead is how many commits wait for each read that has, up to maxCommitsToWait in a row.
	commitsPerRead   = 10
	maxCommitsToWait = 1000
	// pollWait is how long either waits.
	pollWait = 500 * time.Millisecond
)

// A round is one poll, for which any number of commits and reads may wait.
type round struct {
	effects               // of the commits before it together
	hurry   chan struct{} // a value starts it now
	done    chan struct{} // closed once err is set
	err     error
}

func newRound() *round { return &round{hurry: make(chan struct{}, 1), done: make(chan struct{})} }

// effects are what a commit may have done that no trigger reports.
type effects struct{ altersSchema, writesUnwatched bool }

func (e *effects) add(more effects) {
	e.altersSchema = e.altersSchema || more.altersSchema
	e.writesUnwatched = e.writesUnwatched || more.writesUnwatched
}

// committed sees to it that no later read gets a response which the commit has outdated.
func (w *Watcher) committed(e effects) {
	w.mu.Lock()
	r := w.next
	r.add(e)
	waits := w.commitsToWait > 0 || e.altersSchema // after DDL, the writer's next statement needs the new catalog
	if waits {
		w.commitsToWait = max(w.commitsToWait-1, 0)
	} else {
		w.setOwedLocked(r)
	}
	w.mu.Unlock()
	if waits {
		w.await(r)
	}
}

// catchUp makes a read wait for the commits that did not.
func (w *Watcher) catchUp() {
	w.mu.Lock()
	r := w.owed
	if r != nil {
		w.commitsToWait = min(w.commitsToWait+commitsPerRead, maxCommitsToWait)
	}
	w.mu.Unlock()
	if r != nil {
		w.await(r)
	}
}

func (w *Watcher) setOwedLocked(r *round) {
	switch {
	case w.owed == nil && r != nil:
		w.node.Behind.Add(1)
	case w.owed != nil && r == nil:
		w.node.Behind.Add(-1)
	}
	w.owed = r
}

// await returns once the node has applied a round's changes. If it cannot learn what they are, it
// outdates every followed response instead. Those still stand in for errors, since the database may be down.
func (w *Watcher) await(r *round) {
	if !w.isLost() {
		select {
		case r.hurry <- struct{}{}:
		default:
		}
		select {
		case <-r.done:
			if r.err == nil {
				return
			}
		case <-time.After(pollWait):
		}
	}
	w.note("", "the changes of a commit could not be read in time", false)
	w.mu.Lock() // so that no commit comes between the two steps
	defer w.mu.Unlock()
	w.node.Distrust(followed, invalidation.ErrorsOnly)
	w.setOwedLocked(nil)
}

// beginRound returns the round that is about to be polled, and the one after it.
func (w *Watcher) beginRound() (r, next *round) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r, w.next = w.next, newRound()
	return r, w.next
}

// endRound releases those who wait for r. If it has failed, the next round takes over its commits.
func (w *Watcher) endRound(r *round) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.err != nil {
		w.next.add(r.effects)
	}
	switch {
	case w.owed != r:
	case r.err == nil:
		w.setOwedLocked(nil)
	default:
		w.setOwedLocked(w.next)
	}
	close(r.done)
}
