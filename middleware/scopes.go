package middleware

import (
	"crypto/rand"
	"crypto/sha256"
	"io"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/route"
)

// Two handlers may serve the same host and path, as on two servers of one program. So each key
// begins with a scope, which names one handler behind one chain in one build. Every node of a fleet
// must compute the same scope, so chains and handlers are numbered in the order in which they are made.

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
	made     map[cachekey.Scope]int          // how many scopes have been made within each
	first    map[typeBehind]firstHandler     // the first handler of each type behind each chain
	pointers map[pointerUnder]cachekey.Scope // a pointer that is wrapped twice keeps its scope
}

type typeBehind struct {
	group cachekey.Scope
	typ   reflect.Type
}

type firstHandler struct {
	scope  cachekey.Scope
	source string // its file and line, if it is a closure
}

type pointerUnder struct {
	digest  cachekey.Scope
	handler http.Handler
}

// newChain returns the scope of a new chain whose settings have the digest.
func (s *scopes) newChain(digest cachekey.Scope) cachekey.Scope {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.made == nil {
		s.made, s.first, s.pointers = map[cachekey.Scope]int{}, map[typeBehind]firstHandler{}, map[pointerUnder]cachekey.Scope{}
	}
	return s.nextLocked(digest)
}

func (s *scopes) nextLocked(within cachekey.Scope) cachekey.Scope {
	s.made[within]++
	return within.Narrow(strconv.Itoa(s.made[within]))
}

// of returns the scope of h behind a chain. late reports that the node is serving. An adapter has then
// most likely made h for one request, so h gets the scope of the first handler of its type and source.
//
// The first requests can overlap, so that an adapter makes several before the node is serving.
// adapted is the scope to use in place of the other if h turns out to be under gin or echo.
func (s *scopes) of(ru *rules, h http.Handler, late bool) (scope, adapted cachekey.Scope) {
	v := reflect.ValueOf(h)
	like := typeBehind{ru.chain, v.Type()}
	var source string
	if v.Kind() == reflect.Func {
		// A named function keeps its scope when routes are added. A closure's name depends on where it was inlined.
		if f := runtime.FuncForPC(v.Pointer()); strings.Contains(f.Name(), ".func") {
			file, line := f.FileLine(v.Pointer())
			source = file + ":" + strconv.Itoa(line)
		} else {
			like.group = ru.chain.Narrow(f.Name())
		}
	}
	var pointer pointerUnder
	if v.Kind() == reflect.Pointer {
		pointer = pointerUnder{ru.keys.Digest, h}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if scope, known := s.pointers[pointer]; known {
		return scope, scope
	}
	first, seen := s.first[like]
	if seen && late && !route.IsRouter(h) {
		scope = first.scope
		if source != first.source { // a number would depend on the order of requests, which differs between nodes
			scope = ru.chain.Narrow(source)
		}
		return scope, scope
	}
	scope = s.nextLocked(like.group)
	if !seen {
		s.first[like] = firstHandler{scope, source}
	}
	if pointer.handler != nil {
		s.pointers[pointer] = scope
	}
	if source != "" && source == first.source {
		return scope, first.scope
	}
	return scope, scope
}
