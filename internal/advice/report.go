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

// Advice is the type of that name in package middleware, which describes it.
type Advice struct {
	Route, Cause, Name string
	Share              float64
	Problem, Fix       string
}

// Advice returns up to three causes for each route, by route and then the costliest first.
func (a *Advisor) Advice() (all []Advice) {
	for _, v := range a.routes.Range {
		n := v.(*notes)
		n.mu.Lock()
		n.rotateLocked()
		list := n.adviseLocked()
		n.mu.Unlock()
		all = append(all, list[:min(len(list), 3)]...)
	}
	slices.SortStableFunc(all, func(a, b Advice) int { return strings.Compare(a.Route, b.Route) })
	return all
}

// A finding is one cause, or all the inputs of one kind that are safe to ignore.
type finding struct {
	names                  []string
	lost, blocked          float64
	proven, unique, urgent bool
}

// adviseLocked returns the route's advice, the costliest first. It logs what keeps the route from hitting at all.
func (n *notes) adviseLocked() (list []Advice) {
	const minRequests, minShare, minUniqueShare = 5, 0.05, 0.25
	total, findings, cookieChooses := float64(max(n.route.Total()-n.before[1], 1)), map[cause]finding{}, false
	for c, t := range n.tallies {
		cookieChooses = cookieChooses || c.kind == cookie && n.chooses(c)
		proven, blocked, group := t.proofs >= minProofs && !n.chooses(c) && len(n.differed) < maxSets, t.blocked.sum(), c
		unique := t.seen >= minSeen && t.isUnique() && (proven || blocked >= minUniqueShare*total)
		if c.splitsEntries() && !unique {
			blocked = 0
		}
		switch ignorable := c.splitsEntries() || c.kind == cookie; {
		case ignorable && c.name == "", c.splitsEntries() && !proven && c.kind != language && (c.kind == parameter || !unique):
			continue // it has no name to give, or may rightly choose the response
		case ignorable && proven:
			group.name = ""
		}
		f := findings[group]
		f.names, f.lost, f.blocked = append(f.names, c.name), f.lost+t.lost.sum(), max(f.blocked, blocked)
		f.proven, f.unique = proven, f.unique || unique
		certain := proven || slices.ContainsFunc(n.differed, func(set []cause) bool { return slices.Equal(set, []cause{c}) })
		f.urgent = f.urgent || c.kind == language || (c.kind == header || c.kind == contextValue) && unique && certain
		findings[group] = f
	}
	for c, f := range findings {
		text, cost := texts[httpcache.Reason(c.kind)], max(f.lost, f.blocked)
		if text.problem == "" || cost < minRequests || cost < minShare*total {
			continue
		}
		slices.Sort(f.names)
		a := Advice{Route: n.route.Name(), Cause: cmp.Or(text.cause, c.kind), Name: strings.Join(f.names, ", "), Share: min(cost/total, 1)}
		a.Problem = strings.ReplaceAll(text.problem, "%s", cmp.Or(a.Name, "(unknown)"))
		switch {
		case c.kind == string(httpcache.TooLarge):
			a.Fix = fmt.Sprintf(text.fix, bits.Len(uint(n.tallies[c].size)))
		case c.isCredential() && !f.unique && !cookieChooses: // PerUser would ignore such a cookie
			a.Problem += " PerUser needs the user to be known outside the chain."
			a.Fix = text.fix
		case f.proven && text.fix != "":
			a.Problem += " No response so far has depended on that."
			a.Fix = strings.ReplaceAll(text.fix, "%s", strings.Join(f.names, `", "`))
		}
		if c.kind == header && f.unique {
			a.Cause = "unique-header"
		}
		if list = append(list, a); f.urgent {
			n.advisor.warnOnce(n.route, a.Name, "an input that differs between requests keeps a route from hitting", cmp.Or(a.Fix, a.Problem))
		}
	}
	slices.SortFunc(list, func(a, b Advice) int { return cmp.Or(cmp.Compare(b.Share, a.Share), strings.Compare(a.Name, b.Name)) })
	return list
}

const (
	perUser       = "chain.For(doorstep.PerUser(userID).OrPublic())"
	harmless      = `Config{HarmlessContext: []string{"%s"}}`
	ignoreHeaders = `Policy{IgnoreHeaders: []string{"%s"}}`
)

// texts holds what is said of each kind of cause, and what Advice calls it if that is not its kind. %s is its name.
var texts = map[httpcache.Reason]struct{ problem, fix, cause string }{
	header:        {"Entries are split by the header %s.", ignoreHeaders, ""},
	language:      {"Spellings of %s split entries whose bodies are equal. List the site's languages in Config.Languages.", ignoreHeaders + " // or set Config.Languages", header},
	coding:        {"Entries are split by %s, since the handler compresses.", "Policy{Compress: true}", header},
	unavoidable:   {"Entries are split by %s, which responses repeat or vary by.", "", header},
	parameter:     {"Entries are split by the parameter %s.", `Policy{IgnoreQuery: []string{"%s"}}`, ""},
	contextValue:  {"Entries are split by the context value under %s.", harmless, ""},
	sessionValue:  {"The handler reads a %s from the context, which is one caller's, so responses are not shared.", "", string(httpcache.Context)},
	cookie:        {"The cookie %s makes requests private.", `Policy{IgnoreCookies: []string{"%s"}}`, ""},
	sessionCookie: {"The cookie %s makes requests private, and seems to be a session's.", perUser, cookie},
	credential:    {"The header %s makes requests private.", perUser, cachekey.BypassCredentials},

	invalidatedByTag:  {"Entries keep being invalidated by a tag. The writing route is %s.", "door.Expire(ctx, tag) // with Policy.StaleWhileRevalidate", ""},
	invalidatedByPost: {"%s keeps invalidating its URL.", "chain.NoInvalidate() // or ReadOnly(), if it changes nothing at all", counters.Invalidated},
	invalidatedByURL:  {"%s keeps invalidating its URL.", "door.SkipUnchanged(doorstep.Unchanged{…})", counters.Invalidated},

	httpcache.Context:     {"The handler reads a %s from the context, which may be one caller's, so responses are not shared.", harmless, ""},
	httpcache.NoTTL:       {problem: "Neither the policy nor the handler gives responses a lifetime.", fix: "Policy{TTL: time.Minute}"},
	httpcache.TooLarge:    {problem: "Bodies are over the limit.", fix: "Policy{MaxBody: 1 << %d}"},
	cachekey.BypassNoUser: {problem: "Requests have no user. If they are anonymous, the audience's OrPublic lets them share."},
	counters.Expired:      {problem: "Requests wait for entries that have expired. If older answers will do, raise the TTL or set StaleWhileRevalidate."},
	counters.Evicted:      {problem: "Entries are evicted while they are fresh. Config.MaxMemory and Policy.Compress decide how many fit."},
	httpcache.TooOld:      {problem: "Responses arrive with an Age that is past the TTL."},
	httpcache.Status:      {problem: "Responses have the status %s, which is not stored."},
	httpcache.StandIn:     {problem: "Responses depend on the caller's address or Referer, so they are not shared."},
	httpcache.SetCookie:   {problem: "The handler sets the cookie %s, so its responses are not stored. Set it on another route."},
	httpcache.OuterCookie: {problem: "Outer middleware sets the cookie %s, whose secret may be in responses. If this route needs none, leave that middleware off it."},
	httpcache.OuterValue:  {problem: "Responses hold a nonce from the Content-Security-Policy, so they are not stored. Allow scripts by their hashes."},
	httpcache.TooManyTags: {problem: "Responses have more tags than Config.MaxTags."},
	httpcache.Private:     {problem: "Responses say private, or are made of ones that do."},
	httpcache.NoStore:     {problem: "Responses say no-store, or are made of ones that do."},
	httpcache.NoCache:     {problem: "Responses say no-cache, or are made of ones that do."},
}
