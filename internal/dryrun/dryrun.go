// Package dryrun predicts what a cache and its flights would have done with requests
// that all run the handler, and finds those that would have got another response.
package dryrun

import (
	"cmp"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/advice"
	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// A Shadow holds what a node's dry chains would have held. Set its fields before use.
type Shadow struct {
	Memory  *cache.Memory
	Log     *invalidation.Log
	Logger  *slog.Logger
	Advisor *advice.Advisor

	flights    flights
	mu         sync.Mutex // guards mismatches
	mismatches []Mismatch
}

// A Read describes a request that has a key. Its Request must be a copy, since the handler gets the one that came.
type Read struct {
	cache.Query
	Owner        *request.State
	MaxFollowers int
}

// A Simulation is one read on its way through a Shadow.
type Simulation struct {
	Read
	shadow    *Shadow
	found     cache.Found
	predicted counters.Outcome
	flight    *flight // which it leads or follows
	began     time.Time
	run       request.Run
	sample    sample

	intercept.Writer
	own    http.Header // what the handler set
	body   []byte
	size   int
	whole  bool // the handler's answer stands for the resource
	cutOff bool // a write failed, so the handler may have stopped short
}

// Begin looks the read up. [Simulation.End] must follow.
func (sh *Shadow) Begin(rd Read) *Simulation {
	rd.Memory = sh.Memory
	s := &Simulation{Read: rd, shadow: sh, predicted: counters.Miss, began: time.Now()}
	s.sample = sample{route: rd.Route, headers: hashHeader(rd.Request.Header)}
	s.run.Dry, s.run.Seq, s.run.Values.Harmless = true, sh.Log.Seq(), rd.Request.Keys.HarmlessContext
	s.found = s.Find()
	switch {
	case s.Request.Reload:
	case s.found.CanServeStale():
		s.predicted = counters.Hit
	case s.fills() && s.found.Pass() == cache.NoPass:
		s.flight, s.predicted = sh.flights.join(s.VariantKey(s.found.Vary()), &s.Read)
	}
	return s
}

func (s *Simulation) fills() bool { return !s.Request.IsHead() && s.Request.Alone == "" }

// NeedsRun reports whether the read would have gone on to the bucket and the ceiling.
func (s *Simulation) NeedsRun() bool { return s.predicted == counters.Miss }

// Demand is what those would have been told.
func (s *Simulation) Demand() request.Demand {
	return request.Demand{HasStale: s.found.CanServeOnError(), InUse: s.found.Entry != nil}
}

// Refuse records that they would have refused it. It would then have left its flight at once.
func (s *Simulation) Refuse() {
	s.predicted = counters.Refused
	s.shadow.flights.end(s.flight, nil)
}

// Watch has next answer the client, and keeps a copy.
func (s *Simulation) Watch(next func(http.ResponseWriter, *http.Request), w http.ResponseWriter, r *http.Request) {
	s.Writer = intercept.Writer{Client: w, BeforeSend: s.keepHeader}
	next(s, r.WithContext(s.run.Attach(r.Context())))
	wrote := s.Status != 0
	s.Finish()
	s.whole = wrote && r.Context().Err() == nil && !s.cutOff && s.Second == 0 && s.Status < http.StatusInternalServerError &&
		s.Status != http.StatusNotModified && s.Status != http.StatusTooManyRequests
}

func (s *Simulation) keepHeader(*intercept.Writer) {
	s.own = http.Header{}
	for name, values := range s.Header() {
		if before := s.Request.Outer[name]; len(values) >= len(before) && slices.Equal(values[:len(before)], before) {
			values = values[len(before):]
		}
		for _, value := range values {
			s.own.Add(name, value)
		}
	}
}

func (s *Simulation) Write(p []byte) (int, error) {
	s.size += len(p)
	if s.tooLarge() {
		s.body = nil
	} else {
		s.body = append(s.body, p...)
	}
	n, err := s.Writer.Write(p)
	s.cutOff = s.cutOff || err != nil
	return n, err
}

func (s *Simulation) tooLarge() bool { return s.size > s.Policy.MaxBody }

// content returns the body as an entry would give it: under Compress, without the handler's own gzip.
func (s *Simulation) content() []byte {
	if s.Policy.Compress && httpcache.IsGzip(s.own.Get("Content-Encoding")) {
		if plain, err := entry.Unpack(s.body, s.Policy.MaxBody); err == nil {
			return plain
		}
	}
	return s.body
}

// End returns how the read would have ended: Hit, Follower, Refused or Miss.
func (s *Simulation) End() counters.Outcome {
	leads := s.predicted == counters.Miss
	var made *entry.Entry
	if s.whole && s.fills() && s.predicted != counters.Refused {
		made = s.conclude()
	}
	switch {
	case leads:
		s.shadow.flights.end(s.flight, made)
	case s.predicted == counters.Refused && s.found.CanServeOnError():
		return counters.Hit
	case s.predicted == counters.Follower && s.Status == http.StatusTooManyRequests: // which nobody shares
		return counters.Miss
	}
	return s.predicted
}

// conclude compares the handler's answer with what the chain would have served,
// and stores it if the chain would have. It returns what followers would have got.
func (s *Simulation) conclude() *entry.Entry {
	if !s.tooLarge() {
		s.sample.digest = entry.Digest(s.Status, s.own["Location"], s.content())
	}
	shadow, sample, r := s.shadow, s.sample, &s.Request
	waiting := *r // a pending check must hold on to neither body
	waiting.Content, waiting.Request = nil, r.WithContext(r.Context())
	waiting.Body = nil
	check := func(e *entry.Entry, age time.Duration) {
		if e.Matches(&waiting) && !shadow.Log.Check(&e.Checkpoint, e.Tags).Outdated() {
			shadow.compare(sample, e, age)
		}
	}
	follows := s.predicted == counters.Follower
	if follows {
		shadow.flights.offer(s.flight, func(e *entry.Entry) { check(e, 0) })
	} else if s.predicted == counters.Hit {
		check(s.found.Entry, s.found.Age)
		if s.found.Fresh() {
			return nil
		}
	}

	d := entry.Draft{Status: s.Status, Header: s.own, Body: s.body, Began: s.began}
	d.Verdict = httpcache.Judge(d.Status, d.Header, s.Policy.Defaults, s.began, time.Now())
	why := origin.Complete(s.Policy, &d, &s.run, r)
	if s.tooLarge() {
		why = httpcache.TooLarge
	} else if r.Refused(d.Status) || r.VariesByStandIn(d.Header) {
		why = httpcache.StandIn
	} else if len(s.own["Set-Cookie"]) == 0 && r.Keys.SetsCookie(s.Header()) { // as the header left
		why = httpcache.OuterCookie
	}
	if s.predicted == counters.Miss {
		reason := cmp.Or(string(why), string(s.Policy.WhyUnstored(d.Status, d.Verdict)), s.WhyMissed(s.found))
		shadow.Advisor.Missed(advice.Miss{Route: s.Route, Reason: reason, Request: r, Sent: s.Header(), Response: &d, Size: s.size})
	}
	change := cache.Change{Request: r, Began: s.began, Pass: cache.PassShared}
	var e *entry.Entry
	if d.Verdict.Unshareable == "" && why == "" {
		change.Pass = cache.NoPass
		e = entry.New(s.Policy.Build(d, r), s.run.Seq, nil)
		e.RequestHashes = sample.headers
		if follows && e.Matches(&s.flight.leader.Request) {
			return nil
		}
		if e.EvictAfter > 0 {
			change.Entry = e
		}
	}
	if follows {
		s.predicted = counters.Miss // it would have been released, or have led its own variant
	}
	shadow.Memory.Apply(s.Key, change)
	return e
}
