package redisstore

import (
	"encoding/binary"
	"net/http/httptest"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/entry"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/invalidation"
)

var sample = entry.Response{
	Status:      200,
	Fields:      []entry.Field{{Name: "X-Two", Values: []string{"a", ""}}, {Name: "Content-Type"}, {Name: "Etag", Values: []string{`"1"`}}},
	Own:         2,
	Body:        []byte("body\x00"),
	GeneratedAt: time.UnixMicro(1_700_000_000_000_000),
	Lifetime:    httpcache.Lifetime{Fresh: time.Minute, WhileRevalidate: time.Second, IfError: time.Hour},
	EvictAfter:  time.Minute + time.Hour,
	Vary:        []string{"Accept"},
	Variant:     "\x00\x00\x00\x00",
	Tags:        []invalidation.Tag{invalidation.Named("products"), invalidation.URL("/products", "page=2")},
}

// The file must never be regenerated: every later release has to read it, tags included.
func TestFormatVersion1(t *testing.T) {
	stored, err := os.ReadFile("testdata/entry.v1")
	if err != nil {
		t.Fatal(err)
	}
	res, at, err := decode(string(stored))
	if err != nil || at != (stamp{7, 9}) || !reflect.DeepEqual(res, sample) {
		t.Errorf("decoded %+v at %v, error %v", res, at, err)
	}
	if encode(&sample, stamp{7, 9}) != string(stored) {
		t.Error("the encoding has changed")
	}
	for cut := range len(stored) {
		if _, _, err := decode(string(stored[:cut])); err == nil {
			t.Errorf("its first %d bytes were accepted", cut)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(encode(&sample, stamp{7, 9})[idSize:]))
	f.Fuzz(func(t *testing.T, payload []byte) {
		// With a true checksum, or nothing would get past it.
		data := binary.BigEndian.AppendUint64([]byte{formatVersion}, xxhash.Sum64(payload))
		res, at, err := decode(string(append(data, payload...)))
		if err != nil {
			return
		}
		again, _, err := decode(encode(&res, at))
		if err != nil || !reflect.DeepEqual(again, res) || res.Usable() < 0 {
			t.Errorf("%+v came back as %+v, error %v", res, again, err)
		}
		w := httptest.NewRecorder()
		entry.New(res, 0, nil).Start(w, &cachekey.Request{Request: httptest.NewRequest("GET", "/", nil), Conditional: true}, 0, "", new(entry.BodyBudget)).Send(w)
	})
}
