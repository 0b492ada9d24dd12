package middleware_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// lenient is fresh for a minute, refreshed for another, and a fallback for ten.
var lenient = doorstep.Policy{TTL: time.Minute, Jitter: doorstep.Off, StaleWhileRevalidate: time.Minute, StaleIfError: 10 * time.Minute}

func TestHowLongAResponseIsFresh(t *testing.T) {
	const start = "Sat, 01 Jan 2000 00:00:00 GMT" // a bubble's first instant
	none, noNegative := doorstep.Policy{}, kit.Minute
	noNegative.NotFoundTTL = doorstep.Off
	for _, c := range []struct {
		policy  doorstep.Policy
		status  int
		headers string
		seconds time.Duration
	}{
		{kit.Minute, 200, "", 60}, {kit.Minute, 203, "", 60}, {kit.Minute, 204, "", 60}, {kit.Minute, 301, "", 60}, {kit.Minute, 308, "", 60},
		{kit.Minute, 404, "", 5}, {kit.Minute, 410, "", 5}, {noNegative, 404, "", 0}, {none, 404, "", 0},
		{kit.Minute, 201, "", 0}, {kit.Minute, 302, "", 0}, {kit.Minute, 403, "", 0}, {kit.Minute, 500, "", 0},
		{kit.Minute, 200, "Cache-Control: public", 60},
		{kit.Minute, 200, "Cache-Control: max-age=7", 7},
		{kit.Minute, 503, "Cache-Control: max-age=4", 4}, {kit.Minute, 503, "Cache-Control: max-age=3600", 5},
		{none, 200, "Cache-Control: max-age=7, s-maxage=90", 90},
		{none, 200, "Cache-Control: max-age=30|Age: 20", 10},
		{none, 200, "Expires: Sat, 01 Jan 2000 00:00:09 GMT|Date: " + start, 9},
		{none, 200, "Last-Modified: Fri, 01 Jan 1999 00:00:00 GMT", 0},
	} {
		kit.Bubble(t, fmt.Sprint(c.status, c.headers, c.seconds), func(t *testing.T, door *doorstep.Door) {
			origin := kit.NewOrigin(func(w http.ResponseWriter, _ *http.Request, _ int) {
				kit.Add(w.Header(), strings.FieldsFunc(c.headers, func(r rune) bool { return r == '|' })...)
				w.WriteHeader(c.status)
			})
			h := kit.Public(door, c.policy).Handler(origin)
			kit.Get(h, "/")
			if c.seconds > 0 {
				kit.Pass(c.seconds*time.Second - 1)
				kit.Get(h, "/").WantStatus(t, c.status, "Cache-Status: doorstep; hit")
				kit.Pass(1)
			}
			kit.Get(h, "/").WantStatus(t, c.status)
			if c.status == 403 { // the first request is run again without its stand-ins
				origin.WantRuns(t, 3)
			} else {
				origin.WantRuns(t, 2)
			}
		})
	}
}

func TestKeysWarmedTogetherExpireApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{Check: doorstep.Off})
		origin := kit.Numbered(0)
		h := kit.Public(door, doorstep.Policy{TTL: 100 * time.Second}).Handler(origin)
		sweep := func() (runs int) {
			before := origin.Runs()
			var sink kit.Sink
			r := get("/")
			for i := range 10_000 {
				r.URL.RawQuery = fmt.Sprint(i)
				sink.Serve(h, r)
			}
			return origin.Runs() - before
		}
		sweep()
		if kit.Pass(90 * time.Second); sweep() != 0 {
			t.Error("entries expired before the jitter window")
		}
		total := 0
		for range 5 {
			kit.Pass(2 * time.Second)
			n := sweep()
			if total += n; n < 1700 || n > 2300 { // over seven standard deviations
				t.Errorf("%d keys expired in a fifth of the window", n)
			}
		}
		if total != 10_000 {
			t.Errorf("%d keys had expired at the TTL", total)
		}
	})
}

func TestWhatCachesDownstreamAreTold(t *testing.T) {
	custom := kit.Minute
	custom.CacheControl = "public, max-age=5"
	const usual = "Accept, Accept-Language, Origin"
	const anonymous = usual + ", Authorization, Cookie"
	for name, c := range map[string]struct {
		policy        doorstep.Policy
		perUser       bool
		origin        *kit.Origin
		outer         []string
		control, vary string
	}{
		"public":        {lenient, false, kit.Numbered(0), nil, "no-cache, max-age=0", ""},
		"tagged":        {lenient, false, tagged("t"), nil, "no-cache, max-age=0", ""},
		"per user":      {lenient, true, kit.Numbered(0), nil, "private, no-cache", ""},
		"outer cookie":  {custom, false, kit.Numbered(0), []string{"Set-Cookie: AWSALB=1"}, "private, no-cache", anonymous},
		"outer forbids": {custom, false, kit.Numbered(0), []string{"Cache-Control: no-store"}, "no-store", ""},
		"outer allows":  {lenient, false, kit.Numbered(0), []string{"Cache-Control: max-age=9"}, "max-age=9", anonymous},
		"for a CDN":     {lenient, false, kit.Numbered(0, "Surrogate-Control: max-age=9"), nil, "no-cache, max-age=0", anonymous},
		"handler's":     {custom, false, kit.Numbered(0, "Cache-Control: max-age=99"), nil, "max-age=99", usual},
		"policy's":      {custom, false, tagged("t"), nil, "public, max-age=5", anonymous},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			chain := kit.Public(door, c.policy)
			if c.perUser {
				chain = chain.For(doorstep.PerUser(func(*http.Request) string { return "a" }))
			}
			h := around(chain.Handler(c.origin), func(w http.ResponseWriter, _ *http.Request) { kit.Add(w.Header(), c.outer...) })
			kit.Get(h, "/").Want(t, 200, "v1", "Cache-Control: "+c.control, "Vary: "+c.vary, "Age: 0", "Cache-Status: doorstep; fwd=uri-miss; stored; detail=cold")
			kit.Pass(7 * time.Second)
			kit.Get(h, "/").Want(t, 200, "v1", "Cache-Control: "+c.control, "Vary: "+c.vary, "Age: 7", "Cache-Status: doorstep; hit")
		})
	}
	kit.Bubble(t, "a response that leaves before it is whole", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, KeyHeaders: []string{"X-Lang"}, CacheControl: "private, max-age=5"}).
			For(doorstep.PerUser(func(*http.Request) string { return "a" })).
			Handler(around(kit.Numbered(time.Second), func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() }))
		kit.Get(h, "/").Want(t, 200, "v1", "Cache-Control: private, max-age=5", "Vary: "+usual+", X-Lang", "Age: 0")
	})
	kit.Bubble(t, "an upstream cache comes first", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(kit.Numbered(0, "Cache-Status: origin; hit"))
		kit.Get(h, "/")
		kit.Get(h, "/").WantStatus(t, 200, "Cache-Status: origin; hit | doorstep; hit")
		kit.Get(h, "/", "Cookie: a=1").WantStatus(t, 200, "Cache-Status: origin; hit | doorstep; fwd=bypass; detail=credentials")
	})
}

func TestRevalidation(t *testing.T) {
	validating := func(validator, condition string, confirmed ...string) *kit.Origin {
		return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			time.Sleep(time.Second)
			kit.Add(w.Header(), fmt.Sprint("X-Run: ", run), validator)
			if _, value, _ := strings.Cut(validator, ": "); r.Header.Get(condition) == value {
				kit.Add(w.Header(), confirmed...)
				w.WriteHeader(304)
				return
			}
			doorstep.Tag(r.Context(), "t")
			kit.Add(w.Header(), "X-First: kept", "Cache-Control: "+r.URL.RawQuery)
			kit.Say(w, "v", run)
		})
	}
	for validator, condition := range map[string]string{`ETag: W/"x"`: "If-None-Match", "Last-Modified: Fri, 31 Dec 1999 00:00:00 GMT": "If-Modified-Since"} {
		kit.Bubble(t, condition, func(t *testing.T, door *doorstep.Door) {
			h := kit.Public(door, kit.Minute).Handler(validating(validator, condition))
			kit.Get(h, "/")
			kit.Pass(2 * time.Minute)
			leader, follower := kit.StartGet(h, "/"), kit.StartGet(h, "/")
			leader.Wait().Want(t, 200, "v1", "X-Run: 2", "X-First: kept", "Age: 0", "Cache-Status: doorstep; fwd=stale; fwd-status=304; stored; detail=expired")
			follower.Wait().Want(t, 200, "v1", "X-Run: 2")
			kit.Get(h, "/").Want(t, 200, "v1", "Cache-Status: doorstep; hit")
			mustInvalidate(t, door, "t") // which only the first run set
			kit.Get(h, "/").Want(t, 200, "v3")
		})
	}
	kit.Bubble(t, "no-cache asks every time", func(t *testing.T, door *doorstep.Door) {
		origin := validating(`ETag: "x"`, "If-None-Match")
		h := kit.Public(door, lenient).Handler(origin)
		for _, reply := range append(herd(1, h, "/?no-cache"), herd(5, h, "/?no-cache")...) {
			reply.Want(t, 200, "v1")
		}
		origin.WantRuns(t, 6)
	})
	kit.Bubble(t, "a 304's cookie is the leader's", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(validating(`ETag: "x"`, "If-None-Match", "Set-Cookie: AWSALB=1"))
		kit.Get(h, "/")
		kit.Pass(2 * time.Minute)
		leader, follower := kit.StartGet(h, "/"), kit.StartGet(h, "/")
		leader.Wait().Want(t, 200, "v1", "Set-Cookie: AWSALB=1")
		follower.Wait().Want(t, 200, "v3", "Set-Cookie:")
	})
	kit.Bubble(t, "our own ETag is not the handler's to judge", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).Handler(echo("If-None-Match"))
		kit.Get(h, "/")
		kit.Pass(time.Minute)
		kit.Get(h, "/").Want(t, 200, "")
	})
}

func TestAClientsNoCache(t *testing.T) {
	for _, header := range []string{"Cache-Control: No-Cache", "Cache-Control: max-age=0", "Pragma: no-cache"} {
		for allow, want := range map[bool]string{false: "v1", true: "v2"} {
			kit.Bubble(t, fmt.Sprint(header, allow), func(t *testing.T, door *doorstep.Door) {
				h := kit.Public(door, doorstep.Policy{TTL: time.Minute, AllowReload: allow}).Handler(kit.Numbered(0))
				kit.Get(h, "/")
				kit.Get(h, "/", header).Want(t, 200, want)
				kit.Get(h, "/").Want(t, 200, want)
			})
		}
	}
}

func TestHeadAndRangeUseTheCache(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
			w.Header().Set("ETag", `"x"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
		})
		h := kit.Public(door, kit.Minute).Handler(origin)
		kit.Get(h, "/", "Range: bytes=0-1").Want(t, 206, "01", "Cache-Status: doorstep; fwd=bypass; detail=range")
		kit.Get(h, "/").Want(t, 200, "0123456789")

		kit.Do(h, kit.Request("HEAD", "/")).Want(t, 200, "", "Content-Length: 10", `ETag: "x"`)
		kit.Get(h, "/", "Range: Bytes=-3").Want(t, 206, "789", "Content-Range: bytes 7-9/10", "Content-Length: 3")
		kit.Get(h, "/", "Range: bytes=2-3", `If-Range: "x"`).Want(t, 206, "23")
		kit.Get(h, "/", "Range: bytes=2-3", `If-Range: "y"`).Want(t, 200, "0123456789")
		kit.Get(h, "/", "Range: bytes=2-3", `If-None-Match: "x"`).Want(t, 304, "")
		kit.Get(h, "/", "Range: bytes=50-").WantStatus(t, 416, "Cache-Control:")
		kit.Get(h, "/", "Range: lines=1-2").Want(t, 200, "0123456789")
		kit.Get(h, "/", "Range: bytes=0-0"+strings.Repeat(",0-0", 1000)).Want(t, 200, "0123456789")
		origin.WantRuns(t, 2)
		kit.Get(h, "/", `If-Match: "y"`).WantStatus(t, 412)
	})
}
