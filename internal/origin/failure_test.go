package origin

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
)

func FuzzHalfAPage(f *testing.F) {
	f.Add("<body><p>a < b</p><")
	f.Add(strings.Repeat("<</htm", 99))
	f.Fuzz(func(t *testing.T, content string) {
		unfinished := func(page string) bool { return text{body: []byte(page), format: htmlFormat}.unfinished() }
		if unfinished("<html>" + content + "</HTML>" + content) {
			t.Errorf("a whole page of %q is in doubt", content)
		}
		if !unfinished("<Html>"+content) && !strings.Contains(strings.ToLower(content), "</html") {
			t.Errorf("half a page of %q passes for whole", content)
		}
	})
}

func FuzzFailures(f *testing.F) {
	f.Add(`"errors":[{"message":"no"}]`)
	f.Add("\x80\x00\x00\x00\x10grpc-status: 0\r\n")
	f.Add("\x81\xff\xff\xff\xff")
	frame := func(flags byte, content string) []byte {
		return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(content))), content...)
	}
	f.Fuzz(func(t *testing.T, message string) {
		fails := func(format format, body []byte) bool { return text{body: body, format: format}.reportsFailure() }
		fails(jsonFormat, []byte(message))
		fails(grpcWebFormat, []byte(message))

		// What a user's text says decides nothing.
		good, _ := json.Marshal(map[string]any{"data": map[string]string{"errors": message}})
		bad, _ := json.Marshal(map[string]any{"data": message, "errors": []string{message}})
		if fails(jsonFormat, good) || !fails(jsonFormat, bad) {
			t.Errorf("%q misled the check of JSON", message)
		}
		good = append(frame(0, message), frame(0x80, "grpc-status: 0\r\n")...)
		bad = append(frame(0, message), frame(0x80, "grpc-status: 10\r\n")...)
		if fails(grpcWebFormat, good) || !fails(grpcWebFormat, bad) {
			t.Errorf("%q misled the check of gRPC-Web", message)
		}
	})
}
