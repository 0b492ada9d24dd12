package middleware

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/request"
	"github.com/doorstep/doorstep/internal/route"
)

// An answer is the result of a step, and of a flight. A flight's answer that
// has no outcome tells each follower to run the handler for itself.
type answer struct {
	outcome counters.Outcome
	reason  string

	// The client gets the first of these that there is: found's entry, what its own attempt has recorded, or the refusal.
	found   cache.Found
	own     *attempt
	refusal *Refusal
	// preferStale marks an error or a refusal that a stored entry should replace. It stays set once one has.
	preferStale   bool
	handlerStatus int // of the request's own run
	stored        bool
	// started reports that the header has been written, and rest is what remains.
	started bool
	rest    entry.Rest

	// These are for followers.
	unkeyed     string     // unless empty, the leader's Unkeyed, which theirs must equal
	seq         uint64     // the latest invalidation that the entry is known to reflect
	pass        cache.Pass // how each is to run the handler
	redisFailed bool
	leader      string // for their Follow hooks
}

func fromCache(found cache.Found, tier string) answer {
	if found.Entry != nil && found.Age >= found.Entry.Fresh {
		return answer{outcome: counters.Stale, reason: counters.WhileRevalidate, found: found}
	}
	return answer{outcome: counters.Hit, reason: tier, found: found}
}

func (a *answer) cached() bool { return a.outcome == counters.Hit || a.outcome == counters.Stale }

func refused(refusal Refusal) answer {
	return answer{outcome: counters.Refused, reason: refusal.Layer, refusal: &refusal, preferStale: true}
}

// staleOr503 is the answer of a follower whose leader has failed.
func staleOr503() answer {
	return refused(overloaded("flight", "The handler failed for this resource."))
}

// respond is step 8.
func (rd *read) respond(a answer) {
	if a.own != nil {
		a.own.recorder.Wait()
	}
	if !a.started {
		if a.preferStale && (a.own == nil || !a.own.started) {
			a = rd.orStale(a)
		}
		a.rest = rd.start(&a)
	}
	a.rest.Send(rd.w)
}

// orStale is the one place where a stored entry takes the place of an error or a refusal.
func (rd *read) orStale(a answer) answer {
	found := rd.Find()
	if !found.CanServeOnError() || found.Entry == a.found.Entry {
		return a
	}
	stale := fromCache(found, counters.FromMemory)
	if stale.outcome == counters.Stale {
		stale.reason, rd.forward = counters.IfError, "stale"
	}
	stale.preferStale, stale.handlerStatus = true, a.handlerStatus
	return stale
}

// start sets the outcome and writes the response. Of an entry it writes only the header, and returns the rest.
func (rd *read) start(a *answer) (rest entry.Rest) {
	rd.state.SetOutcome(a.outcome, a.reason)
	switch e := a.found.Entry; {
	case a.own != nil && (e == nil || a.own.started):
		a.own.sendAsRecorded()
	case e != nil:
		if a.own != nil {
			a.own.addOwnHeaders()
		} else {
			route.Show(rd.r, rd.pattern)
		}
		rd.outerRun.Include(e)
		age := time.Since(e.GeneratedAt)
		rest = e.Start(rd.w, &rd.Request, age, rd.cacheStatus(a, age).String(), &rd.node.bodies)
		if rest.NotModified {
			rd.state.Note(func(n *request.Notes) { n.NotModified = true })
		}
	default:
		rd.sendRefusal(*a.refusal)
	}
	return rest
}

// cacheStatus returns the Cache-Status of an answer that has an entry.
func (rd *read) cacheStatus(a *answer, age time.Duration) httpcache.CacheStatus {
	s := httpcache.CacheStatus{Stored: a.stored, Collapsed: a.outcome == counters.Follower}
	if a.outcome == counters.Stale {
		s.Stale, s.Overdue = true, age-a.found.Entry.Fresh
	}
	if !a.cached() || a.preferStale {
		s.Forward = rd.forward
	}
	if a.cached() || a.handlerStatus != a.found.Entry.Status {
		s.ForwardStatus = a.handlerStatus
	}
	if a.reason != counters.FromMemory {
		s.Detail = a.reason
	}
	return s
}

// addOwnHeaders gives the run's own client the headers that no entry keeps.
func (at *attempt) addOwnHeaders() {
	for name, values := range at.draft.Header {
		if entry.ForOneClient(name) {
			httpcache.Merge(at.w.Header(), name, slices.Clone(values))
		}
	}
}

// sendAsRecorded gives the client the run's response, or what it has not had of it yet.
func (at *attempt) sendAsRecorded() {
	if at.kind == failed {
		at.outerRun.ForbidSharing(httpcache.Broken) // a chain outside may see only a success
	}
	if !at.revalidated() {
		at.recorder.Send()
	} else if at.SendHeader(at.draft.Status, at.draft.Header) { // the client did not ask for that 304
		_, _ = at.w.Write(at.draft.Body) // nothing can be done for a client that has gone
	}
}

// sentHeader returns the header of the run's own response, as outer middleware has made it.
func (at *attempt) sentHeader() http.Header {
	if at.started {
		return at.sent
	}
	return at.w.Header()
}

// SendHeader writes the header of a response that leaves as it was recorded. It implements [flight.Owner].
func (at *attempt) SendHeader(status int, own http.Header) (wantsBody bool) {
	h := at.w.Header()
	for name, values := range own {
		httpcache.Merge(h, name, slices.Clone(values))
	}
	if !at.state.Refused(status) {
		at.label(status, h, own)
	}
	if status == 0 {
		return false
	}
	unchanged := at.Request.Conditional && !httpcache.IsStream(status, own) &&
		httpcache.NotModified(at.Request.Header, status, own.Get("Etag"), own["Last-Modified"])
	if unchanged {
		httpcache.StripForNotModified(h)
		at.state.Note(func(n *request.Notes) { n.NotModified = true })
		status = http.StatusNotModified
	}
	at.w.WriteHeader(status)
	at.sent = h.Clone()
	// A background refresh's writes must reach its writer and fail, or a handler that streams would never stop.
	return at.state.Background || !unchanged && at.r.Method != http.MethodHead
}

// label adds our headers to a response that leaves as it was recorded.
func (at *attempt) label(status int, h, own http.Header) {
	why, verdict, alone := at.why(), at.draft.Verdict, at.Request.Alone
	if verdict.Unshareable = cmp.Or(verdict.Unshareable, why); alone != "" {
		verdict = httpcache.Verdict{Unshareable: httpcache.Private}
	}
	var text string
	if at.bypasses() {
		text = bypassStatus(alone)
	} else {
		text = httpcache.CacheStatus{Forward: at.forward, Detail: at.reason(status, status < http.StatusInternalServerError)}.String()
	}
	at.Policy.Label(h, own, verdict, &at.Request)
	h.Add("Cache-Status", text)
	if at.settling() {
		for name, values := range h {
			h[name] = httpcache.Curtail(name, values)
		}
	}
	if at.Request.Private || alone == cachekey.BypassOuterCookie || why == httpcache.OuterValue {
		httpcache.MakePrivate(h)
	}
}

// settling reports whether the run began within Config.SettleTime of an invalidation of a tag that it has so far.
func (at *attempt) settling() bool {
	tags, _ := at.run.Findings()
	tags = invalidation.AppendRead(invalidation.AppendNamed(tags, at.draft.Verdict.Groups), &at.Request)
	return !at.node.settling(at.draft.Began, tags).At.IsZero()
}
