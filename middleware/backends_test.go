package middleware_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable()
	redistest.Main(m)
}

// A member is a node of a fleet, whose scripts can be kept from reaching Redis.
type member struct {
	*doorstep.Door
	cutOff atomic.Bool
}

func join(t *testing.T, env redistest.Env) *member {
	m, client := new(member), env.Client()
	client.AddHook(redistest.OnScript(func(context.Context, redis.Cmder) error {
		if m.cutOff.Load() {
			return errors.New("cut off")
		}
		return nil
	}))
	store := redisstore.New(client, "shop")
	store.Timeout = env.Timeout
	m.Door = kit.Door(t, doorstep.Config{Shared: store})
	return m
}

// onTwoNodes runs test on two nodes of a fleet, and with one node in memory for both.
// exact says whether the clock is a bubble's.
func onTwoNodes(t *testing.T, test func(t *testing.T, doors [2]*doorstep.Door, exact bool)) {
	kit.Bubble(t, "memory", func(t *testing.T, door *doorstep.Door) { test(t, [2]*doorstep.Door{door, door}, true) })
	redistest.Each(t, func(t *testing.T, env redistest.Env) {
		test(t, [2]*doorstep.Door{join(t, env).Door, join(t, env).Door}, !env.Real)
	})
}

func post(h http.Handler, body string) kit.Reply {
	return kit.Do(h, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
}

func wantMention(t *testing.T, reply kit.Reply, status int, text string) {
	t.Helper()
	if reply.WantStatus(t, status); !strings.Contains(reply.Body.String(), text) {
		t.Errorf("%q does not mention %s", reply.Body, text)
	}
}
