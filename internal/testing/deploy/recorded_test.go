package deploy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/testing/deploy"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// A recording is what a node of the first release, 1111b44, left in an empty Redis in memory after
// the requests of [play]. testdata/keys.v1.json must never be regenerated.
type recording struct {
	Strings map[string][]byte
	Log     []redis.Z
}

const event = `{"device":"d1","state":"on"}`

func post(h http.Handler, target, body string) kit.Reply {
	return kit.Do(h, httptest.NewRequest("POST", target, strings.NewReader(body)))
}

// play leaves the lock held until the test ends.
func play(t *testing.T, h http.Handler) {
	kit.Get(h, "/pages/1")
	post(h, "/telemetry", event)
	kit.Get(h, "/quota", "Authorization: alice")
	kit.Get(h, "/quota", "Authorization: alice")
	kit.Get(h, "/peer")
	post(h, "/tag?/pages/2", "")
	kit.Do(h, kit.Request("PUT", "/pages/3"))
	body, release := io.Pipe()
	holder := kit.Start(h, httptest.NewRequest("POST", "/lock?hold", body))
	t.Cleanup(func() { _ = release.Close(); holder.Wait() })
}

func withRecording(t *testing.T, test func(*testing.T, recording, redis.UniversalClient, func() http.Handler)) {
	var old recording
	data, err := os.ReadFile("testdata/keys.v1.json")
	check(t, err)
	check(t, json.Unmarshal(data, &old))
	redistest.Fake(t, func(t *testing.T, env redistest.Env) {
		test(t, old, env.Client(), func() http.Handler {
			door, err := deploy.Join(env.Client())
			check(t, err)
			t.Cleanup(func() { _ = door.Close() })
			kit.Pass(0)
			return deploy.Service(door, "new")
		})
	})
}

// This and the next need neither git nor redis-server.
func TestRecordedKeysAreHeeded(t *testing.T) {
	withRecording(t, func(t *testing.T, old recording, client redis.UniversalClient, start func() http.Handler) {
		for key, value := range old.Strings {
			check(t, client.Set(t.Context(), key, value, time.Minute).Err())
		}
		check(t, client.ZAdd(t.Context(), "shop:1:log", old.Log[:2]...).Err()) // the epoch and the floor
		h := start()
		kit.Get(h, "/pages/1").Want(t, 200, "new1")
		kit.Get(h, "/pages/2").Want(t, 200, "new2")
		kit.Get(h, "/pages/3").Want(t, 200, "new3")
		check(t, client.ZAdd(t.Context(), "shop:1:log", old.Log...).Err())
		kit.Pass(time.Second)
		kit.Get(h, "/pages/1").Want(t, 200, "new1")
		kit.Get(h, "/pages/2").Want(t, 200, "new4")
		kit.Get(h, "/pages/3").Want(t, 200, "new5")

		post(h, "/lock", "").WantStatus(t, 409)
		post(h, "/telemetry", event).WantStatus(t, 204)
		kit.Get(h, "/quota", "Authorization: alice").WantStatus(t, 200, "X-RateLimit-Remaining: 3")
		kit.Get(h, "/peer").WantStatus(t, 200, "X-RateLimit-Remaining: 4")
		kit.Get(h, "/peer").WantStatus(t, 200, "X-RateLimit-Remaining: 3")
		kit.Pass(time.Minute) // when the recorded window ends
		kit.Get(h, "/peer").WantStatus(t, 200, "X-RateLimit-Remaining: 3")
	})
}

func TestTheSameRequestsLeaveTheRecordedKeys(t *testing.T) {
	withRecording(t, func(t *testing.T, old recording, client redis.UniversalClient, start func() http.Handler) {
		play(t, start())
		for key, want := range old.Strings {
			if strings.Contains(key, ":q:") { // a count, which is now a list
				if count := client.LLen(t.Context(), strings.Replace(key, ":q:", ":w:", 1)).Val(); fmt.Sprint(count) != string(want) {
					t.Errorf("the window for %s has %d requests; the recording has %s", key, count, want)
				}
				continue
			}
			got, err := client.Get(t.Context(), key).Result()
			isEntry, isLock := strings.Contains(key, ":e:"), strings.Contains(key, ":l:") // whose token is random
			if (err != nil) != isEntry || !isEntry && !isLock && got != string(want) {
				t.Errorf("%s is %q, with error %v; the recording has %q", key, got, err, want)
			}
		}
		for _, tag := range old.Log[2:] {
			if err := client.ZScore(t.Context(), "shop:1:log", tag.Member.(string)).Err(); err != nil {
				t.Errorf("the log lacks %s: %v", tag.Member, err)
			}
		}
	})
}
