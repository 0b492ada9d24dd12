package doortest_test

import (
	"fmt"

	"github.com/doorstep/doorstep/doortest"
)

func ExampleRequest() {
	r := doortest.Request("PUT /products/1?force=1", `{"name":"jug"}`, "Host: shop.test", "Authorization: Bearer a")
	fmt.Println(r.Method, r.Host, r.URL.Path, r.Header.Get("Authorization"))
	// Output: PUT shop.test /products/1 Bearer a
}
