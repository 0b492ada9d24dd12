package intercept

import (
	"errors"
	"net/http"
	"time"
)

// NoClient returns the writer for a response that nobody is to get. Its writes
// fail, which tells a handler that streams to stop.
func NoClient() http.ResponseWriter { return noClient{http.Header{}} }

type noClient struct{ header http.Header }

var errNoClient = errors.New("doorstep: a background refresh has no client")

func (c noClient) Header() http.Header     { return c.header }
func (noClient) WriteHeader(int)           {}
func (noClient) Write([]byte) (int, error) { return 0, errNoClient }
func (noClient) FlushError() error         { return errNoClient }

// A handler that sets deadlines should not fail for want of a connection.
func (noClient) SetReadDeadline(time.Time) error  { return nil }
func (noClient) SetWriteDeadline(time.Time) error { return nil }
