package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// A notice is the result of an action. It is worded in the past tense, so it stays true if a browser shows it again.
type notice struct {
	// Done says what was done, to what, and how far it reached. Error says why nothing was.
	Done  string    `json:",omitempty"`
	Error string    `json:",omitempty"`
	At    time.Time `json:",omitzero"`
	// Matched counts the responses in this node's memory that a purge or an expiry reached.
	Matched *int `json:",omitempty"`
	// Partial reports that it had not reached the other nodes.
	Partial bool `json:",omitempty"`
	// By and Target fill the form again.
	By, Target string `json:"-"`
}

var errUsage = errors.New("give an action (purge or expire, with by as tag, url or prefix; or suspend or resume) and a target")

// act does what a form asks. After an error, the notice is good only for filling the form again.
func (p *page) act(ctx context.Context, form url.Values) (notice, error) {
	target, now := form.Get("target"), time.Now()
	switch form.Get("action") {
	case "purge":
		return p.invalidate(ctx, "Purged", invalidation.Hard, form.Get("by"), strings.TrimSpace(target))
	case "expire":
		return p.invalidate(ctx, "Expired", invalidation.Soft, form.Get("by"), strings.TrimSpace(target))
	case "suspend":
		if outcomes, known := p.view.Outcomes()[target]; known && !outcomes.Cached() {
			return notice{}, fmt.Errorf("no read of the route %q has met a cache, so there is nothing to suspend", target)
		}
		return notice{At: now, Done: fmt.Sprintf("Suspended caching for the route %q, on this node only.", target)}, p.door.Suspend(target)
	case "resume":
		return notice{At: now, Done: fmt.Sprintf("Resumed the route %q, on this node only.", target)}, p.door.Resume(target)
	}
	return notice{}, errUsage
}

func (p *page) invalidate(ctx context.Context, verb string, strength invalidation.Strength, by, target string) (notice, error) {
	n := notice{At: time.Now(), By: by, Target: target}
	s, err := p.scopeOf(by, target)
	if err != nil {
		return n, err
	}
	matched := p.view.CountValid(s.tags)
	n.Matched, n.Done = &matched, fmt.Sprintf("%s %s: %d matched on this node.", verb, s.name, matched)
	if matched == 0 {
		n.Done = fmt.Sprintf("Nothing on this node matched %s. %s", s.name, s.hint)
	}
	// An error means only that the fleet has not heard.
	if n.Partial = p.view.Invalidate(context.WithoutCancel(ctx), invalidation.Events(strength, s.tags...)) != nil; n.Partial {
		n.Done = "Only partly done: other nodes may serve the old responses until this node reaches Redis. " + n.Done
	} else if p.view.Fleet != nil {
		n.Done += " Redis has it for the other nodes."
	}
	return n, nil
}

// A scope is the responses that a form names.
type scope struct {
	tags []invalidation.Tag
	// name describes them, and hint is the likely reason if there are none.
	name, hint string
}

func (p *page) scopeOf(by, target string) (scope, error) {
	switch {
	case target == "":
	case by == "tag":
		hint := "A tag is one name, exactly as the handler gave it, and not a URL or a list."
		return scope{[]invalidation.Tag{invalidation.Named(target)}, fmt.Sprintf("the tag %q", target), hint}, nil
	case by == "prefix":
		tag, err := invalidation.ParsePrefix(withScheme(target))
		return scope{[]invalidation.Tag{tag}, fmt.Sprintf("the prefix %q", target), "A prefix matches whole segments of a path."}, err
	case by == "url":
		u, err := invalidation.ParseURL(withScheme(target))
		if err != nil {
			return scope{}, err
		}
		s := scope{p.view.URLs.AppendWritten(nil, u), fmt.Sprintf("%q", u.RequestURI()), "For the paths below it, choose prefix."}
		if u.RawQuery == "" {
			s.tags, s.name = append(s.tags, invalidation.Path(u.Path)), s.name+" under any query"
		}
		return s, nil
	}
	return scope{}, errUsage
}

// withScheme completes a URL that was typed without its scheme, such as "localhost:8080/p/7".
func withScheme(target string) string {
	host, _, hasPath := strings.Cut(target, "/")
	if hasPath && !strings.HasSuffix(host, ":") && (strings.ContainsAny(host, ".:") || strings.EqualFold(host, "localhost")) {
		return "http://" + target
	}
	return target
}

// maxNotices bounds those that no browser has come for.
const maxNotices = 64

// A noticeQueue holds each notice from an action's redirect until it is shown, once. So a
// reload does not show it again, and no link can make the page say what did not happen.
type noticeQueue struct {
	mu      sync.Mutex
	waiting []queuedNotice
}

type queuedNotice struct {
	id string
	notice
}

func (q *noticeQueue) put(n notice) (id string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	id = rand.Text()
	q.waiting = appendLatest(q.waiting, queuedNotice{id, n}, maxNotices)
	return id
}

func (q *noticeQueue) take(id string) (n notice) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.IndexFunc(q.waiting, func(w queuedNotice) bool { return w.id == id }); i >= 0 {
		n = q.waiting[i].notice
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return n
}
