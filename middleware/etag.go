package middleware

import (
	"net/http"

	"github.com/doorstep/doorstep/etag"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
)

// maxETagBody is the largest body that [ETag] holds back in order to hash it.
const maxETagBody = 1 << 20

// ETag is middleware for routes that are not cached. It gives a GET's 200 an
// ETag, unless the handler did, and answers 304 to a client that has it. The
// handler always runs: this saves bandwidth, not work. A body that is empty, over
// 1 MiB or flushed passes through without a new ETag.
func ETag(next http.Handler) http.Handler { return &etagLayer{next} }

// An etagLayer is a type of its own, so that a layer around it can find the router inside.
type etagLayer struct{ next http.Handler }

func (l *etagLayer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		l.next.ServeHTTP(w, r)
		return
	}
	t := &intercept.Writer{Client: w, Hold: maxETagBody, BeforeSend: func(t *intercept.Writer) { validate(t, r) }}
	intercept.Serve(l.next, t, r)
	t.Finish()
}

func validate(t *intercept.Writer, r *http.Request) {
	h := t.Header()
	if t.Status != http.StatusOK || t.Second != 0 || httpcache.IsStream(t.Status, h) || r.Context().Err() != nil {
		return
	}
	if t.Finished && len(t.Held) > 0 && h.Get("Etag") == "" {
		h.Set("Etag", etag.Make(t.Held))
	}
	if httpcache.NotModified(r.Header, t.Status, h.Get("Etag"), h["Last-Modified"]) {
		httpcache.StripForNotModified(h)
		t.Status, t.DropBody = http.StatusNotModified, true
	}
}
