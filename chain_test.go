package doorstep_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func TestABadSettingPanicsInHandlerAndNamesItsField(t *testing.T) {
	base := kit.Door(t, doorstep.Config{}).Chain()
	public := base.For(doorstep.Public)
	perUser := base.For(doorstep.PerUser(func(*http.Request) string { return "" }))
	for _, c := range []struct {
		want  string
		chain doorstep.Chain
	}{
		{"door.Chain()", doorstep.Chain{}},
		{"For(", base.Cache(kit.Minute)},
		{"For(", base.Coalesce(doorstep.Flight{})},
		{"non-nil f", base.For(doorstep.PerUser(nil)).Cache(kit.Minute)},
		{"Policy.TTL", public.Cache(doorstep.Policy{TTL: doorstep.Off})},
		{"Policy.StaleWhileRevalidate", public.Cache(doorstep.Policy{StaleWhileRevalidate: -time.Second})},
		{"Policy.StaleIfError", public.Cache(doorstep.Policy{StaleIfError: -time.Second})},
		{"Policy.NotFoundTTL", public.Cache(doorstep.Policy{NotFoundTTL: -time.Second})},
		{"Policy.RefreshTimeout", public.Cache(doorstep.Policy{RefreshTimeout: -time.Second})},
		{"Policy.TTL is 45 nanoseconds", public.Cache(doorstep.Policy{TTL: 45})},
		{"600 * time.Second", public.Cache(doorstep.Policy{StaleIfError: 600})},
		{"Policy.IgnoreHeaders", public.Cache(doorstep.Policy{IgnoreHeaders: []string{"authorization"}})},
		{"Policy.MaxBody", public.Cache(doorstep.Policy{MaxBody: -1})},
		{"Policy.Jitter", public.Cache(doorstep.Policy{Jitter: 10})},
		{"Policy.Jitter", public.Cache(doorstep.Policy{Jitter: math.NaN()})},
		{"Policy.KeyHeaders", public.Cache(doorstep.Policy{KeyHeaders: []string{"A, B"}})},
		{"Policy.IgnoreQuery", public.Cache(doorstep.Policy{IgnoreQuery: []string{"*_id"}})},
		{"Policy.IgnoreCookies", public.Cache(doorstep.Policy{IgnoreCookies: []string{""}})},
		{"Policy.CacheControl", public.Cache(doorstep.Policy{CacheControl: "max-age=1\r\nX: y"})},
		{"Policy.CacheControl", perUser.Cache(doorstep.Policy{CacheControl: "max-age=60"})},
		{"Flight.Stall", public.Coalesce(doorstep.Flight{Stall: -1})},
		{"Flight.MaxWait", public.Coalesce(doorstep.Flight{MaxWait: -1})},
		{"Flight.MaxFollowers", public.Coalesce(doorstep.Flight{MaxFollowers: -1})},
		{"Rate.PerSecond", base.Limit(doorstep.Rate{})},
		{"Rate.PerSecond", base.Limit(doorstep.Rate{PerSecond: math.NaN()})},
		{"Rate.PerSecond", base.Limit(doorstep.Rate{PerSecond: math.Inf(1)})},
		{"Rate.Burst", base.Limit(doorstep.Rate{PerSecond: 1, Burst: -1})},
		{"Rate.Burst", base.Limit(doorstep.Rate{PerSecond: 1e-3, Burst: math.MaxInt32})},
		{"Rate.MaxBuckets", base.Limit(doorstep.Rate{PerSecond: 1, MaxBuckets: -1})},
		{"Ceiling", base.Ceiling(0)},
	} {
		wantPanic(t, c.want, func() { c.chain.Handler(http.NotFoundHandler()) })
	}
	wantPanic(t, "nil", func() { base.Handler(nil) })
}

func wantPanic(t *testing.T, want string, f func()) {
	t.Helper()
	defer func() {
		t.Helper()
		if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "doorstep: ") || !strings.Contains(got, want) {
			t.Errorf("panic %q, want one that names %s", got, want)
		}
	}()
	f()
}

func TestNewNamesABadField(t *testing.T) {
	for field, config := range map[string]doorstep.Config{
		"MaxMemory":         {MaxMemory: -1},
		"IgnoreHeaders":     {IgnoreHeaders: []string{"A, B"}},
		"SessionCookies":    {SessionCookies: []string{"sid=1"}},
		"MaxBody":           {MaxBody: -1},
		"MaxKey":            {MaxKey: 1 << 16},
		"MaxVariants":       {MaxVariants: -1},
		"MaxTags":           {MaxTags: -1},
		"MaxRefreshes":      {MaxRefreshes: -1},
		"CredentialHeaders": {CredentialHeaders: []string{"X-User: alice"}},
	} {
		if _, err := doorstep.New(config); err == nil || !strings.Contains(err.Error(), "Config."+field) {
			t.Errorf("got error %v, want one that names %s", err, field)
		}
	}
}

func TestAChainIsAValue(t *testing.T) {
	kit.Bubble(t, "deriving leaves the parent alone", func(t *testing.T, door *doorstep.Door) {
		parent := door.Chain().For(doorstep.Public)
		_ = parent.Cache(kit.Minute)
		h := parent.Handler(kit.Numbered(0))
		kit.Get(h, "/").Want(t, 200, "v1")
		kit.Get(h, "/").Want(t, 200, "v2")
	})
	kit.Bubble(t, "a second call replaces the first", func(t *testing.T, door *doorstep.Door) {
		h := door.Chain().Ceiling(0).Ceiling(3).Limit(scarce).Limit(doorstep.Rate{PerSecond: 3}).Handler(kit.Numbered(time.Second))
		if got := kit.Count(kit.Herd(4, func(int) kit.Reply { return kit.Get(h, "/") }), 200); got != 3 {
			t.Errorf("served %d, want 3", got)
		}
	})
	kit.Bubble(t, "derived chains share buckets and the ceiling", func(t *testing.T, door *doorstep.Door) {
		parent := door.Chain().Limit(scarce).Ceiling(1)
		a := parent.For(doorstep.Public).Cache(kit.Minute).Handler(kit.Numbered(time.Second))
		b := parent.Handler(kit.Numbered(0))
		running := kit.StartGet(a, "/a")
		kit.Get(b, "/b").WantStatus(t, 503)
		running.Wait()
		kit.Get(b, "/b").WantStatus(t, 429)
	})
	kit.Bubble(t, "each wrapped route keeps its handler", func(t *testing.T, door *doorstep.Door) {
		chain, mux := kit.Public(door, kit.Minute), http.NewServeMux()
		for _, name := range []string{"a", "b"} {
			mux.Handle("/"+name, chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { kit.Say(w, name) })))
		}
		for _, name := range []string{"a", "b", "a", "b"} {
			kit.Get(mux, "/"+name).Want(t, 200, name)
		}
	})
}
