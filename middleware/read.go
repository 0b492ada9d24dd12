package middleware

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/doorstep/doorstep/internal/cache"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/origin"
	"github.com/doorstep/doorstep/internal/request"
)

// A read is a request that has a key.
type read struct {
	exchange
	*rules
	cache.Query
	flight Flight
	class  cachekey.Class
	reload bool          // the client may, and does, refuse what is stored
	shared *http.Request // r as a shared run sees it
	around *request.Run  // the shared run of a chain further out, if there is one

	arrived uint64 // the latest invalidation that the answer must reflect
	forward string // why it missed, in Cache-Status's terms
}

// An answer is what the steps hand on, and what a leader hands its followers.
type answer struct {
	outcome Outcome
	reason  string

	// The response is found's entry, or else the run's as it was recorded, or else the refusal.
	found   cache.Found
	run     *origin.Run // the request's own
	refusal *Refusal
	// failed reports that a stale entry would be better than that response.
	failed bool

	stored      bool
	seq         uint64 // the latest invalidation that the entry is known to reflect
	redisFailed bool
}

func fromCache(found cache.Found, tier string) answer {
	if found.Entry != nil && found.Age >= found.Entry.Fresh {
		return answer{outcome: Stale, reason: counters.WhileRevalidate, found: found}
	}
	return answer{outcome: Hit, reason: tier, found: found}
}

func (a *answer) cached() bool { return a.outcome == Hit || a.outcome == Stale }

func refused(refusal Refusal) answer {
	return answer{outcome: Refused, reason: refusal.Layer, refusal: &refusal, failed: true}
}

func failedRun() answer {
	return refused(overloaded("flight", "The handler failed for this resource."))
}

// gaveUp is the answer to a request whose context ended while it waited. Silence
// would become an empty 200 under middleware that only sets a deadline.
func (rd *read) gaveUp() answer {
	refusal := overloaded("flight", "The request ended while it waited for the handler.")
	if errors.Is(rd.r.Context().Err(), context.DeadlineExceeded) {
		refusal.Status = http.StatusGatewayTimeout
	}
	return answer{outcome: Follower, refusal: &refusal, failed: true}
}

// classify is step 1. If the request has no key, it hands it on and reports false.
func (ru *rules) classify(x exchange, settings Flight) (*read, bool) {
	_, around := request.Find(x.r.Context())
	ru.guard(around)
	var buf [512]byte
	key, class := ru.keys.Classify(buf[:0], x.r, around.Depth())
	if class.Bypass != "" {
		bypass(x, class.Bypass)
		return nil, false
	}
	rd := &read{exchange: x, rules: ru, flight: settings, class: class, reload: ru.reloads(class), shared: ru.keys.Shared(x.r), around: around}
	rd.Query = cache.Query{Memory: x.node.memory, Key: string(key), Header: rd.shared.Header, Route: x.node.routes.Route(x.pattern)}
	if ru.origin.Stores {
		rd.Fleet = x.node.fleet
	}
	return rd, true
}

// bypass hands a request on as it came, and says why in Cache-Status.
func bypass(x exchange, reason string) {
	x.state.SetOutcome(Bypass, reason)
	label := func(w *intercept.Writer) {
		if !x.state.Refused(w.Status) && w.Status != http.StatusSwitchingProtocols {
			w.Header().Add("Cache-Status", bypassStatus(reason).String())
		}
	}
	if !httpcache.IsSafe(x.r.Method) {
		x.write(writeHold, label)
		return
	}
	w := &intercept.Writer{Client: x.w, BeforeSend: label}
	x.call(w, x.r)
	w.Finish()
}

func bypassStatus(reason string) httpcache.CacheStatus {
	if reason == cachekey.BypassMethod {
		return httpcache.CacheStatus{Forward: "method"}
	}
	return httpcache.CacheStatus{Forward: "bypass", Detail: reason}
}

// lookUp is step 2.
func (rd *read) lookUp() cache.Found {
	rd.arrived = rd.node.log.Seq()
	found := rd.Find()
	switch {
	case rd.reload:
		rd.forward = "request"
	case found.Entry != nil:
		rd.forward = "stale"
	case len(found.Vary()) > 0:
		rd.forward = "vary-miss"
	default:
		rd.forward = "uri-miss"
	}
	return found
}

// miss returns the answer to a read that memory cannot serve.
func (rd *read) miss(found cache.Found, j joiner) answer {
	switch {
	case !rd.fills() && !rd.reload: // Redis may have what memory lacks
		return noFlights{}.join(rd, found)
	case rd.reload || found.HitForPass():
		return rd.runAlone()
	}
	return j.join(rd, found)
}

// fills reports whether the handler's answer to this request is the whole response.
func (rd *read) fills() bool { return rd.r.Method == http.MethodGet && !rd.class.Ranged }

func (rd *read) hasStale() bool { return rd.Find().CanServeOnError() }

func (rd *read) search(key string) fleet.Search {
	return fleet.Search{Key: key, Hold: rd.flight.Stall, MaxWait: rd.flight.MaxWait}
}

// runAlone runs the handler for this request only. The response may still be stored.
func (rd *read) runAlone() answer {
	return rd.lead(rd.r.Context(), nobody{}, fleet.Search{})
}

// lead takes steps 4 to 7, for this request and its followers. With an empty search it leaves out step 4.
func (rd *read) lead(ctx context.Context, others followers, search fleet.Search) answer {
	l := &leader{read: rd, others: others, fill: rd.Begin()}
	defer l.end()

	// Step 4, Recheck.
	if search.Key != "" && l.fill.Recheck(ctx, search) {
		a := fromCache(l.fill.Found, l.fill.Tier)
		a.seq = l.fill.Seq
		others.Finish(a)
		return a
	}
	switch {
	case search.Hold > 0 && ctx.Err() != nil:
		others.Leave()
		return rd.gaveUp()
	case l.fill.HitForPass:
		others.Finish(answer{})
	}

	// Steps 5 and 6, Admit and Fetch. The bucket and the ceiling are the layers inside.
	run := &l.run
	run.Settings, run.Caller, run.State = &rd.origin, l, rd.state
	run.Expired, run.Private, run.Seq = l.fill.Found.Entry, !rd.fills(), l.fill.Seq
	run.Demand = request.Demand{HasStale: l.fill.Found.CanServeOnError(), InUse: run.Expired != nil, Waiting: others}
	a := answer{outcome: Miss, run: run}
	if run.Private {
		a.outcome, a.reason = Bypass, rd.privateReason()
	}
	rd.state.SetOutcome(a.outcome, a.reason) // now, since a panic would skip step 8
	r := rd.shared
	if run.Private {
		r = rd.r
	}
	run.Fetch(ctx, rd.call, rd.w, r, max(rd.flight.Stall, streamAfter))

	// Step 7, Publish.
	if run.Usable {
		a.found.Entry = entry.New(rd.origin.Build(run.Draft, rd.Header), run.Seq, rd.Route)
		a.found.Entry.Began = run.Began
	}
	a.stored = l.publish(a.found.Entry)
	a.failed = run.Kind == origin.Failed || rd.state.Refused(run.Status)
	l.returned = true
	return a
}

func (rd *read) privateReason() string {
	if rd.r.Method == http.MethodHead {
		return cachekey.BypassHead
	}
	return cachekey.BypassRange
}

// streamAfter is how long a response may keep being flushed before it counts as a stream.
const streamAfter = 30 * time.Second

// A leader is a read while it gets a response for itself and its followers.
type leader struct {
	*read
	others   followers
	fill     cache.Fill
	run      origin.Run
	returned bool // the handler did not panic
}

// publish ends the run for everyone but its own client, who may be slow. e is its
// entry, if it has one. It reports whether that was stored.
//
// The entry is stored before the flight ends. In the other order, a request that
// came between the two would find neither, and run the handler again.
func (l *leader) publish(e *entry.Entry) (stored bool) {
	shared := answer{outcome: Follower, found: cache.Found{Entry: e}, seq: l.run.Seq}
	switch l.run.Kind {
	case origin.Shareable:
		stored = l.fill.Store(e, false)
		l.others.Finish(shared)
	case origin.NotShareable: // each follower runs for itself
		if e != nil {
			stored = l.fill.Store(e, true)
		} else if !l.run.Private {
			l.fill.MarkHitForPass(l.run.Began)
		}
		l.others.Finish(answer{redisFailed: fleet.BudgetOf(l.r.Context()).RedisFailed()})
	case origin.Failed: // one follower succeeds this leader; if that is what it was, all get its error
		if e == nil {
			shared = failedRun()
		} else if e.EvictAfter > 0 && !isBareError(e) && !l.hasStale() {
			stored = l.fill.Store(e, false)
		}
		shared.failed = true
		l.others.Fail(shared)
	case origin.Refused: // the next follower leads, since it may have tokens of its own
		l.fill.MarkRefused()
		l.others.Leave()
	}
	return stored
}

// isBareError reports what a recoverer or a time-out writes. Its Cache-Control was meant for a success.
func isBareError(e *entry.Entry) bool {
	return len(e.Body) == 0 && (e.Status == http.StatusInternalServerError || e.Status == http.StatusGatewayTimeout)
}

// end is the one place that frees the lease and the flight, however the run ended.
func (l *leader) end() {
	l.fill.End()
	if !l.returned {
		l.others.Fail(failedRun()) // which does nothing if the flight has ended
		l.run.Wait()
	}
}

// HasStale implements [origin.Caller].
func (l *leader) HasStale() bool { return l.hasStale() }

// Release implements [origin.Caller].
func (l *leader) Release() { l.publish(nil) }

// SendHeader implements [origin.Caller].
func (l *leader) SendHeader(status int, own http.Header) (wantsBody bool) {
	h := l.w.Header()
	for name, values := range own {
		httpcache.Merge(h, name, slices.Clone(values))
	}
	if !l.state.Refused(status) {
		cacheStatus := httpcache.CacheStatus{Forward: l.forward, Detail: string(l.run.Reason())}
		if l.run.Private {
			cacheStatus = bypassStatus(l.privateReason())
		} else {
			l.origin.Label(h, own, l.run.Verdict)
		}
		if text := l.describe(cacheStatus); text != "" {
			h.Add("Cache-Status", text)
		}
	}
	if l.class.Conditional && !httpcache.IsStream(status, own) && httpcache.NotModified(l.r.Header, status, own.Get("Etag"), own["Last-Modified"]) {
		httpcache.StripForNotModified(h)
		l.state.SetNotModified()
		l.w.WriteHeader(http.StatusNotModified)
		return false
	}
	l.w.WriteHeader(status)
	return true
}

// respond is step 8.
func (rd *read) respond(a answer) {
	if a.run != nil {
		a.run.Wait()
	}
	status := httpcache.CacheStatus{Forward: rd.forward, Stored: a.stored, Collapsed: a.outcome == Follower}
	if a.failed && (a.run == nil || !a.run.Started) {
		if found := rd.Find(); found.CanServeOnError() && found.Entry != a.found.Entry {
			status = httpcache.CacheStatus{Forward: rd.forward}
			if a.run != nil {
				status.ForwardStatus = a.run.HandlerStatus
			}
			if a = fromCache(found, counters.FromMemory); a.outcome == Stale {
				a.reason, status.Forward = counters.IfError, "stale"
			}
		}
	} else if a.cached() {
		status = httpcache.CacheStatus{}
	}
	rd.state.SetOutcome(a.outcome, a.reason)

	e := a.found.Entry
	switch {
	case a.run != nil && (e == nil || a.run.Started):
		if a.run.Kind == origin.Failed {
			rd.around.ForbidSharing(httpcache.Broken) // a chain outside may see only a success
		}
		a.run.Send(rd.w)
	case e != nil:
		age := time.Since(e.GeneratedAt)
		if a.outcome == Stale || a.reason == counters.FromRedis {
			status.Stale, status.Overdue, status.Detail = a.outcome == Stale, age-e.Fresh, a.reason
		}
		if a.run != nil {
			a.run.CopyQuota(rd.w.Header())
			if a.run.Revalidated() {
				status.ForwardStatus = http.StatusNotModified
			}
		}
		rd.around.Include(e)
		if e.Serve(rd.w, rd.r, rd.delivery(rd.class, age, rd.describe(status))) {
			rd.state.SetNotModified()
		}
		showPattern(rd.r, rd.pattern)
	default:
		rd.sendRefusal(*a.refusal)
	}
}

// describe returns the text for Cache-Status, or "" inside a run of the same door:
// that would store the text, and a later hit would tell of this miss.
func (rd *read) describe(status httpcache.CacheStatus) string {
	if rd.around.Serves(rd.state) {
		return ""
	}
	return status.String()
}
