package dryrun

import (
	"sync"

	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
)

// flights are the flights that a dry run would have had. Nobody waits in them:
// each member runs the handler, and they end in any order.
type flights struct {
	mu      sync.Mutex // guards flights, and every flight
	flights map[string]*flight
}

type flight struct {
	key       string
	leader    *Read
	followers int

	ended   bool
	entry   *entry.Entry // the leader's response, if followers would have got it
	pending []func(*entry.Entry)
}

// join returns the key's flight, and what the read would have been in it: Miss
// for its leader, Follower, or Refused.
func (d *flights) join(key string, rd *Read) (*flight, counters.Outcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch f := d.flights[key]; {
	case f == nil || f.leader.Owner == rd.Owner: // nested chains never follow themselves
		if d.flights == nil {
			d.flights = map[string]*flight{}
		}
		d.flights[key] = &flight{key: key, leader: rd}
		return d.flights[key], counters.Miss
	case f.followers >= rd.MaxFollowers:
		return nil, counters.Refused
	default:
		f.followers++
		return f, counters.Follower
	}
}

// end ends a flight, with nil if its followers would have got nothing from it.
func (d *flights) end(f *flight, e *entry.Entry) {
	if f == nil {
		return
	}
	d.mu.Lock()
	if d.flights[f.key] == f {
		delete(d.flights, f.key)
	}
	f.ended, f.entry = true, e
	d.mu.Unlock()
	if e != nil {
		for _, check := range f.pending {
			check(e)
		}
	}
}

// offer calls check with the leader's response, now or when there is one.
func (d *flights) offer(f *flight, check func(*entry.Entry)) {
	d.mu.Lock()
	ended := f.ended
	if !ended {
		f.pending = append(f.pending, check)
	}
	d.mu.Unlock()
	if ended && f.entry != nil {
		check(f.entry)
	}
}
