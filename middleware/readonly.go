package middleware

import (
	"net/http"

	"github.com/doorstep/doorstep/internal/request"
)

// ReadOnly returns middleware under which POST and QUERY (RFC 10008) are reads. They
// invalidate nothing. A [Cache] or a [Coalesce] inside gives them a key that holds the
// method, the content type and a hash of the whole body. A body over the route's MaxBody
// passes through.
func ReadOnly(node *Node) func(http.Handler) http.Handler {
	must(require(node != nil, "ReadOnly needs a Node; get one from NewNode"))
	return func(next http.Handler) http.Handler { return readOnlyLayer{newLayer(node, next, nil)} }
}

type readOnlyLayer struct{ *layer }

func (l readOnlyLayer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, layered := l.next.(layered); layered && r.Method != http.MethodPost && r.Method != "QUERY" {
		l.next.ServeHTTP(w, r) // which spares a hit the cost of a State
		return
	}
	l.enter(w, r, func(x exchange) {
		if r.Method == http.MethodPost || r.Method == "QUERY" {
			x.state.Note(func(n *request.Notes) { n.ReadOnly = true })
		}
		x.pass()
	})
}
