package deploy_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/testing/deploy"
	"github.com/doorstep/doorstep/internal/testing/redistest"
)

// A node is the URL of one.
type node string

func (n node) start(t *testing.T, method, target, user string, body io.Reader) *http.Response {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, string(n)+target, body)
	check(t, err)
	if user != "" {
		r.Header.Set("Authorization", user)
	}
	res, err := http.DefaultClient.Do(r)
	check(t, err)
	return res
}

func (n node) do(t *testing.T, method, target, user, body string) (status int, text string) {
	t.Helper()
	res := n.start(t, method, target, user, strings.NewReader(body))
	defer res.Body.Close()
	all, err := io.ReadAll(res.Body)
	check(t, err)
	return res.StatusCode, string(all)
}

func (n node) want(t *testing.T, status int, method, target, user, body string) string {
	t.Helper()
	got, text := n.do(t, method, target, user, body)
	if got != status {
		t.Fatalf("%s %s %s: got %d %s, want %d", method, target, body, got, text, status)
	}
	return text
}

// outdates checks that after write, reader has let go of one page and, unless kept is empty, not of that one.
func outdates(t *testing.T, reader node, page, kept, user string, write func()) {
	t.Helper()
	get := func(target string) string { return reader.want(t, 200, "GET", target, user, "") }
	sync := func() { reader.want(t, 200, "POST", "/tag?unused", "", "") } // which fetches all that the log has
	sync()
	before := map[string]string{}
	for _, target := range []string{page, kept} {
		if target != "" {
			before[target] = get(target)
		}
	}
	if get(page) != before[page] {
		t.Fatalf("%s is not cached", page)
	}
	write()
	sync()
	for target, old := range before {
		if got := get(target); (got == old) != (target == kept) {
			t.Errorf("%s was %s, and is %s", target, old, got)
		}
	}
}

func TestARollingDeploy(t *testing.T) {
	env := redistest.Single(t)
	client := env.Client()
	old := node(startReleased(t, client.(*redis.Client).Options().Addr))
	door, err := deploy.Join(client)
	check(t, err)
	defer door.Close()
	server := httptest.NewServer(deploy.Service(door, "new"))
	defer server.Close()
	fresh := node(server.URL)

	for name, pair := range map[string][2]node{"old-to-new": {old, fresh}, "new-to-old": {fresh, old}} {
		a, b := pair[0], pair[1]
		t.Run(name+"/invalidations", func(t *testing.T) {
			for i, c := range []struct {
				request string // %s is the page's path
				status  int
				suffix  string // of the page that is outdated
			}{
				{"PUT %s", 200, ""},
				{"PUT %s?q=1", 200, "?q=1"},
				{"DELETE %s", 500, ""},
				{"POST /create?%s", 201, ""},
				{"POST /tag?%s", 200, "?q=1"},
				{"POST /expire?%s", 200, ""},
				{"POST /url?%s", 200, ""},
				{"POST /url?%s?q=1", 200, "?q=1"},
				{"POST /prefix?%s", 200, "/below?q=1"},
			} {
				page := fmt.Sprint("/pages/", name, "/", i)
				method, target, _ := strings.Cut(fmt.Sprintf(c.request, page), " ")
				outdates(t, b, page+c.suffix, "/pages/kept/"+name, "", func() { a.want(t, c.status, method, target, "", "") })
			}
			outdates(t, b, "/me/"+name, "/me/kept", "alice", func() { a.want(t, 200, "PUT", "/me/"+name, "bob", "") })
			outdates(t, b, "/own/"+name, "/own/kept/"+name, "alice", func() {
				a.want(t, 200, "PUT", "/own/"+name, "alice", "")
				a.want(t, 200, "PUT", "/own/kept/"+name, "bob", "")
			})
		})
		t.Run(name+"/entries", func(t *testing.T) {
			entries := func() int { return len(client.Keys(t.Context(), "shop:1:e:*").Val()) }
			page, before := "/pages/unshared/"+name, entries()
			first := a.want(t, 200, "GET", page, "", "")
			env.Within(0, "the entry reaches Redis", func() bool { return entries() > before })
			if second := b.want(t, 200, "GET", page, "", ""); second[:3] == first[:3] {
				t.Errorf("%s was served by the other version", first)
			}
		})
		t.Run(name+"/locks", func(t *testing.T) {
			body, release := io.Pipe()
			defer release.Close()
			holder := a.start(t, "POST", "/lock?hold", "", body)
			defer holder.Body.Close()
			b.want(t, http.StatusConflict, "POST", "/lock", "", "")
			check(t, release.Close())
			env.Within(0, "the lock is free", func() bool {
				status, _ := b.do(t, "POST", "/lock", "", "")
				return status == 200
			})
		})
		t.Run(name+"/fingerprints", func(t *testing.T) {
			write := func(n node, state string, status int) {
				t.Helper()
				n.want(t, status, "POST", "/telemetry", "", fmt.Sprintf(`{"device":%q,"state":%q}`, name, state))
			}
			write(a, "on", 200)
			write(b, "on", 204)
			write(b, "off", 200)
			write(a, "on", 200)
			write(a, "on", 204)
			b.want(t, 200, "POST", "/forget?"+name, "", "")
			write(a, "on", 200)
			write(a, "on", 204)
			b.want(t, 200, "DELETE", "/telemetry", "", "")
			write(a, "on", 200)
		})
		t.Run(name+"/quotas", func(t *testing.T) {
			for _, target := range []string{"/quota", "/named"} {
				for _, n := range []node{a, a, a, b, b, a} {
					n.want(t, 200, "GET", target, name, "")
				}
				b.want(t, 429, "GET", target, name, "")
				a.want(t, 429, "GET", target, name, "")
			}
		})
	}
	t.Run("a quota by address", func(t *testing.T) {
		for i := range deploy.Requests {
			[]node{old, fresh}[i%2].want(t, 200, "GET", "/peer", "", "")
		}
		fresh.want(t, 429, "GET", "/peer", "", "")
		old.want(t, 429, "GET", "/peer", "", "")
	})
	t.Run("everything", func(t *testing.T) { // last, since the new node then keeps nothing for a while
		outdates(t, fresh, "/pages/last", "", "", func() { old.want(t, 200, "POST", "/all", "", "") })
		outdates(t, old, "/pages/last", "", "", func() { fresh.want(t, 200, "POST", "/all", "", "") })
	})
}
