package ctxvalue

import (
	"encoding/binary"
	"math"
	"reflect"
)

// isPlain reports whether v points to nothing else. That is nil, a string, a number, a bool, or a struct or an array of such.
func isPlain(v reflect.Value) bool {
	var buf [128]byte
	_, ok := appendPlain(buf[:0], v)
	return ok
}

// appendPlain appends a text that is equal, in any process, for equal plain values. It reports false for any other.
func appendPlain(dst []byte, v reflect.Value) (_ []byte, ok bool) {
	switch kind := v.Kind(); {
	case kind == reflect.Invalid:
		return append(dst, 0), true
	case kind == reflect.String:
		return appendText(dst, v.String()), true
	case kind == reflect.Bool && v.Bool():
		return append(dst, 1), true
	case kind == reflect.Bool:
		return append(dst, 0), true
	case v.CanInt():
		return binary.AppendVarint(dst, v.Int()), true
	case v.CanUint():
		return binary.AppendUvarint(dst, v.Uint()), true
	case v.CanFloat():
		return binary.AppendUvarint(dst, math.Float64bits(v.Float())), true
	case kind == reflect.Struct:
		return appendEach(dst, v.NumField(), v, reflect.Value.Field)
	case kind == reflect.Array:
		return appendEach(dst, v.Len(), v, reflect.Value.Index)
	case kind == reflect.Interface && !v.IsNil():
		return appendPlain(appendText(dst, v.Elem().Type().String()), v.Elem())
	case kind == reflect.Interface, kind == reflect.Pointer, kind == reflect.Map, kind == reflect.Slice, kind == reflect.Func:
		return append(dst, 0), v.IsNil()
	}
	return dst, false
}

func appendEach(dst []byte, n int, v reflect.Value, part func(reflect.Value, int) reflect.Value) (_ []byte, ok bool) {
	for i := range n {
		if dst, ok = appendPlain(dst, part(v, i)); !ok {
			return dst, false
		}
	}
	return dst, true
}

func appendText(dst []byte, text string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}
