package intercept_test

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/doorstep/doorstep/internal/intercept"
)

func TestAHeldResponseIsAsItStoodAtItsStatus(t *testing.T) {
	for name, late := range map[string]func(http.Header){
		"nothing":          func(http.Header) {},
		"a new field":      func(h http.Header) { h.Set("C", "3") },
		"a further value":  func(h http.Header) { h.Add("A", "3") },
		"a value in place": func(h http.Header) { h["A"][1] = "3" },
		"a deletion":       func(h http.Header) { h.Del("A") },
		"an exchange":      func(h http.Header) { h.Del("Date"); h["C"] = nil },
	} {
		var clients []*httptest.ResponseRecorder
		bodies := []string{strings.Repeat("long", 8<<10), "first", "2", ""}
		for _, body := range bodies { // each takes over the memory of the one before
			client := httptest.NewRecorder()
			w := &intercept.Writer{Client: client, Hold: 1 << 20}
			w.Header()["A"], w.Header()["Date"] = []string{"1", body}, nil
			w.WriteHeader(http.StatusCreated)
			late(w.Header())
			_, _ = w.Write([]byte(body))
			w.Finish()
			clients = append(clients, client)
		}
		for i, client := range clients {
			want := http.Header{"A": {"1", bodies[i]}, "Date": nil}
			if client.Code != http.StatusCreated || client.Body.String() != bodies[i] || !reflect.DeepEqual(client.Header(), want) {
				t.Errorf("%s, response %d: got %d %.20q %.20q", name, i, client.Code, client.Header(), client.Body)
			}
		}
	}
}
