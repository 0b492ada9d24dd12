package main

import (
	"bufio"
	"maps"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

func ginRoutes(s shop) http.Handler {
	origin, pages := forGin(s.origin.Handler), forGin(s.pages.Handler)

	r := gin.New()
	r.Use(gin.Recovery())
	r.GET("/healthz", origin, func(c *gin.Context) { c.Status(http.StatusNoContent) })
	r.GET("/products/:id", pages, func(c *gin.Context) {
		p, err := s.product(c, c.Param("id"))
		if err != nil {
			c.AbortWithStatus(statusOf(err))
			return
		}
		c.JSON(http.StatusOK, p)
	})
	r.POST("/products/:id/rename", origin, func(c *gin.Context) {
		if err := s.rename(c, c.Param("id"), c.PostForm("name")); err != nil {
			c.AbortWithStatus(statusOf(err))
			return
		}
		c.Status(http.StatusNoContent)
	})
	return r
}

// forGin adapts a chain's Handler, or any other net/http middleware.
func forGin(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		client, request := c.Writer, c.Request
		defer func() { c.Writer, c.Request = client, request }() // a recoverer must write to the client
		request.Pattern = c.FullPath()                           // which gives the route its own bucket and statistics

		var rewind func() // nil until the handlers have run
		preset := client.Status()
		middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			again := rewind != nil // the first run refused a stand-in for the caller's address, or repeated it
			if again {
				rewind()
			} else {
				rewind = snapshot(c)
				c.Keys = maps.Clone(c.Keys) // so that the snapshot does not see what this run sets
			}
			c.Writer, c.Request = &ginWriter{ResponseWriter: client, inner: w, status: preset, size: -1}, r
			c.Next()
			if again || c.Writer.Status() != preset { // otherwise silence is left for gin to fill
				c.Writer.WriteHeaderNow()
			}
		})).ServeHTTP(client, request)
		if rewind == nil {
			c.Abort() // or gin would run the handler after a hit
		}
	}
}

// snapshot returns a function that puts back what p points to now. gin has no other way to run its handlers twice.
func snapshot[T any](p *T) (restore func()) {
	saved := *p
	return func() { *p = saved }
}

// A ginWriter sends all that a handler writes to the middleware's writer. Like
// gin's own, it keeps the status back until the body begins: c.JSON sets the
// status first, and Content-Type after it.
type ginWriter struct {
	gin.ResponseWriter
	inner        http.ResponseWriter
	status, size int // size is -1 until the header has been written
}

func (w *ginWriter) Header() http.Header         { return w.inner.Header() }
func (w *ginWriter) Unwrap() http.ResponseWriter { return w.inner }
func (w *ginWriter) Status() int                 { return w.status }
func (w *ginWriter) Size() int                   { return w.size }
func (w *ginWriter) Written() bool               { return w.size >= 0 }

func (w *ginWriter) WriteHeader(status int) {
	switch {
	case status <= 0: // c.Redirect and c.SSEvent give -1
	case w.Written():
		w.inner.WriteHeader(status) // from which the chain learns that the body is not whole
	default:
		w.status = status
	}
}

func (w *ginWriter) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.inner.WriteHeader(w.status)
	}
}

func (w *ginWriter) Write(p []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.inner.Write(p)
	w.size += n
	return n, err
}

func (w *ginWriter) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *ginWriter) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.inner).Flush() // the next write reports a lost client
}

func (w *ginWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.size = max(w.size, 0)
	return http.NewResponseController(w.inner).Hijack()
}
