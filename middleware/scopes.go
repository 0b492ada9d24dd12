package middleware

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/route"
)

// An entry belongs to one handler behind one chain in one build, since two servers may have
// the same host and path. Every node of a fleet must come to the same name for that. So chains and
// handlers are numbered as the program makes them, each only among those that it looks like.

// thisBuild is a hash of the program's own file. If that cannot be read, the node shares entries with no other.
var thisBuild = sync.OnceValue(func() string {
	path, _ := os.Executable()
	file, err := os.Open(path) //nolint:gosec // our own
	if err != nil {
		return rand.Text()
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return rand.Text()
	}
	return string(sum.Sum(nil))
})

// scopes gives each handler behind a node's chains the beginning of its keys. The zero value is ready.
type scopes struct {
	mu       sync.Mutex
	chains   map[cachekey.Scope]int          // how many chains have had each digest of their settings
	alike    map[likeness][]cachekey.Scope   // of the handlers that cannot be told apart but by their order
	pointers map[pointerUnder]cachekey.Scope // of those that can be known again
}

// A chainID is a chain's settings, and its place among the chains that have the same.
type chainID struct {
	digest cachekey.Scope
	place  int
}

type likeness struct {
	chain    chainID
	typeName string
}

type pointerUnder struct {
	digest  cachekey.Scope
	handler http.Handler
}

func (s *scopes) newChain(digest cachekey.Scope) chainID {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.chains == nil {
		s.chains, s.alike, s.pointers = map[cachekey.Scope]int{}, map[likeness][]cachekey.Scope{}, map[pointerUnder]cachekey.Scope{}
	}
	s.chains[digest]++
	return chainID{digest, s.chains[digest]}
}

// of returns the scope of h behind a chain. late reports that the node is serving. h is then most
// likely one that an adapter makes for each request, so it gets the scope of the first that looked like it.
func (s *scopes) of(chain chainID, h http.Handler, late bool) cachekey.Scope {
	v := reflect.ValueOf(h)
	like := likeness{chain, v.Type().String()}
	if v.Kind() == reflect.Func {
		// A closure's name depends on where the compiler has inlined it.
		if name := runtime.FuncForPC(v.Pointer()).Name(); !strings.Contains(name, ".func") {
			like.typeName = name
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	isPointer, alike := v.Kind() == reflect.Pointer, s.alike[like]
	if isPointer {
		if scope, known := s.pointers[pointerUnder{chain.digest, h}]; known {
			return scope
		}
	}
	if late && len(alike) > 0 && !route.IsRouter(h) {
		return alike[0]
	}
	scope := chain.digest.Narrow(fmt.Sprint(chain.place, " ", like.typeName, " ", len(alike)))
	s.alike[like] = append(alike, scope)
	if isPointer {
		s.pointers[pointerUnder{chain.digest, h}] = scope
	}
	return scope
}
