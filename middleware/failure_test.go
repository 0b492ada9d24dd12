package middleware_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

// frame returns one frame of a gRPC-Web body.
func frame(flags byte, content string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(content)))) + content
}

func TestAFailureThatComesWithA200IsNotShared(t *testing.T) {
	const grpcWeb, json = "Content-Type: application/grpc-web+proto", "Content-Type: application/json"
	for name, c := range map[string]struct {
		body, header string
		shared       bool
	}{
		"half a page":                {"<!doctype html><html lang=en><body><ul><li>", "Content-Type: text/html; charset=utf-8", false},
		"half a page, in capitals":   {"<HTML><BODY>", "", false},
		"half a page, gzipped":       {gzipped("<html><body>"), "Content-Encoding: gzip", false},
		"a page":                     {"<html></HTML >" + strings.Repeat("<!-- timings -->", 99), "", true},
		"a fragment":                 {"<ul><li>one", "Content-Type: text/html", true},
		"text about HTML":            {"<html> opens a page", "Content-Type: text/plain", true},
		"GraphQL's errors":           {`{"errors":[{"message":"PersistedQueryNotFound"}]}`, json, false},
		"errors beside data":         {` {"data":{"a":null}, "errors" : [{}]}`, "Content-Type: application/graphql-response+json", false},
		"errors in a batch":          {`[{"data":1},{"errors":[{}]}]`, "", false},
		"errors, gzipped":            {gzipped(`{"errors":[{}]}`), "Content-Encoding: gzip", false},
		"no errors":                  {`{"data":1,"errors":[ ]}`, json, true},
		"errors further down":        {`{"data":{"errors":[1]},"text":"\"errors\""}`, json, true},
		"a list that counts errors":  {`[{"job":7,"errors":3}]`, json, true},
		"a gRPC status":              {"x", "Grpc-Status: 14", false},
		"a gRPC success":             {"x", "Grpc-Status: 0", true},
		"a gRPC-Web status":          {frame(0, "x") + frame(0x80, "grpc-status: 14\r\n"), grpcWeb, false},
		"a message like a success":   {frame(0, "\ngrpc-status: 0\r\n") + frame(0x80, "grpc-status:14\r\n"), grpcWeb, false},
		"gRPC-Web without its end":   {frame(0, "x"), grpcWeb, false},
		"a gRPC-Web success":         {frame(0, "x") + frame(0x80, "a: b\r\nGrpc-Status:0\r\n"), grpcWeb, true},
		"a success, gzipped":         {frame(0, "x") + frame(0x81, gzipped("grpc-status: 0\r\n")), grpcWeb, true},
		"text that begins like JSON": {`[2026-01-02] a 27" screen`, "", false},
		"the same, said to be text":  {`[2026-01-02] a 27" screen`, "Content-Type: text/plain", true},
	} {
		everyWay(t, name, func(t *testing.T, serve crowd) {
			origin := answering(func(*http.Request) string { return c.body }, cmp.Or(c.header, "X-Own: 1"))
			requests := make([]*http.Request, 6)
			for i := range requests {
				requests[i] = get("/", "Accept-Encoding: gzip")
			}
			for _, reply := range serve(doorstep.Config{}, cachedPublicly(origin), requests...) {
				reply.Want(t, 200, c.body) // and never a 503
			}
			origin.WantRuns(t, map[bool]int{true: 1, false: len(requests)}[c.shared])
		})
	}
}

func TestReadOnlyDoesNotWaitForTheEndOfAStream(t *testing.T) {
	for _, mediaType := range []string{"application/connect+proto", "application/grpc", "Application/GRPC-web+json"} {
		kit.Bubble(t, mediaType, func(t *testing.T, door *doorstep.Door) {
			body, client := io.Pipe()
			defer time.AfterFunc(time.Minute, func() { _ = client.Close() }).Stop()
			r := httptest.NewRequest(http.MethodPost, "/", body)
			r.Header.Set("Content-Type", mediaType)
			if reply := kit.Do(kit.Public(door, kit.Minute).ReadOnly().Handler(kit.Numbered(0)), r); reply.Took > 0 || reply.Body.String() != "v1" {
				t.Errorf("got %q after %v", reply.Body, reply.Took)
			}
		})
	}
}

func TestRangesFromAMissAndAHitJoin(t *testing.T) {
	kit.WithDoor(t, func(t *testing.T, door *doorstep.Door) {
		modified := time.Now().Add(-time.Hour)
		h := kit.Public(door, doorstep.Policy{TTL: time.Minute, Compress: true}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "a.txt", modified, strings.NewReader(longText))
		}))
		first := kit.Get(h, "/", "Accept-Encoding: gzip", "Range: bytes=0-9")
		first.Want(t, 206, longText[:10])
		kit.Get(h, "/", "Accept-Encoding: gzip")
		rest := kit.Get(h, "/", "Accept-Encoding: gzip", "Range: bytes=10-", "If-Range: "+first.Field("Last-Modified"))
		if rest.Code != 200 {
			rest.Want(t, 206, longText[10:])
		}
	})
}

func TestCompressKeepsAHandlersGzipThatMustNotChange(t *testing.T) {
	for _, header := range []string{"Content-Digest: sha-256=:AAAA:", "Repr-Digest: sha-256=:AAAA:", "Cache-Control: max-age=60, No-Transform"} {
		everyWay(t, header, func(t *testing.T, serve crowd) {
			packed := gzipped(longText)
			origin := answering(func(*http.Request) string { return packed }, "Content-Encoding: gzip", header)
			for _, reply := range serve(doorstep.Config{}, func(door *doorstep.Door) http.Handler {
				return kit.Public(door, doorstep.Policy{TTL: time.Minute, Compress: true}).Handler(origin)
			}, get("/", "Accept-Encoding: gzip"), get("/", "Accept-Encoding: gzip"), get("/")) {
				reply.Want(t, 200, packed, "Content-Encoding: gzip", header)
			}
		})
	}
}
