package redisstore_test

import (
	"crypto/sha256"
	"encoding/base64"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// The first release knew no names, numbered equal quotas, and took an address in a header for any other key.
func TestEveryQuotaCountOfTheFirstReleaseIsRead(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, env redistest.Env) {
		for name, count := range map[string]int{"quota 9 1h0m0s #1 key 203.0.113.7": 2, "quota 9 1h0m0s #2 key 203.0.113.7": 5} {
			sum := sha256.Sum256([]byte(name))
			if err := env.Client().Set(t.Context(), "shop:1:q:{"+base64.RawURLEncoding.EncodeToString(sum[:])+"}", count, time.Hour).Err(); err != nil {
				t.Fatal(err)
			}
		}
		door := join(t, env, "shop").Door
		for _, c := range []struct{ name, first, second string }{{"", "6", "5"}, {"named", "3", "2"}} {
			quota := doorstep.Quota{Name: c.name, Requests: 9, Window: time.Hour, Key: doorstep.ByHeader("X-Real-Ip")}
			h := door.Quota(quota)(kit.Numbered(0))
			kit.Get(h, "/", "X-Real-Ip: 203.0.113.7").WantStatus(t, 200, "X-RateLimit-Remaining: "+c.first)
			kit.Get(h, "/", "X-Real-Ip: 203.0.113.7").WantStatus(t, 200, "X-RateLimit-Remaining: "+c.second)
		}
	})
}
