package ctxvalue

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"reflect"
	"strings"
	"sync"
)

// An entry that varies by a value holds the name of its key, so that it can go to other nodes.
// A key cannot be rebuilt from its name, so each process learns the keys from its own
// runs. Until then, an entry from another node that has the name fits no request here.

// Prefix begins the name of every key. No header's name can begin with it.
const Prefix = "@"

// maxKeys bounds the names that are remembered. Forgetting one costs only misses.
const maxKeys = 4096

var registry struct {
	names, keys sync.Map // each key's name, and each name's key

	mu   sync.Mutex // orders changes, and guards size
	size int
}

// nameOf returns the name of a key, unless it cannot have one.
func nameOf(key any) (name string, ok bool) {
	v := reflect.ValueOf(key)
	if !v.Comparable() {
		return "", false
	}
	if known, ok := registry.names.Load(key); ok {
		return known.(string), true
	}
	registry.mu.Lock()
	defer registry.mu.Unlock()
	if known, ok := registry.names.Load(key); ok {
		return known.(string), true
	}
	if registry.size++; registry.size > maxKeys {
		registry.names.Clear()
		registry.keys.Clear()
		registry.size = 1
	}
	name = portableName(v)
	if _, taken := registry.keys.Load(name); taken || name == "" {
		name = fmt.Sprintf("%s%T %s", Prefix, key, rand.Text()) // which no other node will know
	}
	registry.keys.Store(name, key)
	registry.names.Store(key, name)
	return name, true
}

// portableName returns a name that every process gives to the same key, or "" if there is none.
func portableName(key reflect.Value) string {
	content, named := key, key.Type()
	if key.Kind() == reflect.Pointer && !key.IsNil() {
		// The usual key of this kind is &contextKey{"user"}. Any other pointer may lead to something that changes.
		content, named = key.Elem(), named.Elem()
		if content.Kind() == reflect.Struct && content.NumField() == 1 {
			content = content.Field(0)
		}
		if content.Kind() != reflect.String || content.Len() == 0 {
			return ""
		}
	}
	text, ok := appendPlain(appendText(nil, named.PkgPath()), content)
	if !ok {
		return ""
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%s%s %x", Prefix, key.Type(), sum[:12])
}

// KeyType returns the type of the key that has the name, as %T prints it.
func KeyType(name string) string {
	return name[len(Prefix):max(strings.LastIndexByte(name, ' '), len(Prefix))]
}

// AppendValue appends a text that is equal for two contexts that have the same plain value
// under the named key, or other values of one type. It is a hash, since a value may be a secret.
func AppendValue(ctx context.Context, dst []byte, name string) []byte {
	key, known := registry.keys.Load(name)
	if !known {
		return append(dst, rand.Text()...)
	}
	value := ctx.Value(key)
	if value == nil {
		return append(dst, 0)
	}
	var buf [128]byte
	typed := appendText(buf[:0], typeName(value))
	text, ok := appendPlain(typed, reflect.ValueOf(value))
	if !ok {
		text = typed
	}
	sum := sha256.Sum256(text)
	return append(append(dst, 1), sum[:16]...)
}

// MayOutlive reports whether ctx's values under the named keys may all be used after its request has ended.
// Names that are no key's are passed over.
func MayOutlive(ctx context.Context, names []string) bool {
	for _, name := range names {
		if key, known := registry.keys.Load(name); known && !mayOutlive(key, ctx.Value(key)) {
			return false
		}
	}
	return true
}

// Known reports whether this process has the key with the name.
func Known(name string) bool {
	_, known := registry.keys.Load(name)
	return known
}
