// Package pgwatch makes a door's cache follow PostgreSQL, so that a service can set a long TTL
// and write no Tag and no Invalidate.
//
// [Install] adds triggers, which record in a table what each transaction changes. A [Watcher] is a
// pgx tracer. It tags each response with the rows and columns that its queries read, and
// invalidates those tags as it reads the table of changes.
//
// Where it is in doubt, a response depends on more than it needs to. A response that depends on
// something which cannot be followed, such as now() or a table without triggers, lasts for 3 s at
// most. [Watcher.Notes] lists both kinds.
package pgwatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/inspect"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/source"
)

// Options holds a watcher's settings. A zero field means its default.
type Options struct {
	// Interval is the pause between two polls for other processes' commits. The default is 50 ms.
	Interval time.Duration
}

// A Watcher follows one database for one door. Make it the Tracer of every connection
// to that database, and give each query its request's context. It is safe for concurrent use.
type Watcher struct {
	name     string // its key in a connection's custom data
	node     source.Node
	pool     *pgxpool.Pool
	interval time.Duration
	catalog  atomic.Pointer[catalog]

	life  context.Context
	stop  context.CancelFunc
	loops sync.WaitGroup

	polledAt atomic.Pointer[time.Time] // when the last poll that succeeded began
	failing  atomic.Bool               // the last poll failed

	pending    atomic.Int32  // statements that are being explained, or wait for it
	explaining chan struct{} // holds a value for each of the former

	runs      atomic.Int32 // shared runs in progress
	lastStray atomic.Pointer[stray]

	mu            sync.Mutex // guards the fields below
	next          *round
	owed          *round // the round that reads must wait for, since a commit did not; or nil
	commitsToWait int
	notes         map[Note]uint64
}

// New returns a Watcher, which must be closed before its door. It opens up to three connections
// of its own to dsn, which must lead to the primary.
//
// It waits for the first poll, 5 s at most. If the database is down, or [Install] has not
// been run, it logs that and keeps trying, and responses last for seconds meanwhile.
func New(door *doorstep.Door, dsn string, options Options) (*Watcher, error) {
	switch {
	case door == nil:
		return nil, errors.New("pgwatch: New needs a Door")
	case options.Interval == 0:
		options.Interval = 50 * time.Millisecond
	case options.Interval < time.Millisecond:
		return nil, fmt.Errorf("pgwatch: Options.Interval is %v; give at least 1ms, or 0 for the default", options.Interval)
	}
	pool, err := connect(dsn)
	if err != nil {
		return nil, err
	}
	first := newRound()
	w := &Watcher{
		pool: pool, interval: options.Interval, next: first, notes: map[Note]uint64{},
		explaining: make(chan struct{}, explainers),
	}
	w.name = fmt.Sprintf("pgwatch %p", w)
	w.life, w.stop = context.WithCancel(context.Background())
	w.catalog.Store(emptyCatalog())
	w.polledAt.Store(new(time.Time))
	w.node = inspect.Of(door.Node()).AddSource(source.Source{Tag: followed, Observe: w.observeRun, CatchUp: w.catchUp})
	w.loops.Go((&poller{Watcher: w, seen: beforeFirstPoll}).run)
	select {
	case <-first.done:
	case <-time.After(5 * time.Second):
	}
	w.loops.Go(w.expireUnfollowed)
	return w, nil
}

// connect returns a pool that prepares no named statements, so that it works through PgBouncer.
func connect(dsn string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, fmt.Errorf("pgwatch: %w", err)
	}
	config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, 1+explainers
	config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8"
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 5 * time.Second
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// Close ends the watcher's goroutines and connections. The responses that it has followed are
// outdated on this node, and later ones that query the database are not stored. It always returns nil.
func (w *Watcher) Close() error {
	w.stop()
	w.loops.Wait()
	w.pool.Close()
	w.node.Distrust(followed, invalidation.ErrorsOnly)
	return nil
}

func (w *Watcher) isLost() bool {
	return time.Since(*w.polledAt.Load()) > w.interval+lostAfter || w.life.Err() != nil
}

// expireUnfollowed ends the responses that no change would, but lets them stand in for errors.
func (w *Watcher) expireUnfollowed() {
	for second := 1; ; second++ {
		select {
		case <-time.After(time.Second):
		case <-w.life.Done():
			return
		}
		if w.isLost() {
			w.note("", "the watcher has lost the database", true)
			w.node.Distrust(followed, invalidation.ErrorsOnly)
		}
		if second%3 == 0 {
			w.node.Distrust(brief, invalidation.ErrorsOnly)
		}
	}
}

// notePoll records how a poll ended, and logs the first failure of a series and the success after it.
func (w *Watcher) notePoll(began time.Time, err error) {
	if err == nil {
		w.polledAt.Store(&began)
	}
	switch wasFailing := w.failing.Swap(err != nil); {
	case w.life.Err() != nil:
	case err != nil && !wasFailing:
		w.node.Logger.Warn("pgwatch: cannot read the changes; is the database up, and has pgwatch.Install been run?", "error", err)
	case err == nil && wasFailing:
		w.node.Logger.Info("pgwatch: following the database again")
	}
}
