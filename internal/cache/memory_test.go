package cache

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
	"github.com/doorstep/doorstep/internal/route"
)

var tag = invalidation.Named("t")

func withMemory(t *testing.T, test func(*testing.T, *Memory)) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(new(invalidation.Log), 64<<10, 2)
		defer m.Close()
		test(t, m)
	})
}

func speaking(language string) *cachekey.Request {
	return &cachekey.Request{Request: &http.Request{Header: http.Header{"Language": {language}}}, Keys: cachekey.New(cachekey.Settings{})}
}

// begin returns the change that a run which begins now will make. Its entry is fresh
// for a minute, and is then served for another while it is refreshed, and a third for errors.
func begin(m *Memory, language, body string) Change {
	s, vary := speaking(language), []string{"Language"}
	res := entry.Response{
		Status: http.StatusOK, Body: []byte(body), GeneratedAt: time.Now(), Tags: []invalidation.Tag{tag},
		Lifetime:   httpcache.Lifetime{Fresh: time.Minute, WhileRevalidate: time.Minute, IfError: 2 * time.Minute},
		EvictAfter: 3 * time.Minute, Vary: vary, Variant: string(s.AppendVariant(nil, vary)),
	}
	return Change{Request: s, Began: time.Now(), Entry: entry.New(res, m.log.Seq(), new(route.Route))}
}

func wantBody(t *testing.T, m *Memory, language, want string) {
	t.Helper()
	var got string
	if e := m.Find([]byte("k"), speaking(language)).Entry; e != nil {
		got = string(e.Body)
	}
	if got != want {
		t.Errorf("got %q for %s, want %q", got, language, want)
	}
}

func TestAnEntryAges(t *testing.T) {
	withMemory(t, func(t *testing.T, m *Memory) {
		m.Apply("k", begin(m, "en", "v1"))
		for _, want := range []string{"true true true", "false true true", "false false true", "false false false"} {
			found := m.Find([]byte("k"), speaking("en"))
			if got := fmt.Sprint(found.Fresh(), found.CanServeStale(), found.CanServeOnError()); got != want {
				t.Errorf("at %v: fresh, servable and good for errors are %s, want %s", found.Age, got, want)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestALateRunChangesNothing(t *testing.T) {
	withMemory(t, func(t *testing.T, m *Memory) {
		invalidated := begin(m, "en", "v1")
		m.log.Apply(invalidation.Now(), invalidation.Events(invalidation.Hard, tag))
		overtaken := begin(m, "en", "v2")
		time.Sleep(time.Second)
		if !m.Apply("k", begin(m, "en", "v3")) || m.Apply("k", invalidated) || m.Apply("k", overtaken) {
			t.Error("want only the latest run stored")
		}
		wantBody(t, m, "en", "v3")
		m.log.Apply(invalidation.Now(), invalidation.Events(invalidation.Hard, tag))
		wantBody(t, m, "en", "")
	})
}

func TestTheLeastUsedVariantMakesRoom(t *testing.T) {
	withMemory(t, func(t *testing.T, m *Memory) {
		m.Apply("k", begin(m, "en", "hello"))
		m.Apply("k", begin(m, "de", "hallo"))
		wantBody(t, m, "en", "hello")
		m.Apply("k", begin(m, "fr", "salut"))
		wantBody(t, m, "de", "")
		wantBody(t, m, "en", "hello")
		wantBody(t, m, "fr", "salut")
	})
}

func TestHitForPassReplacesOneVariantForATime(t *testing.T) {
	withMemory(t, func(t *testing.T, m *Memory) {
		m.Apply("k", begin(m, "en", "hello"))
		m.Apply("k", begin(m, "de", "hallo"))
		m.Apply("k", Change{Request: speaking("en"), Pass: PassShared})
		wantBody(t, m, "en", "")
		wantBody(t, m, "de", "hallo")
		for _, want := range []bool{true, false} {
			if got := m.Find([]byte("k"), speaking("en")).Pass() != NoPass; got != want {
				t.Errorf("got hit-for-pass %v", got)
			}
			time.Sleep(httpcache.HitForPassPeriod)
		}
	})
}

func TestMemoryKeepsToItsLimitAndFreesWhatExpires(t *testing.T) {
	withMemory(t, func(t *testing.T, m *Memory) {
		for i := range 1000 {
			m.Apply(fmt.Sprint(i), begin(m, "en", "v1"))
		}
		if bytes, evictions := m.Usage(); bytes > 64<<10 || bytes < 56<<10 || evictions < 800 {
			t.Errorf("%d bytes are held after %d evictions", bytes, evictions)
		}
		time.Sleep(10 * time.Minute)
		if bytes, _ := m.Usage(); bytes != 0 {
			t.Errorf("%d bytes are held of entries that have expired", bytes)
		}
	})
}

func TestAHotKeyFollowsItsReplacementAndOutlastsAFlood(t *testing.T) {
	withMemory(t, func(t *testing.T, m *Memory) {
		request := speaking("en")
		read := func(times int, want string) {
			t.Helper()
			for range times {
				found := m.Find([]byte("k"), request)
				if found.Entry == nil || string(found.Entry.Body) != want {
					t.Fatalf("found %+v, want %q", found.Entry, want)
				}
				m.CountRead(found)
			}
		}
		for _, body := range []string{"v1", "v2"} {
			m.Apply("k", begin(m, "en", body))
			read(2*hotReads, body)
		}
		for i := range 500 {
			m.Apply(fmt.Sprint(i), begin(m, "en", "cold"))
			read(hotSample, "v2")
		}
		m.Apply("k", Change{Request: request, Pass: PassShared})
		wantBody(t, m, "en", "")
	})
}
