// Package admin serves a page on which an operator sees what a door does, and can act on it.
//
//	internal.Handle("/door/", http.StripPrefix("/door", admin.Handler(door, admin.Options{})))
//
// Like pprof, it answers whoever reaches it, so mount it on an internal port or behind
// authentication. It shows route patterns, public paths and the names of headers and cookies,
// and no body or user. It describes one node.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/inspect"
)

// Options are a Handler's settings.
type Options struct {
	// Authorize reports whether a request may purge, expire, suspend and resume.
	// With nil, none may, and the page is read-only.
	Authorize func(*http.Request) bool
}

// Handler returns the page. It gives JSON for "?format=json", or to a client that
// asks for that and not for HTML. Actions are POSTs, and are refused if a browser sends them from another origin.
//
// From now until the door is closed, it reads the door's statistics every 5 s for its graphs.
func Handler(door *doorstep.Door, options Options) http.Handler {
	view := door.Node().Inspect()
	p := &page{door: door, view: view, history: record(view.Life, door), options: options}
	return http.NewCrossOriginProtection().Handler(p)
}

type page struct {
	door    *doorstep.Door
	view    inspect.View
	history *history
	options Options
}

const maxForm = 64 << 10

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", securityPolicy)
	mayAct := p.options.Authorize != nil && p.options.Authorize(r)
	switch {
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		p.show(w, r, http.StatusOK, notice{Done: notices[r.URL.Query().Get("done")]}, mayAct)
	case r.Method != http.MethodPost:
		h.Set("Allow", "GET, HEAD, POST")
		http.Error(w, "Read with GET, and act with POST.", http.StatusMethodNotAllowed)
	case !mayAct:
		http.Error(w, "This page is read-only: admin.Options.Authorize has not allowed this request.", http.StatusForbidden)
	default:
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		done, err := p.act(r)
		switch {
		case err != nil:
			p.show(w, r, http.StatusBadRequest, notice{Error: strings.TrimPrefix(err.Error(), "doorstep: ")}, mayAct)
		case wantsJSON(r):
			writeJSON(w, http.StatusOK, notice{Done: notices[done]})
		default: // so that reloading the page does not act again
			h.Set("Location", "?done="+done)
			w.WriteHeader(http.StatusSeeOther)
		}
	}
}

// A notice is the result of an action.
type notice struct {
	Done  string `json:",omitempty"`
	Error string `json:",omitempty"`
}

var notices = map[string]string{
	"purge":   "Purged. Those responses will not be served again.",
	"expire":  "Expired. Those responses are stale now.",
	"alone":   "Done on this node. The others will hear of it when Redis is back.",
	"suspend": "Suspended. On this node, the route's reads now bypass the cache.",
	"resume":  "Resumed. The route uses the cache again.",
}

// act does what a form asks, and returns the key of its notice.
func (p *page) act(r *http.Request) (done string, err error) {
	if err := r.ParseForm(); err != nil {
		return "", err
	}
	door, action, by, target := p.door, r.PostForm.Get("action"), r.PostForm.Get("by"), r.PostForm.Get("target")
	switch action {
	case "suspend":
		return action, door.Suspend(target)
	case "resume":
		return action, door.Resume(target)
	}
	invalidate := map[string]func(context.Context, string) error{
		"purge tag":     func(ctx context.Context, tag string) error { return door.Invalidate(ctx, tag) },
		"expire tag":    func(ctx context.Context, tag string) error { return door.Expire(ctx, tag) },
		"purge url":     door.InvalidateURL,
		"expire url":    door.ExpireURL,
		"purge prefix":  door.InvalidatePrefix,
		"expire prefix": door.ExpirePrefix,
	}[action+" "+by]
	if target = strings.TrimSpace(target); invalidate == nil || target == "" {
		return "", errors.New("give an action (purge or expire, with by as tag, url or prefix; or suspend or resume) and a target")
	}
	if err = invalidate(context.WithoutCancel(r.Context()), target); errors.Is(err, doorstep.ErrUnavailable) {
		return "alone", nil
	}
	return action, err
}

func (p *page) show(w http.ResponseWriter, r *http.Request, status int, n notice, mayAct bool) {
	rep := p.report()
	rep.notice, rep.MayAct = n, mayAct
	if target := strings.TrimSpace(r.URL.Query().Get("url")); target != "" {
		var err error
		if rep.Stored, err = p.lookUp(target); err != nil {
			status, rep.Error = http.StatusBadRequest, cmp.Or(rep.Error, err.Error())
		}
	}
	if wantsJSON(r) {
		writeJSON(w, status, rep)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = pageTemplate.Execute(w, rep) // it fails only for a client that has gone
}

func wantsJSON(r *http.Request) bool {
	accept := strings.ToLower(strings.Join(r.Header.Values("Accept"), ","))
	return r.URL.Query().Get("format") == "json" || strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/html")
}

func writeJSON[T notice | *report](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only for a client that has gone
}
