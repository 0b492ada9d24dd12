package middleware

import (
	"net/http"

	tier "github.com/doorstep/doorstep/internal/cache"

	"github.com/doorstep/doorstep/flight"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// publish ends the run for everyone but its own client, who may be slow. It
// returns the entry to answer that client from, if there is one.
func (r *run) publish(res flight.Response) (_ *entry.Entry, cacheStatus string) {
	if r.ending == refused || r.ending == throttled {
		r.lease.End(fleet.Failed)
		if r.seat != nil {
			r.seat.Leave() // the next follower may have tokens of its own
		}
		return nil, ""
	}
	e := r.entry(res)
	if e == nil {
		if r.ending == failed {
			r.abandon(nil)
		}
		return nil, ""
	}

	cacheStatus = r.forward
	if r.merged != nil {
		cacheStatus += statusForwarded(r.status)
	}
	// Store first: a request that came between the flight's end and the
	// entry's arrival would lead a second run.
	if r.store(e) {
		cacheStatus += "; stored"
	}
	if r.ending == failed {
		r.abandon(e)
	} else {
		r.finish(result{entry: e, seq: r.seq})
	}
	return e, cacheStatus
}

// entry returns the recorded response as an entry, or nil if it cannot be one.
func (r *run) entry(res flight.Response) *entry.Entry {
	d := draft{status: res.Status, header: res.Header, body: res.Body, verdict: r.verdict}
	if r.merged != nil {
		old := r.prior.Entry
		d.status, d.header, d.body = old.Status, r.merged, old.Body
		r.notes.tag(old.Tags) // the handler may have answered before it tagged
	}
	whole := !res.Broken && !res.Passed && res.Status != 0 && r.ctx.Err() == nil
	if !whole || r.bypass != "" || !r.cache.wants(d.verdict, d.header) || r.ending == failed && d.verdict.Unshareable != "" {
		return nil
	}
	stored, why := r.cache.compose(d, r.shared, &r.notes)
	if res.Trailers {
		why = httpcache.Trailers
	}
	if why != "" {
		if r.ending == answered {
			r.release(why)
		}
		return nil
	}
	e := entry.New(stored, r.seq, r.x.node.routes.Route(r.x.pattern))
	e.Began = r.asked
	return e
}

func (r *run) store(e *entry.Entry) bool {
	change := tier.Change{Request: r.shared.Header, Began: r.asked, Solo: r.withheld.Load() != nil}
	if e.EvictAfter > 0 {
		change.Entry = e
	}
	if r.ending == failed {
		// A time-out's bare 504 carries the headers that were meant for a success.
		timedOut := e.Status == http.StatusGatewayTimeout && len(e.Body) == 0
		if change.Entry == nil || timedOut || r.find().CanServeOnError() {
			return false
		}
	}
	if !r.x.node.memory.Apply(r.key, change) {
		if change.Entry == nil {
			r.lease.End(fleet.Unstored)
		} else {
			r.lease.End(fleet.Failed)
		}
		return false
	}
	if r.usesFleet() {
		// Under the bare key, a node that knows nothing of this URL learns its Vary.
		r.lease.Publish(&e.Response, r.key, variantKey(r.key, e.Vary, r.shared.Header))
	}
	return true
}
