package intercept

import (
	"net/http"
	"reflect"
	"slices"
	"sync"
)

// Outer returns a copy of the header that outer middleware has set, or nil if it is empty.
// held reports that a writer on the way holds the response back, so that what such
// middleware adds as the header leaves will not be seen.
func Outer(w http.ResponseWriter) (h http.Header, held bool) {
	if own := w.Header(); len(own) > 0 {
		h = own.Clone()
	}
	for {
		if holder, ok := w.(*Writer); ok && holder.Hold > 0 {
			held = true
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			break
		}
		w = wrapper.Unwrap()
	}
	if reflect.TypeOf(w).String() != "*http.timeoutWriter" {
		return h, held
	}
	hidden := behindTimeout(reflect.ValueOf(w).Elem())
	for name, values := range hidden {
		if h == nil {
			h = http.Header{}
		}
		h[name] = slices.Concat(values, h[name])
	}
	return h, true
}

// behindTimeout returns the header outside an [http.TimeoutHandler], which gives its handler an
// empty one. A CSRF cookie or a nonce there must keep a page from being shared, and
// net/http has no way to ask, so this reads the writer's own fields.
func behindTimeout(writer reflect.Value) http.Header {
	mu, err, outer := field[sync.Mutex](writer, "mu"), field[error](writer, "err"), field[http.ResponseWriter](writer, "w")
	if mu != nil && err != nil && outer != nil {
		mu.Lock() // which the time-out takes before it answers
		defer mu.Unlock()
		if *err == nil {
			h, _ := Outer(*outer)
			return h
		}
	}
	return http.Header{"Vary": {"Cookie"}} // there is no telling, so a session is assumed
}

func field[T any](of reflect.Value, name string) *T {
	if f := of.FieldByName(name); f.IsValid() && f.Type() == reflect.TypeFor[T]() {
		return (*T)(f.Addr().UnsafePointer())
	}
	return nil
}
