package origin

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/doorstep/doorstep/internal/entry"
)

var grpcWebSuccess = regexp.MustCompile(`(?im)^grpc-status:[ \t]*0+[ \t]*\r?$`)

// grpcWebTrailers returns the content of the frame that ends a gRPC-Web body, or nil if there is none.
func grpcWebTrailers(body []byte) []byte {
	const prefix, trailers, compressed, maxTrailers = 5, 0x80, 0x01, 16 << 10
	for len(body) >= prefix {
		flags, size := body[0], binary.BigEndian.Uint32(body[1:])
		if body = body[prefix:]; uint64(size) > uint64(len(body)) {
			return nil
		}
		switch flags {
		case trailers:
			return body[:size]
		case trailers | compressed:
			unpacked, _ := entry.Unpack(body[:size], maxTrailers) // nil in a coding other than gzip
			return unpacked
		}
		body = body[size:]
	}
	return nil
}

// reportsFailure reports whether a response says that it has failed, as gRPC and GraphQL do with a 200.
func (t text) reportsFailure() bool {
	if status := t.header["Grpc-Status"]; len(status) > 0 {
		return strings.TrimSpace(status[0]) != "0"
	}
	if t.format == grpcWebFormat {
		return !grpcWebSuccess.Match(grpcWebTrailers(t.body))
	}
	// GraphQL servers label their answers in many ways, so the body decides.
	if t.opaque || !beginsLikeJSON(t.body) || !bytes.Contains(t.body, []byte(`"errors"`)) {
		return false
	}
	type object = map[string]json.RawMessage
	var one object
	if json.Unmarshal(t.body, &one) == nil {
		return isSomething(one["errors"])
	}
	var batch []object
	_ = json.Unmarshal(t.body, &batch) // anything else is no GraphQL
	return slices.ContainsFunc(batch, func(o object) bool {
		return isSomething(o["errors"]) && (len(o) == 1 || o["data"] != nil || o["extensions"] != nil)
	})
}

// isSomething reports false for the values with which an API says that there are no errors.
func isSomething(value json.RawMessage) bool {
	switch string(bytes.Join(bytes.Fields(value), nil)) {
	case "", "null", "[]", "{}", `""`, "false", "0":
		return false
	}
	return true
}
