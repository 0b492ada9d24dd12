package middleware

import (
	"net/http"
	"sync"

	"github.com/doorstep/doorstep/internal/entry"
)

// dryFlights are the flights that a dry run would have had. Nobody waits in them:
// each member runs the handler, and they end in any order.
type dryFlights struct {
	mu      sync.Mutex // guards flights, and every flight
	flights map[string]*dryFlight
}

type dryFlight struct {
	key       string
	leader    *visit
	asked     http.Header // by the leader
	followers int

	landed  bool
	entry   *entry.Entry // the leader's response, if followers would have got it
	pending []func(*entry.Entry)
}

// join returns the key's flight, and what the visit would have been in it: Miss
// for its leader, Follower, or Refused.
func (d *dryFlights) join(key string, v *visit, asked http.Header, maxFollowers int) (*dryFlight, Outcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch f := d.flights[key]; {
	// A refused leader would have left at once, and nested chains never follow themselves.
	case f == nil || f.leader.foreseen() != Miss || f.leader == v:
		if d.flights == nil {
			d.flights = map[string]*dryFlight{}
		}
		d.flights[key] = &dryFlight{key: key, leader: v, asked: asked}
		return d.flights[key], Miss
	case f.followers >= maxFollowers:
		return nil, Refused
	default:
		f.followers++
		return f, Follower
	}
}

// land ends a flight, with nil if its followers would have got nothing from it.
func (d *dryFlights) land(f *dryFlight, e *entry.Entry) {
	d.mu.Lock()
	if d.flights[f.key] == f {
		delete(d.flights, f.key)
	}
	f.landed, f.entry = true, e
	d.mu.Unlock()
	if e != nil {
		for _, check := range f.pending {
			check(e)
		}
	}
}

// offer calls check with the leader's response, now or when there is one.
func (d *dryFlights) offer(f *dryFlight, check func(*entry.Entry)) {
	d.mu.Lock()
	landed := f.landed
	if !landed {
		f.pending = append(f.pending, check)
	}
	d.mu.Unlock()
	if landed && f.entry != nil {
		check(f.entry)
	}
}
