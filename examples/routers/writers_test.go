package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	adapter "github.com/gwatts/gin-adapter"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/doorstep/doorstep"
	"github.com/doorstep/doorstep/doortest"
)

var ginAdapters = map[string]func(wrapper) gin.HandlerFunc{"forGin": forGin, "gin-adapter": adapter.Wrap, "body only": bodyOnly}

// Each way in which a gin handler can write gives the same answer with the chain as without it.
func TestEveryWayToWriteUnderGin(t *testing.T) {
	for way, handler := range map[string]gin.HandlerFunc{
		"a status alone": func(c *gin.Context) { c.Status(202) },
		"an abort":       func(c *gin.Context) { c.AbortWithStatus(403) },
		"a redirect":     func(c *gin.Context) { c.Redirect(301, "/elsewhere") },
		"a 404":          func(c *gin.Context) { c.JSON(404, "none") },
		"a changed mind": func(c *gin.Context) { c.Status(500); c.String(200, "fine") },
		"a late header":  func(c *gin.Context) { c.Status(200); c.Header("Location", "/here"); c.String(200, "fine") },
		"a string":       func(c *gin.Context) { c.Header("Content-Type", "text/plain"); _, _ = c.Writer.WriteString("fine") },
		"an event":       func(c *gin.Context) { c.SSEvent("tick", 1); c.Writer.Flush() },
	} {
		plain := gin.New()
		plain.GET("/page", handler)
		for name, adapt := range ginAdapters {
			if name != "forGin" && (way == "a string" || way == "an event") {
				continue // the adapter sends these past any middleware, header and all
			}
			inBubble(t, way+", "+name, func(t *testing.T) {
				r := gin.New()
				r.GET("/page", adapt(cached(doortest.NewDoor(t, doorstep.Config{}))), handler)
				for range 2 {
					if got, want := summary(doortest.Get(t, r, "/page")), summary(doortest.Get(t, plain, "/page")); got != want {
						t.Errorf("got %s, want %s", got, want)
					}
				}
			})
		}
	}
}

func summary(res *doortest.Response) string {
	h := res.Result().Header
	return fmt.Sprintf("%d %q %q %q", res.Code, h.Get("Content-Type"), h.Get("Location"), res.Body)
}

func TestWhatGoesPastAGinAdapterIsNotShared(t *testing.T) {
	for way, handler := range map[string]gin.HandlerFunc{
		"private":     func(c *gin.Context) { c.Status(200); c.Header("Cache-Control", "private"); c.String(200, "mine") },
		"a cookie":    func(c *gin.Context) { c.Status(200); c.Header("Set-Cookie", "id=1"); c.String(200, "mine") },
		"half a body": func(c *gin.Context) { _, _ = c.Writer.WriteString("mi"); _, _ = c.Writer.Write([]byte("ne")) },
	} {
		for name, adapt := range ginAdapters {
			inBubble(t, way+", "+name, func(t *testing.T) {
				r := gin.New()
				r.GET("/page", adapt(cached(doortest.NewDoor(t, doorstep.Config{}))), handler)
				doortest.Get(t, r, "/page").Want(200, doorstep.Miss).WantBody("mine")
				second := doorstep.Miss
				if name == "forGin" && way == "half a body" { // which adapts WriteString too
					second = doorstep.Hit
				}
				doortest.Get(t, r, "/page").Want(200, second).WantBody("mine")
			})
		}
	}
}

func TestAStaleAnswerTakesThePlaceOfGinsStatus(t *testing.T) {
	for name, adapt := range ginAdapters {
		inBubble(t, name, func(t *testing.T) {
			chain := doortest.NewDoor(t, doorstep.Config{}).Chain().For(doorstep.Public).Cache(doorstep.Policy{TTL: time.Second, StaleIfError: time.Hour})
			var err error
			h := onGin(adapt)(chain.Handler, func(func() string) (string, error) { return "done", err })
			doortest.Get(t, h, "/page").Want(200, doorstep.Miss)
			err = errDown
			doortest.Pass(time.Minute)
			want(t, doortest.Get(t, h, "/page"), 200, `"done"`)
		})
	}
}

func TestAPanicInMidBodyUnderEchoIsNoEmpty200(t *testing.T) {
	for name, wrap := range map[string]wrapper{"a chain": cached(doortest.NewDoor(t, doorstep.Config{})), "ETag": doorstep.ETag} {
		e := echo.New()
		e.Logger.SetOutput(io.Discard)
		e.Use(middleware.Recover(), echo.WrapMiddleware(wrap))
		e.GET("/page", func(c echo.Context) error {
			_ = c.String(200, "half")
			panic(errDown)
		})
		if res := doortest.Get(t, e, "/page"); res.Code != 500 || strings.Contains(res.Body.String(), "half") {
			t.Errorf("%s: got %d %s", name, res.Code, res.Body)
		}
	}
}

// WebSocket libraries write a 101 and then take the connection.
func TestAnUpgradeUnderGinGetsItsHeader(t *testing.T) {
	r := gin.New()
	r.GET("/socket", forGin(cached(doortest.NewDoor(t, doorstep.Config{}))), func(c *gin.Context) {
		c.Header("Upgrade", "greeting")
		c.Status(101)
		c.Writer.WriteHeaderNow()
		conn, _, err := c.Writer.Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "hello")
	})
	server := httptest.NewServer(r)
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET /socket HTTP/1.1\r\nHost: shop.test\r\nConnection: Upgrade\r\nUpgrade: greeting\r\n\r\n")
	in := bufio.NewReader(conn)
	res, err := http.ReadResponse(in, nil)
	if err != nil {
		t.Fatal(err)
	}
	if rest, _ := io.ReadAll(in); res.StatusCode != 101 || string(rest) != "hello" {
		t.Errorf("got %d and then %q", res.StatusCode, rest)
	}
}
