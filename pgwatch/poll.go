package pgwatch

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	pollTimeout    = 2 * time.Second
	catalogTimeout = 30 * time.Second
	// maxBackoff is the longest pause between polls that fail.
	maxBackoff = time.Second
	// lostAfter is how much longer than the interval a watcher may go without a poll, and still be following.
	lostAfter = 1500 * time.Millisecond
	// pruneEvery is how many changes a watcher reads between two of its calls of prune().
	pruneEvery = 5000
)

// readCommitted begins the watcher's queries. Under a default of SERIALIZABLE its reads would make writers fail.
const readCommitted = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"

// A snapshot says which transactions had not ended at some time: those from firstUnseen on, and the running ones.
type snapshot struct {
	firstUnseen int64
	running     []int64
}

func parseSnapshot(text string) (s snapshot, _ error) {
	numbers := strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' })
	if len(numbers) < 2 {
		return s, fmt.Errorf("%q is no snapshot", text)
	}
	xids := make([]int64, len(numbers))
	for i, number := range numbers {
		var err error
		if xids[i], err = strconv.ParseInt(number, 10, 64); err != nil {
			return s, err
		}
	}
	return snapshot{xids[1], xids[2:]}, nil
}

// endedBelow reports whether a transaction with a lower id may have ended between s and a later snapshot.
func (s snapshot) endedBelow(xid int64, later snapshot) bool {
	return s.firstUnseen < xid || slices.ContainsFunc(s.running, func(running int64) bool {
		return running < xid && !slices.Contains(later.running, running)
	})
}

// A poller reads the changes, on one goroutine.
type poller struct {
	*Watcher
	seen     snapshot
	epoch    string // "" before the first poll
	unpruned int

	fingerprint string
	unchecked   bool      // a transaction has ended since the fingerprint was read
	nextCheck   time.Time // when it may be read again
}

func (p *poller) run() {
	pause := p.interval
	for {
		r, next := p.beginRound()
		began := time.Now()
		if r.err = p.poll(r); r.err == nil {
			pause = p.interval
		} else {
			pause = max(min(2*pause, maxBackoff), p.interval)
		}
		p.notePoll(began, r.err)
		p.endRound(r)
		select {
		case <-time.After(pause):
		case <-next.hurry:
		case <-p.life.Done():
			return
		}
	}
}

func (p *poller) poll(r *round) error {
	if r.altersSchema {
		p.unchecked, p.nextCheck = true, time.Time{}
	}
	if err := p.readChanges(r); err != nil {
		return err
	}
	if p.unpruned >= pruneEvery {
		p.unpruned = 0
		if _, err := p.selectRow(catalogTimeout, "SELECT doorstep_pgwatch.prune()"); err != nil {
			return err
		}
	}
	if p.unchecked && !time.Now().Before(p.nextCheck) {
		return p.checkSchema()
	}
	return nil
}

func (p *poller) readChanges(r *round) error {
	running := strings.ReplaceAll(strings.Trim(fmt.Sprint(p.seen.running), "[]"), " ", ",")
	poll := fmt.Sprintf("SELECT * FROM doorstep_pgwatch.poll_v1(%d, '{%s}')", p.seen.firstUnseen, running)
	row, err := p.selectRow(pollTimeout, poll)
	if err == nil && row[1] == "" {
		row, err = p.selectRow(pollTimeout, "INSERT INTO doorstep_pgwatch.epoch DEFAULT VALUES ON CONFLICT DO NOTHING;"+poll)
	}
	if err != nil {
		return err
	}
	now, err := parseSnapshot(row[0])
	if err != nil {
		return err
	}
	epoch, changes := row[1], row[2]
	prunedBelow, _ := strconv.ParseInt(row[3], 10, 64) // zero for NULL
	switch {
	case p.epoch == "": // Redis may hold responses from before a change that no node was there to see
		p.node.RefuseOlder(followed)
	case epoch != p.epoch || p.seen.endedBelow(prunedBelow, now):
		p.note("", "changes were lost to a restart, or pruned before this node read them", false)
		p.node.Invalidate([]tag{followed})
	case changes != "":
		tags, c := []tag{anyChange}, p.catalog.Load()
		for change := range strings.SplitSeq(changes, ",") {
			tags = c.appendChange(tags, change)
			p.unpruned++
		}
		slices.Sort(tags)
		p.node.Invalidate(slices.Compact(tags))
	case r.writesUnwatched:
		p.node.Invalidate([]tag{anyChange})
	}
	p.unchecked = p.unchecked || now.firstUnseen != p.seen.firstUnseen || !slices.Equal(now.running, p.seen.running)
	p.seen, p.epoch = now, epoch
	return nil
}

// checkSchema replaces the catalog after DDL. An event trigger could report that, but needs a superuser.
func (p *poller) checkSchema() error {
	began := time.Now()
	row, err := p.selectRow(catalogTimeout, "SET LOCAL jit = off;"+fingerprintQuery)
	if err != nil {
		return err
	}
	p.nextCheck = time.Now().Add(min(25*time.Since(began), 2*time.Second)) // so the checks take 4% of the time
	if fingerprint := row[0]; fingerprint != p.fingerprint {
		if err := p.loadCatalog(); err != nil {
			p.nextCheck = time.Time{}
			return err
		}
		// After the new catalog is in place, so that every run which used the old one began before this.
		if p.fingerprint != "" {
			p.node.Invalidate([]tag{followed})
		}
		p.fingerprint = fingerprint
	}
	p.unchecked = false
	return nil
}

func (p *poller) loadCatalog() error {
	row, err := p.selectRow(catalogTimeout, "SET LOCAL jit = off; SET LOCAL lock_timeout = '200ms';"+catalogQuery)
	if err != nil {
		return err
	}
	c, err := parseCatalog([]byte(row[0]))
	if err == nil {
		p.catalog.Store(c)
	}
	return err
}

// selectRow runs statements in one transaction and round trip, and returns the row that the last one selects.
func (p *poller) selectRow(timeout time.Duration, sql string) (row []string, _ error) {
	ctx, cancel := context.WithTimeout(p.life, timeout)
	defer cancel()
	conn, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	results, err := conn.Conn().PgConn().Exec(ctx, readCommitted+sql).ReadAll()
	if err != nil {
		return nil, err
	}
	for _, value := range results[len(results)-1].Rows[0] {
		row = append(row, string(value))
	}
	return row, nil
}

// beforeFirstPoll is a snapshot that asks for no changes.
var beforeFirstPoll = snapshot{firstUnseen: math.MaxInt64}
