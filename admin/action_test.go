package admin_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/admin"
	"github.com/doorstep/doorstep/internal/testing/kit"
	"github.com/doorstep/doorstep/internal/testing/redistest"
	"github.com/doorstep/doorstep/redisstore"
)

const asJSON = "Accept: application/json"

// submit posts a form and follows the redirect, as a browser does.
func submit(t *testing.T, page http.Handler, form string) kit.Reply {
	t.Helper()
	reply := post(page, form, "Sec-Fetch-Site: same-origin")
	reply.WantStatus(t, 303)
	return kit.Get(page, "/door/"+reply.Field("Location"))
}

type result struct {
	Done, Error string
	Matched     int
	Partial     bool
}

func wantResult(t *testing.T, reply kit.Reply, status int) (r result) {
	t.Helper()
	reply.WantStatus(t, status, "Content-Type: application/json")
	if err := json.Unmarshal(reply.Body.Bytes(), &r); err != nil || (r.Error != "") != (status >= 400) || (r.Done != "") != (status < 400) {
		t.Errorf("got %d %q: %v", reply.Code, reply.Body, err)
	}
	return r
}

func TestPurgeAndExpire(t *testing.T) {
	for _, target := range []string{
		"by=tag&target=products", "by=prefix&target=/p/", "by=prefix&target=/", "by=prefix&target=shop.example/p",
		"by=url&target=+https://shop.example/p/1+", "by=url&target=localhost:8080/p/1", "by=url&target=[::1]:80/p/1",
	} {
		for action, want := range map[string]string{"purge": "v2", "expire": "v1"} {
			kit.Bubble(t, action+" "+target, func(t *testing.T, door *doorstep.Door) {
				h, page := shop(door), mount(door, anyone)
				kit.Get(h, "/p/1")
				wantText(t, text(submit(t, page, "action="+action+"&"+target)), action[1:]+"d ", ": 1 matched on this node.")
				kit.Get(h, "/p/1").Want(t, 200, want)
				kit.Pass(time.Second)
				kit.Get(h, "/p/1").Want(t, 200, "v2")
			})
		}
	}
}

func TestAMostReadPathIsPurgedUnderEveryQuery(t *testing.T) {
	for _, path := range []string{"/p/list", "/p/", "/p/a%20b", "/p/*", "/p/:id", "/p/%7Bid%7D"} {
		kit.Bubble(t, path, func(t *testing.T, door *doorstep.Door) {
			h, page := shop(door), mount(door, anyone)
			for range 3 {
				kit.Get(h, path+"?page=1")
				kit.Get(h, path+"?page=2")
			}
			listed := url.QueryEscape(read(t, page, "").MostRead[0].Path)
			kit.Get(h, "/p/other").Want(t, 200, "v3")
			wantText(t, text(kit.Get(page, "/door/?url="+listed)), "?page=1", "?page=2")
			wantText(t, text(submit(t, page, "action=purge&by=url&target="+listed)), "under any query: 2 matched", ">invalidated<")
			kit.Get(h, path+"?page=1").Want(t, 200, "v4")
			kit.Get(h, path+"?page=2").Want(t, 200, "v5")
			kit.Get(h, "/p/other").Want(t, 200, "v3")

			if r := wantResult(t, post(page, "action=purge&by=url&target="+listed+"%3Fpage=1", asJSON), 200); r.Matched != 1 {
				t.Errorf("with a query, got %+v", r)
			}
			kit.Get(h, path+"?page=1").Want(t, 200, "v6")
			kit.Get(h, path+"?page=2").Want(t, 200, "v5")
		})
	}
}

func TestAPurgeThatMatchesNothingSaysSo(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		kit.Get(h, "/p/1")
		for form, want := range map[string]string{
			"by=tag&target=/p/1":            `the tag "/p/1". A tag is one name`,
			"by=tag&target=products,+other": `the tag "products, other". A tag is one name`,
			"by=url&target=/p/":             "choose prefix",
		} {
			got := text(submit(t, page, "action=purge&"+form))
			if wantText(t, got, "Nothing on this node matched", want); strings.Contains(got, "Purged") {
				t.Errorf("%s says Purged", form)
			}
		}
		kit.Get(h, "/p/1").Want(t, 200, "v1")
	})
}

func TestARefusedFormKeepsItsInput(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		kit.Get(h, "/p/1")
		for _, target := range []string{"/p/{id}", "GET /p/{id}", "/p/*", "p/1", "//p"} {
			reply := post(page, "action=purge&by=prefix&target="+url.QueryEscape(target))
			reply.WantStatus(t, 400)
			wantText(t, text(reply), "Not done", `value="prefix" selected`, `value="`+target+`"`)
		}
		wantText(t, text(kit.Get(page, "/door/?url=p/1")), "Not done", `value="p/1"`)
		for _, bad := range []string{
			"", "%", "action=purge&by=prefix&target=", "action=purge&by=url&target=p", "action=purge&by=url&target=/p/{id}",
			"action=drop&by=tag&target=products", "action=resume&target=/p/1", "target=" + strings.Repeat("x", 1<<17),
		} {
			post(page, bad).WantStatus(t, 400)
			wantResult(t, post(page, bad, asJSON), 400)
		}
		wantResult(t, kit.Get(page, "/door/?url=p&format=json"), 400)
		kit.Get(h, "/p/1").Want(t, 200, "v1")
	})
}

func TestANoticeIsShownOnce(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		kit.Get(h, "/p/1")
		location := "/door/" + post(page, "action=suspend&target=/p/").Field("Location")
		wantText(t, text(kit.Get(page, location)), `Suspended caching for the route "/p/", on this node only.`, "At "+clock(time.Now()))
		for _, again := range []string{location, "/door/?done=suspend"} {
			if strings.Contains(text(kit.Get(page, again)), `class="notice`) {
				t.Errorf("%s has a notice", again)
			}
		}
	})
}

func TestOnlyACachedRouteIsSuspended(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, page := shop(door), mount(door, anyone)
		kit.Get(h, "/p/1")
		kit.Get(h, "/me/", "Authorization: alice")
		kit.Get(h, "/dry")
		kit.Do(h, kit.Request("PUT", "/members/1"))
		kit.Get(door.Chain().Ceiling(1).Handler(kit.Numbered(0)), "/")
		wantResult(t, post(page, "action=suspend&target=(unmatched)", asJSON), 400)
		wantResult(t, post(page, "action=suspend&target=/p/", asJSON), 200)
		buttons := regexp.MustCompile(`(Suspend|Resume) [^"]*`).FindAllString(text(kit.Get(page, "/door/")), -1)
		if got := strings.Join(buttons, ", "); got != "Suspend /me/, Resume /p/" {
			t.Errorf("got the buttons %s", got)
		}
		kit.Get(h, "/p/1").Want(t, 200, "v2")
		wantText(t, text(submit(t, page, "action=resume&target=/p/")), `Resumed the route "/p/"`)
		kit.Get(h, "/p/1").Want(t, 200, "v1")
	})
}

func TestActionsAreGuarded(t *testing.T) {
	const purge = "action=purge&by=prefix&target=/"
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := shop(door)
		kit.Get(h, "/p/1")
		guarded := mount(door, admin.Options{Authorize: func(r *http.Request) bool { return r.Header.Get("X-Role") == "operator" }})
		post(mount(door, admin.Options{}), purge).WantStatus(t, 403)
		for _, headers := range [][]string{nil, {"X-Role: operator", "Sec-Fetch-Site: cross-site"}, {"X-Role: operator", "Origin: https://elsewhere.example"}} {
			post(guarded, purge, headers...).WantStatus(t, 403)
			wantResult(t, post(guarded, purge, append(headers, asJSON)...), 403)
		}
		kit.Get(guarded, "/door/?"+purge, "X-Role: operator").WantStatus(t, 200)
		wantResult(t, kit.Do(guarded, kit.Request("DELETE", "/door/?format=json", "X-Role: operator")), 405)
		kit.Get(h, "/p/1").Want(t, 200, "v1")
		post(guarded, purge, "X-Role: operator").WantStatus(t, 303)
		kit.Get(h, "/p/1").Want(t, 200, "v2")
	})
}

func TestAPurgeSaysHowFarItReached(t *testing.T) {
	t.Run("miniredis", func(t *testing.T) {
		redistest.Fake(t, func(t *testing.T, env redistest.Env) { outage(t, env, "shop", env.Mend) })
	})
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		env := redistest.Single(t).Impatient()
		outage(t, env, "shop", env.Mend)
	})
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		env := redistest.Sentinel(t).Impatient()
		sentinel := redis.NewSentinelClient(&redis.Options{Addr: env.Seeds[0]})
		defer sentinel.Close()
		failOverAfter := func(milliseconds string) {
			if err := sentinel.Set(t.Context(), "mymaster", "down-after-milliseconds", milliseconds).Err(); err != nil {
				t.Fatal(err)
			}
		}
		failOverAfter("600000") // so that the outage lasts until the test has seen it
		outage(t, env, "shop", func() { failOverAfter("1000") })
	})
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		env := redistest.Cluster(t).Impatient()
		namespace, client := "shop", env.Client()
		for client.ClusterKeySlot(t.Context(), namespace+":1:log").Val() > redistest.VictimSlots {
			namespace += "x" // until the invalidations are on the master that dies
		}
		outage(t, env, namespace, env.Mend)
	})
}

// outage purges on one node before, while and after Redis is dead, and watches another.
func outage(t *testing.T, env redistest.Env, namespace string, mend func()) {
	join := func() *doorstep.Door {
		store := redisstore.New(env.Client(), namespace)
		store.Timeout = env.Timeout
		return kit.Door(t, doorstep.Config{Shared: store, OutageTTL: doorstep.Off})
	}
	const purge = "action=purge&by=url&target=/p/1"
	page, other := mount(join(), anyone), shop(join())
	whole := func() {
		env.Within(time.Minute, "a purge is whole, and Redis connected", func() bool {
			return post(page, purge, asJSON).Code == 200 && read(t, page, "").Redis.State == "connected"
		})
		got := text(submit(t, page, purge))
		if wantText(t, got, "Redis has it"); strings.Contains(got, "notice bad") {
			t.Errorf("the page still warns:\n%s", got)
		}
	}
	stored := func() (body string) {
		env.Within(time.Minute, "the other node hits", func() bool {
			reply := kit.Get(other, "/p/1?page=1")
			body = reply.Body.String()
			return strings.Contains(reply.Field("Cache-Status"), "hit")
		})
		return body
	}
	reaches := func(old string) {
		env.Within(time.Minute, "the purge reaches the other node", func() bool { return kit.Get(other, "/p/1?page=1").Body.String() != old })
	}
	old := stored()
	whole()
	reaches(old)

	old = stored()
	killed := time.Now()
	env.Kill()
	if r := wantResult(t, post(page, purge, asJSON), 202); !r.Partial || !strings.HasPrefix(r.Done, "Only partly") {
		t.Errorf("without Redis, got %+v", r)
	}
	env.Within(time.Minute, "Redis is shown as away, and since when", func() bool {
		shown := read(t, page, "").Redis
		return shown.State == "away" && shown.AwaySince.Sub(killed).Abs() < 10*time.Second
	})
	wantText(t, text(submit(t, page, purge)), `role="alert">Only partly`, "<b>Redis is away</b>, since")
	mend()
	reaches(old)
	whole()
}
