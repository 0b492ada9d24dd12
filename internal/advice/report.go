package advice

import (
	"cmp"
	"fmt"
	"maps"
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
	// Cause is the reason of a miss or a bypass, or "cookie", "header", "parameter" or "unique-header".
	Cause string
	// Name is that of the cookie, the header, the parameter or the writing route, if there is one.
	Name string
	// Share estimates the part of the route's requests that it has cost, over the last five to ten minutes.
	Share float64
	// Problem says what happens, and when the fix is right. Fix is the line of Go, if one would mend it.
	Problem, Fix string
}

const maxPerRoute = 3

// Advice returns the costliest causes of each route, by route and then the costliest first.
func (a *Advisor) Advice() []Advice {
	var all []Advice
	for _, n := range a.routes.Range {
		all = append(all, n.(*notes).advice()...)
	}
	slices.SortStableFunc(all, func(a, b Advice) int { return strings.Compare(a.Route, b.Route) })
	return all
}

func (n *notes) advice() (list []Advice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rotateLocked()
	causes := map[cause]tally{}
	maps.Copy(causes, n.previous.causes)
	maps.Copy(causes, n.current.causes)
	for c := range causes {
		if !n.standsLocked(c) || c.kind == header && n.standsLocked(cause{uniqueHeader, c.name}) {
			continue
		}
		t := n.tallyLocked(c)
		if problem, fix := explain(c, t); problem != "" {
			list = append(list, Advice{n.route.Name(), c.kind, strings.TrimPrefix(c.name, cachekey.OuterPrefix), n.shareLocked(t), problem, fix})
		}
	}
	slices.SortFunc(list, func(a, b Advice) int { return cmp.Or(cmp.Compare(b.Share, a.Share), strings.Compare(a.Name, b.Name)) })
	return list[:min(len(list), maxPerRoute)]
}

const perUser = "chain.For(doorstep.PerUser(userID).OrPublic())"

// explain returns no problem for a cause about which there is nothing to say.
func explain(c cause, t tally) (problem, fix string) {
	say := func(format string) string { return fmt.Sprintf(format, c.name) }
	switch c.kind {
	case cookie:
		if t.risky {
			return say("The cookie %q makes requests private, and responses may depend on it. Cache for each user; IgnoreCookies could leak."), perUser
		}
		return say("The cookie %q makes requests private. If no response depends on it, ignore it."), say("Policy{IgnoreCookies: []string{%q}}")
	case cachekey.BypassCredentials:
		return say("The header %q makes requests private. Cache for each user, or for Everyone if all get one answer."), perUser
	case cachekey.BypassNoUser:
		return "Requests have no user. If they are anonymous, let them share.", perUser
	case header, uniqueHeader:
		return explainHeader(c)
	case parameter:
		if c.name == "" {
			return "", ""
		}
		return say("The parameter %q splits entries whose bodies are equal. If no response depends on it, ignore it."), say("Policy{IgnoreQuery: []string{%q}}")
	case counters.Invalidated:
		return explainWrite(c.name, t.risky)
	case counters.Expired:
		return "Requests wait for entries that have expired. If older answers will do, raise the TTL or serve them during a refresh.", "Policy{StaleWhileRevalidate: time.Minute}"
	case counters.Evicted:
		return "Entries are evicted while they are fresh. Compress them, or raise Config.MaxMemory.", "Policy{Compress: true}"
	case string(httpcache.TooLarge):
		return fmt.Sprintf("Bodies of up to %d bytes are over the limit.", t.size), fmt.Sprintf("Policy{MaxBody: 1 << %d}", bits.Len(uint(t.size)))
	case string(httpcache.NoTTL):
		return "Neither the policy nor the handler gives responses a lifetime.", "Policy{TTL: time.Minute}"
	case string(httpcache.SetCookie):
		return say("The handler sets the cookie %q, so its responses are not stored. Set it on another route."), ""
	case string(httpcache.OuterCookie):
		if t.risky {
			return say("Outer middleware sets the cookie %q, whose secret may be in responses. If this route needs none, leave that middleware off it."), ""
		}
		if c.name == "" {
			return "Session or CSRF middleware may have put a secret into responses. Leave it off this route, or put nothing that buffers between it and the chain.", ""
		}
		return say("Outer middleware sets the cookie %q, so responses are not stored. If no page depends on it, ignore it."), say("Policy{IgnoreCookies: []string{%q}}")
	case string(httpcache.OuterValue):
		return "Responses hold a nonce from the Content-Security-Policy, so they are not stored. Allow scripts by their hashes.", ""
	case string(httpcache.Private), string(httpcache.NoStore), string(httpcache.NoCache):
		return "Responses say " + c.kind + ", or are made of ones that do. If they may be shared, change the handler's Cache-Control.", ""
	case string(httpcache.Status):
		return "Responses have a status that is not stored. For one that may be, let the handler give a lifetime.", `w.Header().Set("Cache-Control", "max-age=5")`
	case string(httpcache.TooManyTags):
		return "Responses have more tags than the limit.", "Config{MaxTags: 1024}"
	}
	return "", ""
}

func explainHeader(c cause) (problem, fix string) {
	name, outer := strings.CutPrefix(c.name, cachekey.OuterPrefix)
	fix = fmt.Sprintf("Config{IgnoreHeaders: []string{%q}}", name)
	switch {
	case outer:
		return fmt.Sprintf("Responses repeat the %q that outer middleware sets, so each fits only one request. Leave it out of them.", name), ""
	case name == "Accept-Encoding":
		return "The handler's own compression splits entries. Let the door keep one copy.", "Policy{Compress: true}"
	case c.kind == uniqueHeader:
		return fmt.Sprintf("The header %q is in the key, and is new on nearly every request. If no response depends on it, ignore it.", name), fix
	}
	return fmt.Sprintf("The header %q splits entries whose bodies are equal. If no response depends on it, ignore it.", name), "Policy" + strings.TrimPrefix(fix, "Config")
}

func explainWrite(route string, writes bool) (problem, fix string) {
	const narrow, expire = " Use narrower tags, or expire entries so that their stale windows apply.", "door.Expire(ctx, tag)"
	switch {
	case route == "":
		return "Another node, or code outside any request, keeps invalidating entries." + narrow, expire
	case writes:
		return route + " keeps invalidating entries." + narrow, expire
	case strings.HasPrefix(route, "POST "):
		return route + " keeps invalidating its URL. Only if it never changes anything, make it a read.", "chain.ReadOnly()"
	}
	return route + " keeps invalidating its URL. If it often changes nothing, skip those writes.", "door.SkipUnchanged(doorstep.Unchanged{…})"
}
