// Command stdlib is the smallest complete program with doorstep and http.ServeMux.
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/doorstep/doorstep"
)

func main() { log.Fatal(run()) }

func run() error {
	door, err := doorstep.New(doorstep.Config{})
	if err != nil {
		return err
	}
	defer door.Close()

	log.Print("try: curl -i http://127.0.0.1:8080/time")
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: routes(door), ReadHeaderTimeout: 5 * time.Second}
	return server.ListenAndServe()
}

func routes(door *doorstep.Door) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /time", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "the handler last ran at", time.Now().Format(time.TimeOnly))
	})
	return door.Chain().
		For(doorstep.Public).
		Cache(doorstep.Policy{TTL: 10 * time.Second}).
		Adapt(doorstep.Adaptive{}).
		Handler(mux)
}
