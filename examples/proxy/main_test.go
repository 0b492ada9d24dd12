package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

func TestFlagsBuildTheChain(t *testing.T) {
	var runs atomic.Int64
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, " ", runs.Add(1))
	}))
	defer origin.Close()

	for flags, want := range map[string]string{
		"":                    "shop.test 2",
		"-ttl 1h":             "shop.test 1",
		"-rate .001 -burst 1": "Too Many Requests",
	} {
		runs.Store(0)
		o, err := parse(append(strings.Fields(flags), "-origin", origin.URL))
		if err != nil {
			t.Fatal(err)
		}
		h := handler(doortest.NewDoor(t, doorstep.Config{}), o)
		doortest.Get(t, h, "http://shop.test/").Want(200, doorstep.Miss)
		doortest.Get(t, h, "http://shop.test/").WantBody(want)
	}
}

// proxyTo returns the proxy, with the flags, in front of a server for origin.
func proxyTo(t *testing.T, origin http.HandlerFunc, flags ...string) http.Handler {
	server := httptest.NewServer(origin)
	t.Cleanup(server.Close)
	o, err := parse(append(flags, "-origin", server.URL))
	if err != nil {
		t.Fatal(err)
	}
	return handler(doortest.NewDoor(t, doorstep.Config{}), o)
}

func TestCDNCacheControlComesBeforeCacheControl(t *testing.T) {
	h := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("CDN-Cache-Control", r.URL.Query().Get("cdn"))
		w.Header().Set("Cache-Control", r.URL.Query().Get("browser"))
		fmt.Fprint(w, "page")
	})
	for query, second := range map[string]doorstep.Outcome{
		"cdn=max-age=60&browser=no-store": doorstep.Hit,
		"cdn=no-store&browser=max-age=60": doorstep.Miss,
		"cdn=No-Store&browser=max-age=60": doorstep.Miss,
		"cdn=max-age=x&browser=max-age=9": doorstep.Hit,
		"cdn=max-age=x&browser=no-store":  doorstep.Miss,
	} {
		doortest.Get(t, h, "/?"+query).Want(200, doorstep.Miss)
		if got := doortest.Get(t, h, "/?"+query).Want(200, second).Header().Get("Cache-Control"); !strings.HasSuffix(query, "browser="+got) {
			t.Errorf("%s: the browser is told %q", query, got)
		}
	}
}

func TestCompressKeepsOneCopyForAllClients(t *testing.T) {
	page := strings.Repeat("a teapot and a cup; ", 100)
	h := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) }, "-compress", "-ttl", "1h")
	packed := doortest.Get(t, h, "/", "Accept-Encoding: br, gzip").Want(200, doorstep.Miss)
	if coding := packed.Header().Get("Content-Encoding"); coding != "gzip" || packed.Body.Len() > len(page)/4 {
		t.Errorf("got %d bytes in the coding %q", packed.Body.Len(), coding)
	}
	doortest.Get(t, h, "/").Want(200, doorstep.Hit).WantBody(page)
}

func TestABadFlagIsNamed(t *testing.T) {
	for _, flags := range []string{"-origin localhost:3000", "-burst 5", "-ttl -1s", "-max-in-flight -1", "-redis localhost"} {
		args := strings.Fields(flags)
		if _, err := parse(append([]string{"-origin", "http://127.0.0.1:1"}, args...)); err == nil || !strings.Contains(err.Error(), args[0]) {
			t.Errorf("%s: got error %v", flags, err)
		}
	}
}
