package advice

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/httpcache"
)

// Advice names one thing that costs a route hits.
type Advice struct {
	Route string
	// Cause is the reason of a miss or a bypass, or "cookie", "header", "parameter", "context-value" or "unique-header".
	Cause string
	// Name is that of the input, the status or the writing route, if there is one. Several are joined by ", ".
	Name string
	// Share estimates the part of the route's requests that it has cost, over the last five to ten minutes.
	Share float64
	// Problem says what happens. Fix is the line of Go, if the responses so far show one to be safe and to help.
	Problem, Fix string
}

// Advice returns up to three causes for each route, by route and then the costliest first.
func (a *Advisor) Advice() (all []Advice) {
	for _, v := range a.routes.Range {
		n := v.(*notes)
		n.mu.Lock()
		n.rotateLocked()
		findings := n.findingsLocked()
		n.mu.Unlock()
		for _, f := range findings[:min(len(findings), 3)] {
			all = append(all, f.Advice)
		}
	}
	slices.SortStableFunc(all, func(a, b Advice) int { return strings.Compare(a.Route, b.Route) })
	return all
}

// A finding is one cause, or all the inputs of one kind that are safe to ignore.
type finding struct {
	Advice
	names          []string
	lost, blocked  float64
	proven, urgent bool
	summary        string // for the log
}

func (n *notes) findingsLocked() (list []*finding) {
	const minRequests, minShare, minUniqueShare = 5, 0.05, 0.25
	total, findings, cookieChooses := float64(max(n.route.Total()-n.before[1], 1)), map[cause]*finding{}, false
	for c, t := range n.tallies {
		cookieChooses = cookieChooses || c.kind == cookie && n.chooses(c)
		proven, unique := t.proofs >= minProofs && !n.chooses(c), t.seen >= minSeen && t.isUnique()
		lost, blocked := t.lost[0]+t.lost[1], t.blocked[0]+t.blocked[1]
		group := c
		switch {
		case c.name == "" && (c.splitsEntries() || c.kind == cookie):
			continue
		case proven && (c.splitsEntries() || c.kind == cookie):
			group.name = ""
		case c.kind == parameter, c.kind == header && !unique, c.kind == contextValue && !unique:
			continue // it may well choose the response
		case c.kind == credential:
			proven = !unique // or no user would come again
		}
		if c.splitsEntries() && (!unique || !proven && blocked < minUniqueShare*total) {
			blocked = 0
		}
		f := cmp.Or(findings[group], &finding{Advice: Advice{Route: n.route.Name(), Cause: c.kind}, proven: proven})
		f.names, f.lost, f.blocked, findings[group] = append(f.names, c.name), f.lost+lost, max(f.blocked, blocked), f
		f.urgent = f.urgent || c.kind == language || c.splitsEntries() && c.kind != parameter && blocked > 0 && (proven || slices.ContainsFunc(n.differed, func(set []cause) bool { return slices.Equal(set, []cause{c}) }))
	}
	for c, f := range findings {
		slices.Sort(f.names)
		cost := max(f.lost, f.blocked)
		f.Share, f.proven = min(cost/total, 1), f.proven && (c.kind != credential || !cookieChooses) // PerUser would ignore that cookie
		if f.explain(n.tallies[c]); cost >= minRequests && f.Share >= minShare && f.Problem != "" {
			list = append(list, f)
		}
	}
	slices.SortFunc(list, func(a, b *finding) int { return cmp.Or(cmp.Compare(b.Share, a.Share), strings.Compare(a.Name, b.Name)) })
	return list
}

const perUser = "chain.For(doorstep.PerUser(userID).OrPublic())"

// problems holds the text for each cause that has no line. %s is its name.
var problems = map[httpcache.Reason]string{
	cookie:                "The cookie %s makes requests private. Responses depend on it, or have not been seen to do without it.",
	credential:            "The credential %s makes requests private.",
	header:                "The header %s is new on nearly every request, so each gets an entry of its own. Responses may depend on it.",
	contextValue:          "The context value under %s is new on nearly every request, so each gets an entry of its own. Responses may depend on it.",
	cachekey.BypassNoUser: "Requests have no user. If they are anonymous, the audience's OrPublic lets them share.",
	counters.Expired:      "Requests wait for entries that have expired. If older answers will do, raise the TTL or set StaleWhileRevalidate.",
	counters.Evicted:      "Entries are evicted while they are fresh. Config.MaxMemory and Policy.Compress decide how many fit.",
	invalidatedByTag:      "Entries keep being invalidated by a tag. The writing route is %s.",
	invalidatedByURL:      "Entries keep being invalidated by a write to their URL. The writing route is %s.",
	httpcache.Context:     "The handler reads a %s from the context, which may be one caller's, so its responses are not shared.",
	httpcache.NoTTL:       "Neither the policy nor the handler gives responses a lifetime.",
	httpcache.TooOld:      "Responses arrive with an Age that is past the TTL.",
	httpcache.Status:      "Responses have the status %s, which is not stored.",
	httpcache.StandIn:     "Responses depend on the caller's address or Referer, so they are not shared.",
	httpcache.SetCookie:   "The handler sets the cookie %s, so its responses are not stored. Set it on another route.",
	httpcache.OuterCookie: "Outer middleware sets the cookie %s, whose secret may be in responses. If this route needs none, leave that middleware off it.",
	httpcache.OuterValue:  "Responses hold a nonce from the Content-Security-Policy, so they are not stored. Allow scripts by their hashes.",
	httpcache.TooManyTags: "Responses have more tags than Config.MaxTags.",
	httpcache.Private:     "Responses say private, or are made of ones that do.",
	httpcache.NoStore:     "Responses say no-store, or are made of ones that do.",
	httpcache.NoCache:     "Responses say no-cache, or are made of ones that do.",
}

// explain gives a finding its texts, or no Problem if there is nothing to say.
func (f *finding) explain(t *tally) {
	name, kind := strings.Join(f.names, ", "), f.Cause
	f.Name = strings.NewReplacer(cachekey.OuterPrefix, "", "Cookie ", "").Replace(name)
	quoted := strings.ReplaceAll(strings.Trim(fmt.Sprintf("%q", f.names), "[]"), `" "`, `", "`)
	ignore := func(problem, setting string) {
		f.Problem, f.Fix = problem+" No response so far has depended on that.", setting+": []string{"+quoted+"}}"
	}
	f.Problem = strings.ReplaceAll(problems[httpcache.Reason(kind)], "%s", cmp.Or(f.Name, "unknown"))
	switch {
	case kind == string(httpcache.TooLarge):
		f.Problem, f.Fix = fmt.Sprintf("Bodies of up to %d bytes are over the limit.", t.size), fmt.Sprintf("Policy{MaxBody: 1 << %d}", bits.Len(uint(t.size)))
	case kind == language:
		f.Problem, f.Fix = "Spellings of Accept-Language split entries whose bodies are equal. List the languages that responses come in.", "Config{Languages: []string{…}}"
	case !f.proven:
	case kind == header && name == "Accept-Encoding":
		f.Problem, f.Fix = "Accept-Encoding splits entries, since the handler compresses. Let the door keep one copy.", "Policy{Compress: true}"
	case kind == header && strings.ContainsAny(name, "(<"), kind == contextValue && !strings.Contains(name, "."):
		f.Problem = "Entries whose bodies are equal are split by " + f.Name + "." // no setting names only that
	case kind == header:
		ignore("Entries are split by the header "+name+".", "Policy{IgnoreHeaders")
	case kind == parameter:
		ignore("Entries are split by the parameter "+name+".", "Policy{IgnoreQuery")
	case kind == cookie:
		ignore("Requests are private for the cookie "+name+".", "Policy{IgnoreCookies")
	case kind == contextValue, kind == string(httpcache.Context):
		ignore("Responses are not shared for the context's "+name+".", "Config{HarmlessContext")
	case kind == credential:
		f.Fix = perUser
	case kind == string(httpcache.NoTTL):
		f.Fix = "Policy{TTL: time.Minute}"
	case kind == invalidatedByTag:
		f.Fix = "door.Expire(ctx, tag) // with Policy.StaleWhileRevalidate"
	case kind == invalidatedByURL && strings.HasPrefix(name, "POST "):
		f.Fix = "chain.NoInvalidate() // or ReadOnly(), if it changes nothing at all"
	case kind == invalidatedByURL:
		f.Fix = "door.SkipUnchanged(doorstep.Unchanged{…})"
	}
	if f.summary = f.Problem; f.Fix != "" && kind != language { // the log has the name once
		f.summary = "an input that is new on nearly every request keeps a route from hitting, and no response so far has depended on it"
	}
	switch {
	case kind == language:
		f.Cause = header
	case kind == invalidatedByURL:
		f.Cause = counters.Invalidated
	case kind == header && f.urgent:
		f.Cause = "unique-header"
	case kind == credential && f.Name != name:
		f.Cause = cookie
	case kind == credential:
		f.Cause = cachekey.BypassCredentials
	}
}
