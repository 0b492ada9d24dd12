package middleware_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// writer answers a write with the status and headers.
func writer(status int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		kit.Add(w.Header(), headers...)
		w.WriteHeader(status)
	}
}

func TestWhatOutdatesAnEntry(t *testing.T) {
	type act func(*testing.T, *doorstep.Door) error
	tags := func(tags ...string) act {
		return func(t *testing.T, d *doorstep.Door) error { return d.Invalidate(t.Context(), tags...) }
	}
	url := func(target string) act {
		return func(t *testing.T, d *doorstep.Door) error { return d.InvalidateURL(t.Context(), target) }
	}
	prefix := func(path string) act {
		return func(t *testing.T, d *doorstep.Door) error { return d.InvalidatePrefix(t.Context(), path) }
	}
	write := func(method, target string, h http.HandlerFunc) act {
		return func(_ *testing.T, d *doorstep.Door) error {
			kit.Do(d.Chain().Handler(h), kit.Request(method, target))
			return nil
		}
	}
	const page = "/api/p?a=1&b=2"
	for name, c := range map[string]struct {
		act      act
		outdated bool
	}{
		"its tag":              {tags("other", "tag"), true},
		"its group":            {tags("group"), true},
		"another tag":          {tags("Tag", "/api/p"), false},
		"everything":           {func(t *testing.T, d *doorstep.Door) error { return d.InvalidateAll(t.Context()) }, true},
		"its URL":              {url(page), true},
		"respelt":              {url("https://other.test/api/%70?b=%32&a=1"), true},
		"as rewritten":         {url("/p?a=1&b=2"), true},
		"another query":        {url("/api/p?a=2"), false},
		"its prefix":           {prefix("/api/"), true},
		"its path as a prefix": {prefix("https://other.test/api/%70"), true},
		"the root":             {prefix("/"), true},
		"half a segment":       {prefix("/ap"), false},
		"a longer prefix":      {prefix("/api/p/1"), false},
		"PUT":                  {write("PUT", page, writer(200)), true},
		"silent DELETE":        {write("DELETE", page, func(http.ResponseWriter, *http.Request) {}), true},
		"unknown method":       {write("MOVE", page, writer(303)), true},
		"panic":                {write("POST", page, func(http.ResponseWriter, *http.Request) { panic("late") }), true},
		"time-out":             {write("POST", page, writer(504)), true},
		"4xx":                  {write("PUT", page, writer(422)), false},
		"5xx":                  {write("PUT", page, writer(500)), true},
		"OPTIONS":              {write("OPTIONS", page, writer(200, `Cache-Group-Invalidation: "group"`)), false},
		"announced":            {write("POST", "/x", writer(200, `Cache-Group-Invalidation: "y", "tag"`)), true},
		"announced badly":      {write("POST", "/x", writer(200, `Cache-Group-Invalidation: "y`)), true},
		"Location":             {write("POST", "/api/x", writer(201, "Location: p?a=1&b=2")), true},
		"foreign Location":     {write("POST", "/x", writer(201, "Location: //other.test"+page)), false},
	} {
		kit.Bubble(t, name, func(t *testing.T, door *doorstep.Door) {
			origin := tagged("tag", `Cache-Groups: "group"`, "Vary: X-Lang")
			v2 := lenient
			v2.Version = "v2"
			user := door.Chain().For(doorstep.PerUser(byHeader("X-Who")))
			readAll := func() {
				for _, chain := range []doorstep.Chain{kit.Public(door, lenient), kit.Public(door, v2), user.Cache(lenient)} {
					for _, lang := range []string{"en", "de"} {
						kit.Get(http.StripPrefix("/api", chain.Handler(origin)), page, "X-Who: a", "X-Lang: "+lang)
					}
				}
			}
			readAll()
			if err := c.act(t, door); err != nil {
				t.Fatal(err)
			}
			readAll()
			origin.WantRuns(t, map[bool]int{false: 6, true: 12}[c.outdated])
		})
	}
	kit.Bubble(t, "a write with a parameter that the read ignores", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, IgnoreQuery: []string{"utm_*"}}).Handler(kit.Numbered(0))
		kit.Get(h, "/?id=1&utm_a=x")
		late := door.Chain().Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(200)
			w.Header().Set("X-Late", "1")
		}))
		kit.Do(late, kit.Request("PUT", "/?id=1&utm_a=x")).WantStatus(t, 200, "X-Late:")
		kit.Get(h, "/?id=1").Want(t, 200, "v2")
	})
	kit.Bubble(t, "not a URL", func(t *testing.T, door *doorstep.Door) {
		if door.InvalidateURL(t.Context(), "products/1") == nil {
			t.Error("a relative path was accepted")
		}
		for _, prefix := range []string{"", "products/", "/products?page=2", "/products/*", "/%zz"} {
			if door.InvalidatePrefix(t.Context(), prefix) == nil {
				t.Errorf("%q was accepted as a prefix", prefix)
			}
		}
	})
}

func TestAWriteInvalidatesBeforeItsAnswerAndAfterItsWork(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		chain := kit.Public(door, lenient)
		read := chain.Handler(kit.Numbered(0))
		kit.Get(read, "/")
		early := kit.Start(chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(202)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Second)
		})), kit.Request("PUT", "/?force=1"))
		kit.Get(read, "/").Want(t, 200, "v2")
		early.Wait().WantStatus(t, 202, "Cache-Status: doorstep; fwd=method")
		kit.Get(read, "/").Want(t, 200, "v3")

		cancelled := kit.Start(chain.Handler(heedful(time.Hour)), kit.Request("PUT", "/"))
		cancelled.Cancel()
		cancelled.Wait().WantStatus(t, 500)
		kit.Get(read, "/").Want(t, 200, "v4")
	})
}

// versioned reads its version, takes a second, and only then tags its answer.
func versioned(version *atomic.Int64) *kit.Origin {
	return kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, _ int) {
		read := version.Load()
		time.Sleep(time.Second)
		if read < 0 {
			w.WriteHeader(500)
		}
		doorstep.Tag(r.Context(), "t")
		kit.Say(w, "v", int(read))
	})
}

func TestARunFromBeforeAWriteCannotUndoIt(t *testing.T) {
	for _, background := range []bool{false, true} {
		for _, joins := range []bool{false, true} {
			kit.Bubble(t, fmt.Sprint("background ", background, " joins ", joins), func(t *testing.T, _ *doorstep.Door) {
				door := kit.Door(t, doorstep.Config{SettleTime: doorstep.Off}) // which would hide the fault
				var version atomic.Int64
				version.Store(1)
				h := kit.Public(door, lenient).Handler(versioned(&version))
				if background {
					kit.Get(h, "/")
					kit.Pass(time.Minute)
				}
				early := kit.StartGet(h, "/")
				version.Store(2)
				mustInvalidate(t, door, "t")
				if !joins {
					kit.Pass(time.Second)
				}
				kit.Get(h, "/").Want(t, 200, "v2")
				early.Wait().Want(t, 200, "v1")
				kit.Get(h, "/").Want(t, 200, "v2", "Cache-Status: doorstep; hit")
			})
		}
	}
	kit.Bubble(t, "nor as a stale answer", func(t *testing.T, door *doorstep.Door) {
		var version atomic.Int64
		h := kit.Public(door, lenient).Handler(versioned(&version))
		kit.Get(h, "/")
		version.Store(-1)
		mustInvalidate(t, door, "t")
		kit.Get(h, "/").WantStatus(t, 500)
	})
}

func TestInvalidatingAHotKeyCostsOneRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{SettleTime: doorstep.Off, Check: doorstep.Off})
		var version atomic.Int64
		origin := versioned(&version)
		h := kit.Public(door, kit.Minute).Handler(origin)
		kit.Get(h, "/")
		time.AfterFunc(time.Second, func() { kit.Do(door.Chain().Handler(kit.Numbered(0)), kit.Request("PUT", "/")) })
		kit.Herd(1000, func(i int) (last kit.Reply) {
			for range 10 {
				time.Sleep(time.Duration(200+i%200) * time.Millisecond)
				last = kit.Get(h, "/")
				last.WantStatus(t, 200)
			}
			return last
		})
		origin.WantRuns(t, 1+1)
	})
}

func TestEndlessInvalidationStarvesNobody(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		var version atomic.Int64
		origin := versioned(&version)
		h := kit.Public(door, kit.Minute).Handler(origin)
		var calls []*kit.Call
		for range 50 {
			mustInvalidate(t, door, "t")
			calls = append(calls, kit.StartGet(h, "/"))
			kit.Pass(100 * time.Millisecond)
		}
		for _, call := range calls {
			if reply := call.Wait(); reply.Code != 200 || reply.Took > 2*time.Second {
				t.Errorf("status %d after %v", reply.Code, reply.Took)
			}
		}
		origin.WantRuns(t, 6) // back to back, never side by side
	})
}

func TestOtherTagsCostAnEntryInUseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := kit.Door(t, doorstep.Config{})
		h := kit.Public(door, doorstep.Policy{TTL: time.Hour}).Handler(tagged("t"))
		kit.Get(h, "/used")
		kit.Get(h, "/idle")
		for second := range 200 {
			for i := range 1000 {
				mustInvalidate(t, door, fmt.Sprint(second, "/", i))
			}
			kit.Pass(time.Second)
			kit.Get(h, "/used").Want(t, 200, "v1")
		}
		kit.Get(h, "/idle").Want(t, 200, "v3") // too old to check
		if got := door.Stats().Forgotten; got != 1 {
			t.Errorf("Forgotten is %d, want 1", got)
		}

		burst := make([]string, 200_000)
		for i := range burst {
			burst[i] = fmt.Sprint(i)
		}
		mustInvalidate(t, door, burst...)
		kit.Get(h, "/used").Want(t, 200, "v1")
	})
}

func TestModelOfInvalidation(t *testing.T) {
	for seed := range kit.Seeds(t, 16) {
		synctest.Test(t, func(t *testing.T) {
			model := &kit.Model{Seed: seed, Steps: 100, TTL: []time.Duration{3 * time.Second, time.Hour}[seed/4%2]}
			var config doorstep.Config
			switch seed % 4 {
			case 0, 1:
				config.SettleTime = doorstep.Off // which hides a stale entry after 2 s
			case 2:
				model.Lag = 400 * time.Millisecond
			}
			model.Doors = []*doorstep.Door{kit.Door(t, config)}
			model.Run(t)
		})
	}
}

func TestAFinalSlashDoesNotHideAResponseFromAWrite(t *testing.T) {
	for _, written := range []string{"/p/1", "/p/1/", "/p/1/?force=1"} {
		kit.Bubble(t, written, func(t *testing.T, door *doorstep.Door) {
			origin := kit.Numbered(0)
			h := kit.Public(door, kit.Minute).Handler(origin)
			kit.Get(h, "/p/1")
			kit.Get(h, "/p/1/")
			kit.Get(h, "/p/10/")
			kit.Do(h, kit.Request("PUT", written))
			kit.Get(h, "/p/1").Want(t, 200, "v5")
			kit.Get(h, "/p/1/").Want(t, 200, "v6")
			kit.Get(h, "/p/10/").Want(t, 200, "v3")
		})
	}
}
