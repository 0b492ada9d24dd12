package main

import (
	"net/http"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
)

func echoRoutes(s shop) http.Handler {
	origin, pages := forEcho(s.origin.Handler), forEcho(s.pages.Handler)

	e := echo.New()
	e.Use(middleware.Recover())
	e.GET("/healthz", func(c echo.Context) error { return c.NoContent(http.StatusNoContent) }, origin)
	e.GET("/products/:id", func(c echo.Context) error {
		p, err := s.product(c.Request().Context(), c.Param("id"))
		if err != nil {
			return echo.NewHTTPError(statusOf(err)).WithInternal(err)
		}
		return c.JSON(http.StatusOK, p)
	}, pages)
	e.POST("/products/:id/rename", func(c echo.Context) error {
		if err := s.rename(c.Request().Context(), c.Param("id"), c.FormValue("name")); err != nil {
			return echo.NewHTTPError(statusOf(err)).WithInternal(err)
		}
		return c.NoContent(http.StatusNoContent)
	}, origin)
	return e
}

// forEcho adapts a chain's Handler, or any other net/http middleware. Unlike
// echo.WrapMiddleware it writes a handler's error inside the chain, which can then
// store a 404, and give a stale answer in place of a 500.
func forEcho(wrap func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) (err error) {
			client, request := c.Response(), c.Request()
			defer c.SetResponse(client) // a recoverer must write to the client
			defer c.SetRequest(request)
			request.Pattern = c.Path() // which gives the route its own bucket and statistics

			wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.SetRequest(r)
				c.SetResponse(echo.NewResponse(w, c.Echo()))
				if err = next(c); err != nil {
					c.Error(err)
				}
			})).ServeHTTP(client, request)
			return err // for a logger; echo does not answer twice
		}
	}
}
