package redisstore

import (
	"encoding/binary"
	"net/http/httptest"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/doorstep/doorstep/internal/inval"
	"github.com/doorstep/doorstep/internal/rules"
	"github.com/doorstep/doorstep/internal/store"
)

var sample = store.Response{
	Status:   200,
	Fields:   []store.Field{{Name: "X-Two", Values: []string{"a", ""}}, {Name: "Content-Type"}, {Name: "Etag", Values: []string{`"1"`}}},
	Own:      2,
	Body:     []byte("body\x00"),
	Born:     time.UnixMicro(1_700_000_000_000_000),
	Lifetime: rules.Lifetime{Fresh: time.Minute, WhileRevalidate: time.Second, IfError: time.Hour},
	Keep:     time.Minute + time.Hour,
	Vary:     []string{"Accept"},
	Variant:  "\x00\x00\x00\x00",
	Tags:     []inval.Tag{inval.Named("products"), inval.URL("/products", "page=2")},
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
		store.NewEntry(res, 0, nil).Serve(httptest.NewRecorder(), httptest.NewRequest("GET", "/", nil), store.Delivery{Conditional: true})
	})
}
