package middleware_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

// A session shows its token in a header only as that leaves, and only if the handler has used it.
type session struct {
	http.ResponseWriter
	header, token string
	used          atomic.Bool
}

type sessionKey struct{}

func (s *session) WriteHeader(status int) {
	if s.used.Load() {
		s.Header().Set(s.header, "session="+s.token)
	}
	s.ResponseWriter.WriteHeader(status)
}

func tokenOf(r *http.Request) string {
	s := r.Context().Value(sessionKey{}).(*session)
	s.used.Store(true)
	return s.token
}

// visit sends a new visitor's GET, and fails the test if the body holds another's token.
func visit(t *testing.T, h http.Handler, header string, visitor int) kit.Reply {
	t.Helper()
	token := fmt.Sprintf("token%010d", visitor)
	reply := kit.Get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := &session{ResponseWriter: w, header: header, token: token}
		w.Header().Set("Vary", "Cookie")
		h.ServeHTTP(s, r.WithContext(context.WithValue(r.Context(), sessionKey{}, s)))
	}), "/")
	if body := reply.Body.String(); strings.HasPrefix(body, "token") && body != token {
		t.Errorf("visitor %d got %s", visitor, body)
	}
	return reply
}

func TestATokenThatShowsLateReachesNobodyElse(t *testing.T) {
	for _, header := range []string{"Set-Cookie", "X-Request-Id"} {
		for _, status := range []int{200, 500} {
			kit.Bubble(t, fmt.Sprint(header, status), func(t *testing.T, door *doorstep.Door) {
				h := kit.Public(door, kit.Minute).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(time.Second)
					w.Header().Set("Cache-Control", "max-age=60")
					token := tokenOf(r)
					w.WriteHeader(status)
					kit.Say(w, token)
				}))
				kit.Herd(4, func(i int) kit.Reply { return visit(t, h, header, i) })
				visit(t, h, header, 4).Want(t, status, "token0000000004")
			})
		}
	}
}

func TestARefreshStoresNoToken(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, lenient).Handler(kit.NewOrigin(func(w http.ResponseWriter, r *http.Request, run int) {
			if run == 1 {
				kit.Say(w, "sold out")
			} else {
				kit.Say(w, tokenOf(r))
			}
		}))
		visit(t, h, "Set-Cookie", 0)
		kit.Pass(lenient.TTL)
		visit(t, h, "Set-Cookie", 9).Want(t, 200, "sold out") // whose refresh, in the background, finds that it needs a session
		kit.Pass(time.Second)
		for i := 1; i < 4; i++ {
			visit(t, h, "Set-Cookie", i).Want(t, 200, fmt.Sprintf("token%010d", i))
			kit.Pass(time.Second)
		}
	})
}

func TestADryRunPredictsWhatALiveChainDoes(t *testing.T) {
	kit.Bubble(t, "a late cookie", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, kit.Minute).DryRun(true).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			token := tokenOf(r)
			w.WriteHeader(http.StatusOK)
			w.(http.Flusher).Flush()
			kit.Say(w, token)
		}))
		for i := range 3 {
			visit(t, h, "Set-Cookie", i)
		}
		if dry := door.Stats().DryRun; dry.Runs != 3 {
			t.Errorf("got %+v, want no hit", dry)
		}
	})
	kit.Bubble(t, "the handler's gzip", func(t *testing.T, door *doorstep.Door) {
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, Compress: true}).DryRun(true).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(w)
			_, _ = packer.Write([]byte(longText))
			_ = packer.Close()
		}))
		kit.Get(h, "/", "Accept-Encoding: gzip")
		kit.Get(h, "/", "Accept-Encoding: gzip")
		if dry := door.Stats().DryRun; dry.Hits != 1 || dry.Mismatches != 0 {
			t.Errorf("got %+v, want a hit and no mismatch", dry)
		}
	})
}

func TestAnOuterHeaderOfManyPiecesCountsAsRepeated(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		origin := kit.Numbered(0)
		h := kit.Public(door, kit.Minute).Handler(origin)
		for i := range 2 {
			kit.Get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Request-Id", strings.Repeat(fmt.Sprint("piece000", i, "-"), 5000))
				h.ServeHTTP(w, r)
			}), "/")
		}
		origin.WantRuns(t, 2)
	})
}
