package httpcache

import (
	"net/http"
	"strings"
	"time"
)

// HitForPassPeriod is how long requests for a key do not wait for each other
// after a response that could not be shared.
const HitForPassPeriod = 10 * time.Second

// A Reason says why a response is not shared. It is a token, fit for Cache-Status.
type Reason string

// The reasons that follow from a response's own nature.
const (
	SetCookie   Reason = "set-cookie"
	Private     Reason = "private"
	NoStore     Reason = "no-store"
	NoCache     Reason = "no-cache"
	VaryAll     Reason = "vary"
	Status      Reason = "status"
	Stream      Reason = "stream"
	Trailers    Reason = "trailers"
	Malformed   Reason = "malformed-header"
	TooLarge    Reason = "body-limit"
	TooManyTags Reason = "tag-limit"
	Empty       Reason = "empty"
	NoRoom      Reason = "memory-limit"
	OuterCookie Reason = "outer-cookie"
	OuterValue  Reason = "outer-nonce"
	Suspended   Reason = "suspended"
	Context     Reason = "context"    // the run has read an unknown value
	StandIn     Reason = "stand-in"   // it is an answer to a stand-in for the caller's address or Referer
	ErrorBody   Reason = "error-body" // it reports a failure, though its status does not
)

// The reasons for which a response that may be shared is not stored, and those of a run that has failed.
const (
	NoTTL     Reason = "no-ttl"
	TooOld    Reason = "age" // its Age is past the policy's TTL
	Uncached  Reason = "uncached"
	Broken    Reason = "broken" // though its status hides that
	Cancelled Reason = "cancelled"
	Panicked  Reason = "panic"
)

// unshareable is the one rule for both storing a response and handing it to
// followers. It returns "" if the response may go to other clients.
func unshareable(status int, h http.Header, c Control) Reason {
	switch {
	case len(h["Set-Cookie"]) > 0:
		return SetCookie
	case c.Private:
		return Private
	case c.NoStore:
		return NoStore
	case c.Malformed:
		return Malformed
	case IsStream(status, h):
		return Stream
	case len(h["Trailer"]) > 0:
		return Trailers
	case status == http.StatusPartialContent, status == http.StatusNotModified,
		status == http.StatusTooManyRequests, c.MustUnderstand && http.StatusText(status) == "":
		return Status
	}
	return ""
}

// IsStream reports whether a response announces that it has no foreseeable end.
func IsStream(status int, h http.Header) bool {
	mediaType := MediaType(h)
	return status == http.StatusSwitchingProtocols || mediaType == "text/event-stream" || mediaType == "multipart/x-mixed-replace" ||
		strings.HasPrefix(mediaType, "application/connect+")
}

// IsSafe reports whether a method only reads. An unknown method does not.
func IsSafe(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY", "":
		return true
	}
	return false
}
