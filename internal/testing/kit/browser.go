package kit

import (
	"bytes"
	"net/http"
)

// Browser returns a GET with the headers of Chrome's fetch.
func Browser(target string) *http.Request {
	return Request(http.MethodGet, target,
		"Accept: application/json, text/plain, */*",
		"Accept-Encoding: gzip, deflate, br, zstd",
		"Accept-Language: en-US,en;q=0.9",
		"Connection: keep-alive",
		"Referer: https://example.com/shop",
		`Sec-Ch-Ua: "Chromium";v="140", "Not=A?Brand";v="24"`,
		"Sec-Ch-Ua-Mobile: ?0",
		`Sec-Ch-Ua-Platform: "Linux"`,
		"Sec-Fetch-Dest: empty",
		"Sec-Fetch-Mode: cors",
		"Sec-Fetch-Site: same-origin",
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
	)
}

// A Sink is a ResponseWriter that can be used again and again. Like a server's,
// it copies the body.
type Sink struct {
	Status int
	Body   bytes.Buffer
	header http.Header
}

// Serve empties the sink, and has h answer r into it.
func (s *Sink) Serve(h http.Handler, r *http.Request) {
	if s.header == nil {
		s.header = http.Header{}
	}
	clear(s.header)
	s.Body.Reset()
	s.Status = http.StatusOK
	h.ServeHTTP(s, r)
}

// Header implements [http.ResponseWriter].
func (s *Sink) Header() http.Header { return s.header }

// WriteHeader implements [http.ResponseWriter].
func (s *Sink) WriteHeader(status int) { s.Status = status }

func (s *Sink) Write(p []byte) (int, error) { return s.Body.Write(p) }
