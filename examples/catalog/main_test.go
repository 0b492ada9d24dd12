package main

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"testing"
)

// A printout hands on each thing that is written to it.
type printout chan string

func (p printout) Write(text []byte) (int, error) {
	p <- string(text)
	return len(text), nil
}

func TestOperatorsHaveAPortOfTheirOwn(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, stopped := make(printout), make(chan error, 1)
	go func() {
		stopped <- run(ctx, options{listen: "127.0.0.1:0", admin: "127.0.0.1:0", sqlite: ":memory:"}, printed, quiet)
	}()
	var urls []string
	select {
	case text := <-printed:
		urls = regexp.MustCompile(`http://[\d.]+:\d+`).FindAllString(text, -1)
	case err := <-stopped:
		t.Fatal(err)
	}

	public, private := urls[0], urls[len(urls)-1]
	for url, want := range map[string]int{
		public + "/products/7": 200, public + "/metrics": 404, public + "/door/": 404,
		private + "/products/7": 404, private + "/metrics": 200, private + "/door/": 200,
	} {
		res, err := http.Get(url) //nolint:gosec // the test's own server
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(res.Body)
		_ = res.Body.Close()
		if err != nil || res.StatusCode != want {
			t.Errorf("%s: got %d %.80s and the error %v, want %d", url, res.StatusCode, body, err, want)
		}
	}
	stop()
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}

func TestOnlyALocalOperatorMayAct(t *testing.T) {
	for _, c := range []struct {
		peer, host string
		want       bool
	}{
		{"127.0.0.1:9", "127.0.0.1:8081", true},
		{"[::1]:9", "[::1]:8081", true},
		{"127.0.0.1:9", "LocalHost", true},
		{"127.0.0.1:9", "localhost.example.com:8081", false},
		{"192.0.2.1:9", "localhost:8081", false},
	} {
		if got := isLocal(&http.Request{RemoteAddr: c.peer, Host: c.host}); got != c.want {
			t.Errorf("from %s to %s: got %t", c.peer, c.host, got)
		}
	}
}
