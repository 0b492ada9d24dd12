// Package admin serves a page on which an operator sees what a door does, and can act on it.
//
//	internal.Handle("/door/", http.StripPrefix("/door", admin.Handler(door, admin.Options{})))
//
// Like pprof, it answers whoever reaches it, so mount it on an internal port or behind
// authentication. It shows route patterns, public URLs and the names of headers and cookies,
// and no body or user. It describes one node.
package admin

import (
	"encoding/json"
	"net/http"
	"net/url"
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
	view := inspect.Of(door.Node())
	return &page{door: door, view: view, history: record(door, view), options: options}
}

type page struct {
	door    *doorstep.Door
	view    inspect.View
	history *history
	options Options
	origins http.CrossOriginProtection
	notices noticeQueue
}

const maxForm = 64 << 10

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", securityPolicy)
	switch {
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		p.show(w, r, http.StatusOK, p.notices.take(r.URL.Query().Get("done")))
	case r.Method != http.MethodPost:
		h.Set("Allow", "GET, HEAD, POST")
		refuse(w, r, http.StatusMethodNotAllowed, "read with GET, and act with POST")
	case p.origins.Check(r) != nil:
		refuse(w, r, http.StatusForbidden, "a browser sent this action from another site")
	case !p.mayAct(r):
		refuse(w, r, http.StatusForbidden, "this page is read-only: admin.Options.Authorize has not allowed this request")
	default:
		p.post(w, r)
	}
}

func (p *page) mayAct(r *http.Request) bool {
	return p.options.Authorize != nil && p.options.Authorize(r)
}

func (p *page) post(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	if err := r.ParseForm(); err != nil {
		refuse(w, r, http.StatusBadRequest, err.Error())
		return
	}
	n, err := p.act(r.Context(), r.PostForm)
	switch {
	case err != nil && wantsJSON(r):
		refuse(w, r, http.StatusBadRequest, describe(err))
	case err != nil:
		p.show(w, r, http.StatusBadRequest, notice{Error: describe(err), By: n.By, Target: n.Target})
	case wantsJSON(r) && n.Partial:
		writeJSON(w, http.StatusAccepted, n)
	case wantsJSON(r):
		writeJSON(w, http.StatusOK, n)
	default: // a redirect, so that reloading the page does not act again
		query := url.Values{"done": {p.notices.put(n)}}
		if n.By == "url" {
			query.Set("url", n.Target)
		}
		// On Back, Chromium shows even a no-store page as it was, old notice included, unless a cookie has changed since.
		//nolint:gosec // it holds no secret, and the page is often on plain HTTP
		http.SetCookie(w, &http.Cookie{Name: "doorstep_acted", Value: query.Get("done"), MaxAge: 1, HttpOnly: true, SameSite: http.SameSiteStrictMode})
		w.Header().Set("Location", "?"+query.Encode())
		w.WriteHeader(http.StatusSeeOther)
	}
}

func (p *page) show(w http.ResponseWriter, r *http.Request, status int, n notice) {
	rep := p.report()
	rep.notice, rep.MayAct = n, p.mayAct(r)
	if rep.LookUp = strings.TrimSpace(r.URL.Query().Get("url")); rep.LookUp != "" && n.Error == "" {
		var err error
		if rep.Stored, err = p.lookUp(rep.LookUp); err != nil {
			status, rep.Error = http.StatusBadRequest, describe(err)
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

// refuse answers with an error, and without the report.
func refuse(w http.ResponseWriter, r *http.Request, status int, why string) {
	if wantsJSON(r) {
		writeJSON(w, status, notice{Error: why})
	} else {
		http.Error(w, "Not done: "+why+".", status)
	}
}

func describe(err error) string { return strings.TrimPrefix(err.Error(), "doorstep: ") }

func wantsJSON(r *http.Request) bool {
	accept := strings.ToLower(strings.Join(r.Header.Values("Accept"), ","))
	return r.URL.Query().Get("format") == "json" || strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/html")
}

func writeJSON[T notice | *report](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only for a client that has gone
}
