package middleware_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func TestWhatAWriteReaches(t *testing.T) {
	const none, untagged, both = "none", "untagged", "both"
	deep := strings.Repeat("/a", 30)
	for _, c := range []struct{ write, location, read, reaches string }{
		{"/jobs", "", "/jobs?page=1", both},
		{"/jobs/7", "", "/jobs/7?fields=name", both},
		{"/jobs/7?force=1", "", "/jobs/7/?fields=name", both},
		{"/jobs//%37/", "", "/jobs/7", both},
		{"/jobs/7", "", "/jobs/8/../7", both},
		{"/", "", "/?page=2", both},
		{"/jobs/7", "", "/jobs?page=2", untagged},
		{"/jobs/7/", "", "/jobs/", untagged},
		{"/api/jobs/7/notes", "", "/api", untagged},
		{"/jobs/7", "", "/", none},
		{"/jobs", "", "/", none},
		{"/jobs/7", "", "/jobs/8", none},
		{"/jobs/7", "", "/jobs/70", none},
		{"/jobs/7", "", "/job", none},
		{"/jobs", "", "/jobs/7", none},
		{deep + "/b", "", deep, both}, // only 16 segments count
		{"/send", "/posts/7?sent=1", "/posts/7", both},
		{"/send", "/posts/7/", "/posts/7", both},
		{"/send", "/posts/7?utm_source=x#top", "/posts/7?page=2", both},
		{"/posts/new", "7", "/posts/7", both},
		{"/send", "https://EXAMPLE.com:443/posts/7", "/posts/7", both},
		{"/send", "https://public.test/posts/7", "/posts/7", both},
		{"/send", "https://other.test/posts/7", "/posts/7", none},
	} {
		for kind, origin := range map[string]*kit.Origin{untagged: kit.Numbered(0), "tagged": tagged("t")} {
			kit.Bubble(t, fmt.Sprint(c, kind), func(t *testing.T, door *doorstep.Door) {
				policy := lenient
				policy.IgnoreQuery = []string{"utm_*"}
				read := kit.Public(door, policy).Handler(origin)
				kit.Get(read, c.read)
				kit.Do(door.Chain().Handler(writer(303, "Location: "+c.location)), kit.Request("POST", c.write, "X-Forwarded-Host: public.test"))
				want := "v1"
				if c.reaches == both || c.reaches == kind {
					want = "v2"
				}
				kit.Get(read, c.read).Want(t, 200, want)
			})
		}
	}
}

func TestAWriteReachesAListThatIsMountedElsewhere(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		read := kit.Public(door, kit.Minute).Handler(kit.Numbered(0))
		kit.Get(read, "/api/jobs?page=1")
		kit.Do(http.StripPrefix("/api", door.Chain().Handler(writer(204))), kit.Request("PUT", "/api/jobs/7"))
		kit.Get(read, "/api/jobs?page=1").Want(t, 200, "v2")
	})
}

func TestSteadyWritesCostAListTwoRunsEachAtMost(t *testing.T) {
	// Writes that are closer than SettleTime cost one run each, and the last of them two.
	for gap, runs := range map[time.Duration]int{time.Second: 10, 5 * time.Second: 20} {
		kit.Bubble(t, gap.String(), func(t *testing.T, door *doorstep.Door) {
			origin := kit.Numbered(0)
			list, write := kit.Public(door, kit.Minute).Handler(origin), door.Chain().Handler(writer(204))
			for id := range 10 {
				kit.Do(write, kit.Request("PUT", fmt.Sprint("/jobs/", id)))
				for range 50 {
					kit.Get(list, "/jobs?page=1")
					kit.Pass(gap / 50)
				}
			}
			origin.WantRuns(t, runs)
		})
	}
}

func TestNoInvalidate(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		const alice = "Authorization: Bearer alice"
		users := door.Chain().For(doorstep.PerUser(byHeader("Authorization"))).Cache(kit.Minute)
		origin := kit.Numbered(0)
		read, grouped := users.Handler(origin), users.Handler(tagged("views"))
		readAll := func() {
			for _, target := range []string{"/posts/7/seen", "/posts/7", "/inbox", "/thanks"} {
				kit.Get(read, target, alice)
			}
		}
		readAll()
		kit.Get(grouped, "/views", alice)
		for _, status := range []int{204, 500} {
			beacon := writer(status, "Location: /thanks")
			for _, h := range []http.Handler{
				door.Chain().NoInvalidate().Handler(beacon),
				users.NoInvalidate().Handler(beacon),
				users.NoInvalidate().DryRun(true).Handler(beacon),
				users.Handler(door.Chain().NoInvalidate().Handler(beacon)),
			} {
				kit.Do(h, kit.Request("POST", "/posts/7/seen", alice)).WantStatus(t, status)
			}
		}
		kit.Do(users.NoInvalidate().Handler(writer(204, `Cache-Group-Invalidation: "views"`)), kit.Request("POST", "/posts/7/seen", alice))
		readAll()
		origin.WantRuns(t, 4)
		kit.Get(grouped, "/views", alice).Want(t, 200, "v2")
	})
}

func TestATargetThatCannotMeanWhatItSaysIsAnError(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h, ctx := kit.Public(door, kit.Minute).Handler(kit.Numbered(0)), t.Context()
		kit.Get(h, "/products")
		all := func(target string) []error {
			return []error{door.InvalidateURL(ctx, target), door.ExpireURL(ctx, target), door.InvalidatePrefix(ctx, target), door.ExpirePrefix(ctx, target)}
		}
		for message, targets := range map[string][]string{
			"InvalidatePrefix": {
				"/products/*", "/*", "/products*", "/products/{id}", "/products/{rest...}", "/products/(.*)", "/products/(.+)", `/products/(\d+)`,
				"/products/[0-9]+", "/products/:id", "/products/<id>", "/products/[id]/edit", "/products$", "/products?*", "/products?page={n}",
				"https://shop.test/products/*", "/café/*",
			},
			"no URL or path": {
				"", "products", "//products", "//", "///products", "shop.test/products", "GET /products", "^/products", "/products/%d",
				"/products/42 ", " /products", "/a, /b", "/#/products", "/products/..", "product:42", "https:///products",
			},
		} {
			for _, target := range targets {
				for _, err := range all(target) {
					if err == nil || !strings.Contains(err.Error(), message) {
						t.Errorf("%q gave %v, want a message with %q", target, err, message)
					}
				}
			}
		}
		for _, prefix := range []string{"https://products", "/users//", "/%2F", "/./", "/?", "/#products", "/products?page=2"} {
			if door.InvalidatePrefix(ctx, prefix) == nil {
				t.Errorf("%q was accepted as a prefix", prefix)
			}
		}
		kit.Get(h, "/products").Want(t, 200, "v1")

		for _, target := range []string{"/wiki/Go_(language)", "/wiki/C++", "/v1/jobs/7:cancel", "/a%2Ab/%7Bx%7D", "/p?ids[]=1", `/p?f={"a":1}`, "/café", "/odata/$metadata"} {
			before := kit.Get(h, target).Body.String()
			if err := door.InvalidateURL(ctx, target); err != nil || kit.Get(h, target).Body.String() == before {
				t.Errorf("%q was not purged: %v", target, err)
			}
		}
	})
}
