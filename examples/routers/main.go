// Command routers serves one small shop under gin, echo or gorilla/mux. To use
// doorstep with one of them, copy from the file that has its name.
//
//	go run ./examples/routers -router echo
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/doorstep/doorstep"
)

var routers = map[string]struct {
	config doorstep.Config
	routes func(shop) http.Handler
}{
	"gin":     {routes: ginRoutes},
	"echo":    {routes: echoRoutes},
	"gorilla": {routes: gorillaRoutes, config: doorstep.Config{Route: gorillaRoute}},
}

func main() {
	name := flag.String("router", "gin", "gin, echo or gorilla")
	listen := flag.String("listen", "127.0.0.1:8080", "the `address` to listen on")
	flag.Parse()
	log.Fatal(run(*name, *listen))
}

func run(name, listen string) error {
	router, ok := routers[name]
	if !ok {
		return fmt.Errorf("-router is %q; give gin, echo or gorilla", name)
	}
	door, err := doorstep.New(router.config)
	if err != nil {
		return err
	}
	defer door.Close()

	server := &http.Server{Addr: listen, Handler: router.routes(newShop(door, newShelf())), ReadHeaderTimeout: 5 * time.Second}
	log.Printf("try: curl -i http://%s/products/1", listen)
	log.Printf("and: curl -i -d name=Kettle http://%s/products/1/rename", listen)
	return server.ListenAndServe()
}
