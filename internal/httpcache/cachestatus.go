package httpcache

import (
	"strconv"
	"time"
)

// A CacheStatus is our member of the Cache-Status header (RFC 9211).
type CacheStatus struct {
	// Forward is why the request went on, or "" for a hit.
	Forward string
	// ForwardStatus is the handler's status, if the client got another.
	ForwardStatus     int
	Stored, Collapsed bool
	// Stale reports a response that is Overdue past its lifetime.
	Stale   bool
	Overdue time.Duration
	Detail  string
}

// Hit is the text of the zero CacheStatus.
const Hit = "doorstep; hit"

func (s CacheStatus) String() string {
	switch s { // the usual ones need no allocation
	case CacheStatus{Forward: "method"}:
		return "doorstep; fwd=method"
	case CacheStatus{Forward: "bypass", Detail: "credentials"}:
		return "doorstep; fwd=bypass; detail=credentials"
	case CacheStatus{Forward: "uri-miss", Stored: true, Detail: "cold"}:
		return "doorstep; fwd=uri-miss; stored; detail=cold"
	}
	text := append(make([]byte, 0, 96), Hit...)
	if s.Forward != "" {
		text = append(append(text[:0], "doorstep; fwd="...), s.Forward...)
	}
	if s.ForwardStatus != 0 {
		text = strconv.AppendInt(append(text, "; fwd-status="...), int64(s.ForwardStatus), 10)
	}
	if s.Stored {
		text = append(text, "; stored"...)
	}
	if s.Collapsed {
		text = append(text, "; collapsed"...)
	}
	if s.Stale { // only a negative ttl says so
		text = strconv.AppendInt(append(text, "; ttl=-"...), max(int64(s.Overdue/time.Second), 1), 10)
	}
	if s.Detail != "" {
		text = append(append(text, "; detail="...), s.Detail...)
	}
	return string(text)
}
