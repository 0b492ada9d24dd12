package middleware

import (
	"net/http"
	"slices"

	"github.com/doorstep/doorstep/internal/advice"
	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/intercept"
)

// A tee keeps a copy of a response that goes to its client unchanged.
type tee struct {
	intercept.Writer
	draft         entry.Draft // with only the headers that the handler set, and no body over maxBody
	size, maxBody int
	cutOff        bool // a write failed, so the handler may have stopped short
}

// newTee takes the header that outer middleware has set in client's.
func newTee(client http.ResponseWriter, outer http.Header, maxBody int) *tee {
	t := &tee{maxBody: maxBody}
	t.Client, t.BeforeSend = client, func(*intercept.Writer) {
		t.draft.Status, t.draft.Header = t.Status, http.Header{}
		for name, values := range t.Header() {
			if before := outer[name]; len(values) >= len(before) && slices.Equal(values[:len(before)], before) {
				values = values[len(before):]
			}
			for _, value := range values {
				t.draft.Header.Add(name, value)
			}
		}
	}
	return t
}

func (t *tee) Write(p []byte) (int, error) {
	if t.size += len(p); t.size <= t.maxBody {
		t.draft.Body = append(t.draft.Body, p...)
	}
	n, err := t.Writer.Write(p)
	t.cutOff = t.cutOff || err != nil
	return n, err
}

// isWhole reports whether the copy tells what the resource is now.
func (t *tee) isWhole(r *http.Request) bool {
	return isComparable(t.draft.Status) && t.Second == 0 && !t.cutOff && r.Context().Err() == nil
}

// sampleBypass shows the advisor some of the responses that go past the cache for their credentials.
// It returns the writer to answer into, and a function to call after that.
func (x exchange) sampleBypass(r *cachekey.Request) (_ http.ResponseWriter, done func()) {
	if r.Bypass != cachekey.BypassCredentials && r.Bypass != cachekey.BypassNoUser || r.Method == http.MethodHead {
		return x.w, func() {}
	}
	sampling := x.node.advisor.Sample(x.state.Route(), r)
	if !sampling.Wanted {
		return x.w, func() {}
	}
	t, came := newTee(x.w, nil, x.node.config.MaxBody), *r
	came.Request = r.Clone(r.Context()) // the handler may change the one that came
	return t, func() {
		if t.isWhole(came.Request) {
			sampling.Note(advice.Miss{Reason: came.Bypass, Request: &came, Response: &t.draft, Size: t.size})
		}
	}
}
