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

func TestABadFlagIsNamed(t *testing.T) {
	for _, flags := range []string{"-origin localhost:3000", "-burst 5", "-ttl -1s", "-max-in-flight -1", "-redis localhost"} {
		args := strings.Fields(flags)
		if _, err := parse(append([]string{"-origin", "http://127.0.0.1:1"}, args...)); err == nil || !strings.Contains(err.Error(), args[0]) {
			t.Errorf("%s: got error %v", flags, err)
		}
	}
}
