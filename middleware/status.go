package middleware

import (
	"strconv"
	"time"

	tier "github.com/doorstep/doorstep/internal/cache"

	"github.com/doorstep/doorstep/internal/entry"
)

// The values of Cache-Status (RFC 9211).
const (
	statusHit      = "doorstep; hit"
	statusRedisHit = "doorstep; hit; detail=redis"

	forwardURIMiss  = "doorstep; fwd=uri-miss"
	forwardVaryMiss = "doorstep; fwd=vary-miss"
	forwardStale    = "doorstep; fwd=stale"
	forwardRequest  = "doorstep; fwd=request"
)

func statusBypass(reason string) string {
	if reason == bypassMethod {
		return "doorstep; fwd=method"
	}
	return "doorstep; fwd=bypass; detail=" + reason
}

// statusForward says why a request that found this had to go on.
func statusForward(found tier.Found, reload bool) string {
	switch {
	case reload:
		return forwardRequest
	case found.Entry != nil:
		return forwardStale
	case len(found.Vary()) > 0:
		return forwardVaryMiss
	}
	return forwardURIMiss
}

// statusStale returns the parameters of a stale answer. Its ttl is always negative.
func statusStale(found tier.Found, why string) string {
	overdue := int64((found.Age - found.Entry.Fresh) / time.Second)
	return "; ttl=-" + strconv.FormatInt(max(overdue, 1), 10) + "; detail=" + why
}

func statusForwarded(status int) string {
	if status == 0 {
		return ""
	}
	return "; fwd-status=" + strconv.Itoa(status)
}

func (t traits) delivery(age time.Duration, cacheStatus string) entry.Delivery {
	return entry.Delivery{Age: age, CacheStatus: cacheStatus, Conditional: t&hasCondition != 0, Ranged: t&hasRange != 0}
}
