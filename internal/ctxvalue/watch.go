// Package ctxvalue decides what the values that a shared run reads from outside its
// context mean for sharing its response.
//
// A plain value becomes part of what the response varies by. A harmless one changes
// nothing. Any other is unknown: it may be a user or a session. No pointer is compared
// or followed to decide that, since what it points to may be pooled, or changing under a lock.
package ctxvalue

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// maxReads bounds the distinct keys of one run. Any more are unknown.
const maxReads = 64

// A Watch collects what one run reads. It is safe for concurrent use, and the zero value is ready.
type Watch struct {
	// Harmless names more types of keys or values, as %T prints them. Set it before use.
	Harmless []string

	mu     sync.Mutex // guards the fields below
	reads  Reads
	rewind func()
}

// Reads is what a run has read.
type Reads struct {
	// Names are those of the keys by whose values the response varies, for [AppendValue].
	Names []string
	// IDs holds each request ID by the name of its key. It counts only if the response repeats it.
	IDs map[string]string
	// Unknown is the type of an unknown value, or "".
	Unknown string
	// Session reports that an unknown value is known to be a session, of which one user may have several.
	Session bool
	// Borrowed reports a value that must not be used after its request has ended.
	Borrowed bool
	// Untracked reports a read that is not in Names, since its key has no name or there were too many.
	Untracked bool
}

// Note records that the run has found value under key.
func (w *Watch) Note(key, value any) {
	class := classify(key, value, w.Harmless)
	if class == lasting {
		return
	}
	name, named := nameOf(key)
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.reads
	known := slices.Contains(r.Names, name)
	switch id, isText := value.(string); {
	case !named, !known && len(r.Names) >= maxReads:
		r.Untracked, class = true, unknown
	case class == requestID && isText:
		if r.IDs == nil {
			r.IDs = map[string]string{}
		}
		r.IDs[name] = id
	case class != requestID && !known:
		r.Names = append(r.Names, name)
	}
	if class >= unknown && r.Unknown == "" {
		r.Unknown = describe(key, value)
	}
	if class == borrowed && w.rewind == nil && !reflect.ValueOf(value).IsZero() && typeName(value) == "*chi.Context" {
		w.rewind = restorer(value)
	}
	r.Session = r.Session || class == session
	r.Borrowed = r.Borrowed || class >= borrowed
}

// restorer returns a function that puts back what a pointer points to now.
func restorer(pointer any) func() {
	live := reflect.ValueOf(pointer).Elem()
	saved := reflect.New(live.Type()).Elem()
	saved.Set(live)
	return func() { live.Set(saved) }
}

// Rewind lets chi before v5 route the request again. Such a router keeps its progress in a context value.
func (w *Watch) Rewind() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rewind != nil {
		w.rewind()
	}
}

// Take returns what has been read so far. Later reads do not change it.
func (w *Watch) Take() Reads {
	w.mu.Lock()
	defer w.mu.Unlock()
	reads := w.reads
	w.reads = Reads{}
	return reads
}

// describe returns the type that best names a value to its program's author. That is
// the key's if the value's, such as []string, belongs to no package.
func describe(key, value any) string {
	if name := typeName(value); strings.Contains(name, ".") || !strings.Contains(typeName(key), ".") {
		return name
	}
	return typeName(key)
}

func typeName(v any) string {
	if v == nil {
		return "nil"
	}
	return reflect.TypeOf(v).String()
}
