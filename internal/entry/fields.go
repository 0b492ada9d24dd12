package entry

import (
	"slices"
	"strings"
	"sync/atomic"
)

// A Field is one response header.
type Field struct {
	Name   string
	Values []string
}

const (
	maxLists    = 32
	maxListSize = 2 << 10
)

// fieldLists lets a policy's entries share their headers, which are mostly the same for a
// whole route. A list that comes twice in a row is kept for good, while there is room.
type fieldLists struct {
	kept   [maxLists]atomic.Pointer[[]Field]
	latest atomic.Pointer[[]Field]
}

// intern returns a list equal to fields, and whether it is one of those kept.
func (l *fieldLists) intern(fields []Field) (_ []Field, shared bool) {
	equal := func(list *[]Field) bool {
		return list != nil && slices.EqualFunc(*list, fields, func(a, b Field) bool { return a.Name == b.Name && slices.Equal(a.Values, b.Values) })
	}
	for i := range l.kept {
		list := l.kept[i].Load()
		if equal(list) {
			return *list, true
		}
		if list != nil {
			continue
		}
		if list = l.latest.Load(); equal(list) && l.kept[i].CompareAndSwap(nil, list) {
			return *list, true
		}
		break
	}
	list := compact(fields)
	if sizeOf(list) <= maxListSize {
		l.latest.Store(&list)
	}
	return list, false
}

func sizeOf(fields []Field) (n int) {
	for _, f := range fields {
		n += fieldOverhead + len(f.Name)
		for _, v := range f.Values {
			n += valueOverhead + len(v)
		}
	}
	return n
}

// compact returns a copy of fields in three allocations that have no room to spare. A value that
// is part of a larger string, as r.URL.Path is of the request line, would keep all of that alive.
func compact(fields []Field) []Field {
	lines, size := 0, 0
	for _, f := range fields {
		lines, size = lines+len(f.Values), size+len(f.Name)
		for _, v := range f.Values {
			size += len(v)
		}
	}
	var text strings.Builder
	text.Grow(size)
	move := func(s string) string {
		text.WriteString(s)
		return text.String()[text.Len()-len(s):]
	}
	copies, values := make([]Field, len(fields)), make([]string, lines)
	for i, f := range fields {
		n := len(f.Values)
		copies[i], values = Field{move(f.Name), values[:n:n]}, values[n:]
		for j, v := range f.Values {
			copies[i].Values[j] = move(v)
		}
	}
	return copies
}
