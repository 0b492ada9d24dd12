package redisstore

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/invalidation"
)

// docs/fleet.md describes the format.
const (
	formatVersion = 1
	// idSize covers the version and the checksum, which also tell one entry from another.
	idSize = 1 + 8
	// maxDuration keeps sums of an entry's durations from overflowing.
	maxDuration = 1 << 62
)

var errCorrupt = errors.New("a corrupt entry, or one in an unknown format")

type encoder []byte

func (e *encoder) number(n uint64) { *e = binary.AppendUvarint(*e, n) }
func (e *encoder) count(n int)     { e.number(uint64(n)) }
func (e *encoder) text(s string)   { e.count(len(s)); *e = append(*e, s...) }

func (e *encoder) texts(list []string) {
	e.count(len(list))
	for _, s := range list {
		e.text(s)
	}
}

func encode(res *entry.Response, at stamp) string {
	e := make(encoder, idSize, 512+len(res.Body))
	e.number(at.epoch)
	e.number(at.number)
	e.number(uint64(res.GeneratedAt.UnixMicro()))
	for _, d := range [...]time.Duration{res.Fresh, res.WhileRevalidate, res.IfError, res.EvictAfter} {
		e.number(uint64(d))
	}
	e.count(len(res.Tags))
	for _, tag := range res.Tags {
		e.number(uint64(tag))
	}
	e.texts(res.Vary)
	e.text(res.Variant)
	e.count(res.Status)
	fields := slices.Clip(res.Fields)
	if res.ETag != "" {
		fields = append(fields, entry.Field{Name: "Etag", Values: []string{res.ETag}})
	}
	e.count(len(fields))
	for _, f := range fields {
		e.text(f.Name)
		e.texts(f.Values)
	}
	e.count(res.Own)
	e = append(e, res.Body...)

	e[0] = formatVersion
	binary.BigEndian.PutUint64(e[1:], xxhash.Sum64(e[idSize:]))
	return string(e)
}

// A decoder returns zeros once it has failed.
type decoder struct {
	rest   string
	failed bool
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint([]byte(d.rest[:min(len(d.rest), binary.MaxVarintLen64)]))
	if size <= 0 {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) upTo(limit uint64) uint64 { return d.check(d.number(), limit) }

// check returns n, or fails if that is above limit.
func (d *decoder) check(n, limit uint64) uint64 {
	if n > limit {
		*d = decoder{failed: true}
		return 0
	}
	return n
}

// count reads the length of a list or a text. Each element takes at least a byte.
func (d *decoder) count() int {
	n := d.number()
	return int(d.check(n, uint64(len(d.rest))))
}

// text copies, so that an entry does not keep the whole reply alive.
func (d *decoder) text() string {
	n := d.count()
	s := strings.Clone(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

func decodeList[T any](d *decoder, element func() T) []T {
	n := d.count()
	if n == 0 {
		return nil
	}
	list := make([]T, 0, min(n, 64))
	for len(list) < n && !d.failed {
		list = append(list, element())
	}
	return list
}

func decode(data string) (res entry.Response, at stamp, _ error) {
	if len(data) < idSize || data[0] != formatVersion ||
		binary.BigEndian.Uint64([]byte(data[1:idSize])) != xxhash.Sum64String(data[idSize:]) {
		return res, at, errCorrupt
	}
	d := &decoder{rest: data[idSize:]}
	at = stamp{d.number(), d.number()}
	res.GeneratedAt = time.UnixMicro(int64(d.number()))
	for _, field := range [...]*time.Duration{&res.Fresh, &res.WhileRevalidate, &res.IfError} {
		*field = time.Duration(d.upTo(maxDuration - 1))
	}
	res.EvictAfter = time.Duration(d.upTo(maxDuration))
	res.Tags = decodeList(d, func() invalidation.Tag { return invalidation.Tag(d.number()) })
	res.Vary = decodeList(d, d.text)
	res.Variant = d.text()
	res.Status = int(d.upTo(999))
	res.Fields = decodeList(d, func() entry.Field { return entry.Field{Name: d.text(), Values: decodeList(d, d.text)} })
	res.Own = int(d.upTo(uint64(len(res.Fields))))
	if d.failed || res.Status < 200 {
		return entry.Response{}, stamp{}, errCorrupt
	}
	res.Body = []byte(d.rest)
	return res, at, nil
}
