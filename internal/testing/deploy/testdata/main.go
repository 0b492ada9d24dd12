// Command main is a node of the released version. Its arguments are Redis's address and its own.
package main

import (
	"log"
	"net/http"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/doorstep/doorstep/internal/testing/deploy"
)

func main() {
	door, err := deploy.Join(redis.NewClient(&redis.Options{Addr: os.Args[1]}))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.ListenAndServe(os.Args[2], deploy.Service(door, "old")))
}
