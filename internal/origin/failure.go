package origin

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// grpcWebSuccess finds the status in the last frame of a gRPC-Web body.
var grpcWebSuccess = regexp.MustCompile(`(?i)grpc-status: *0+\r\n`)

// reportsFailure reports whether a response says that it has failed, as gRPC and GraphQL do with a 200.
func (t text) reportsFailure() bool {
	if status := t.header["Grpc-Status"]; len(status) > 0 {
		return strings.TrimSpace(status[0]) != "0"
	}
	if t.format == grpcWebFormat {
		const lastFrame = 1 << 10
		return !grpcWebSuccess.Match(t.body[max(len(t.body)-lastFrame, 0):])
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
