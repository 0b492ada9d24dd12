package middleware

import (
	"cmp"
	"net/http"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/advice"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// A shadow holds what a node's dry chains would have held.
type shadow struct {
	memory *cache.Memory

	mu      sync.Mutex // guards flights, and each of them
	flights map[string]*dryFlight
}

// A dryFlight is a flight in which nobody waits: each member runs the handler, and they end in any order.
type dryFlight struct {
	key       string
	leader    *dryRead
	followers int
	ended     bool
	entry     *entry.Entry         // the leader's response, if followers would have got it
	pending   []func(*entry.Entry) // of the followers that have ended first
}

// A dryRead is a request with a key, which the handler answers whatever the cache would have done.
type dryRead struct {
	cache.Query
	x         exchange
	shadow    *shadow
	found     cache.Found
	predicted counters.Outcome
	flight    *dryFlight // which it leads or follows
	run       request.Run
	copy      *tee
	whole     bool
}

// serveRead looks the request up, has the handler answer it, and notes how it would have ended.
func (d *dryLayer) serveRead(x exchange, key []byte, in *classified) {
	rd := &dryRead{x: x, shadow: x.node.shadow(), predicted: counters.Miss}
	rd.Query = cache.Query{Memory: rd.shadow.memory, Key: string(key), Request: in.req, Policy: &d.reader.policy, Route: x.state.Route()}
	rd.Request.Keep()
	rd.Request.Request = x.r.Clone(x.r.Context()) // the handler gets the one that came
	rd.run.Dry, rd.run.Seq, rd.run.Values.Harmless = true, x.node.log.Seq(), in.req.Keys.HarmlessContext
	switch rd.found = rd.Find(); {
	case rd.Request.Reload:
	case rd.found.CanServeStale():
		rd.predicted = counters.Hit
	case rd.fills() && rd.found.Pass() == cache.NoPass:
		rd.join(rd.VariantKey(rd.found.Vary()), d.reader.settings().MaxFollowers)
	}
	defer func() { x.predict(rd.end()) }()
	if rd.predicted != counters.Miss {
		rd.watch(x)
		return
	}
	d.admit(x, request.Demand{HasStale: rd.found.CanServeOnError(), InUse: rd.found.Entry != nil}, func() {
		rd.predicted = counters.Refused
		rd.endFlight(nil)
	}, rd.watch)
}

func (rd *dryRead) fills() bool { return !rd.Request.IsHead() && rd.Request.Alone == "" }

func (rd *dryRead) join(key string, maxFollowers int) {
	rd.shadow.mu.Lock()
	defer rd.shadow.mu.Unlock()
	switch f := rd.shadow.flights[key]; {
	case f == nil || f.leader.x.state == rd.x.state: // nested chains never follow themselves
		rd.flight = &dryFlight{key: key, leader: rd}
		rd.shadow.flights[key] = rd.flight
	case f.followers >= maxFollowers:
		rd.predicted = counters.Refused
	default:
		f.followers++
		rd.flight, rd.predicted = f, counters.Follower
	}
}

// endFlight ends the flight that the read leads, with nil if its followers would have got nothing from it.
func (rd *dryRead) endFlight(e *entry.Entry) {
	rd.shadow.mu.Lock()
	defer rd.shadow.mu.Unlock()
	if f := rd.flight; f != nil {
		if rd.shadow.flights[f.key] == f {
			delete(rd.shadow.flights, f.key)
		}
		f.ended, f.entry = true, e
		for _, compare := range f.pending {
			compare(e)
		}
	}
}

func (rd *dryRead) watch(x exchange) {
	rd.copy = newTee(x.w, rd.Request.Outer, rd.Policy.MaxBody)
	rd.copy.draft.Began = time.Now()
	x.call(rd.copy, x.r.WithContext(rd.run.Attach(x.r.Context())))
	rd.whole = rd.copy.isWhole(x.r)
}

// end returns how the read would have ended: Hit, Follower, Refused or Miss.
func (rd *dryRead) end() counters.Outcome {
	leads := rd.predicted == counters.Miss
	var made *entry.Entry
	if rd.whole && rd.fills() && rd.predicted != counters.Refused {
		made = rd.conclude()
	}
	switch {
	case leads:
		rd.endFlight(made)
	case rd.predicted == counters.Refused && rd.found.CanServeOnError():
		return counters.Hit
	case rd.predicted == counters.Follower && rd.copy.Status == http.StatusTooManyRequests: // which nobody shares
		return counters.Miss
	}
	return rd.predicted
}

// conclude compares the handler's answer with what the chain would have served,
// and stores it if the chain would have. It returns what followers would have got.
func (rd *dryRead) conclude() *entry.Entry {
	d, r := &rd.copy.draft, &rd.Request
	now := newWitness(&rd.Query, d, rd.copy.size, true)
	why := rd.judge(now)
	if why == httpcache.StandIn {
		rd.predicted = counters.Miss
	} else if !isFailure(why) {
		rd.compare(now)
	}
	if rd.predicted == counters.Hit && rd.found.Fresh() {
		return nil
	}
	if rd.predicted == counters.Miss {
		reason := cmp.Or(string(why), string(rd.Policy.WhyUnstored(d.Status, d.Verdict)), rd.WhyMissed(rd.found))
		rd.x.node.advisor.Missed(rd.Route, advice.Miss{Reason: reason, Request: r, Sent: rd.copy.Header(), Response: d, Size: rd.copy.size})
	}
	change := cache.Change{Request: r, Began: d.Began, Pass: cache.PassShared}
	var e *entry.Entry
	switch {
	case rd.found.Pass() == cache.PassAlone && rd.found.Entry == nil: // the request would have run as itself
		return nil
	case why == httpcache.StandIn:
		change.Pass = cache.PassAlone
	case why == "" && d.Verdict.Unshareable == "":
		e = entry.New(rd.Policy.Build(*d, r), rd.run.Seq, nil)
		if e.Sketch, change.Pass = now.sketch, cache.NoPass; e.EvictAfter > 0 {
			change.Entry = e
		}
	}
	if rd.predicted == counters.Follower {
		if e != nil && e.Matches(&rd.flight.leader.Request) {
			return nil
		}
		rd.predicted = counters.Miss // the leader's response did not fit, so it would have run the handler
	}
	rd.Memory.Apply(rd.Key, change)
	return e
}

// judge returns why a live run's response would not have been shared, or "". A live run gets stand-ins for the
// address and the Referer, and this one did not. So judge looks for the real values in the response, and for a
// refusal that only some addresses get.
func (rd *dryRead) judge(now witness) httpcache.Reason {
	d, r, e := &rd.copy.draft, &rd.Request, rd.found.Entry
	d.Verdict = httpcache.Judge(d.Status, d.Header, rd.Policy.Defaults, d.Began, time.Now())
	why, hit := origin.Complete(rd.Policy, d, &rd.run, r), rd.predicted == counters.Hit
	switch {
	case rd.copy.size > rd.Policy.MaxBody:
		return httpcache.TooLarge
	case r.VariesByStandIn(d.Header), origin.RepeatsAddress(d, r, rd.Policy.MaxBody),
		r.Refused(d.Status) && (!hit || r.Keys.AnyHasStandIn(e.Sketch.Differing(now.sketch))):
		return httpcache.StandIn
	case len(d.Header["Set-Cookie"]) == 0 && r.Keys.SetsCookie(rd.copy.Header()): // as the header left
		return httpcache.OuterCookie
	}
	return why
}

// compare compares the handler's answer with a hit's entry, or with the response of a follower's leader.
func (rd *dryRead) compare(now witness) {
	node, age, r := rd.x.node, rd.found.Age, rd.Request
	r.Content, r.Request = nil, r.WithContext(r.Context()) // a follower that ends first must hold on to no body
	r.Body = nil
	node.catchUp(rd.found)
	compare := func(e *entry.Entry) {
		if e != nil && e.Matches(&r) && !node.log.Check(&e.Checkpoint, e.Tags).Outdated() {
			node.mismatches.compare(now, e, now.digestOf(e), age)
		}
	}
	if rd.predicted == counters.Hit {
		compare(rd.found.Entry)
	}
	if rd.predicted == counters.Follower {
		rd.shadow.mu.Lock()
		defer rd.shadow.mu.Unlock()
		if age = 0; rd.flight.ended {
			compare(rd.flight.entry)
		} else {
			rd.flight.pending = append(rd.flight.pending, compare)
		}
	}
}
