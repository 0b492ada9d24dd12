package route

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"
)

// Outlive returns a context with the values of ctx that is safe to use after
// the request has ended. chi recycles its routing state then, so that is copied.
func Outlive(ctx context.Context) context.Context {
	ctx = context.WithoutCancel(ctx)
	if rctx := chi.RouteContext(ctx); rctx != nil {
		ctx = context.WithValue(ctx, chi.RouteCtxKey, rctx.Clone())
	}
	return ctx
}

// frameworks begins the names of the modules, and so of the functions, of routers whose
// handlers take a context from a pool. An adapter's next handler goes on with that
// context, which belongs to another request as soon as its own has ended.
var frameworks = []string{
	"github.com/gin-gonic/gin", "github.com/labstack/echo", "github.com/gofiber/", "github.com/valyala/fasthttp",
	"github.com/kataras/iris", "github.com/beego/", "github.com/cloudwego/hertz", "github.com/go-kratos/kratos",
}

// timeoutHandler runs what is inside it on a goroutine of its own, which hides the callers further out.
var timeoutHandler = []string{"net/http.(*timeoutHandler)."}

var linksFramework = sync.OnceValue(func() bool {
	info, ok := debug.ReadBuildInfo()
	return !ok || slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return hasPrefix(m.Path, frameworks) })
})

// HandlerMayOutlive reports whether the handler inside the calling layer may be called after its request has ended.
func HandlerMayOutlive() bool { return !mayBeUnderFramework() }

// mayBeUnderFramework looks at the callers, since an adapter can hide everything else: it
// may wrap the writer, and keep the pooled context in a closure or under a private key.
func mayBeUnderFramework() bool {
	return calledFrom(frameworks) || linksFramework() && calledFrom(timeoutHandler)
}

// calledFrom reports whether the name of a function on the stack has one of the prefixes.
func calledFrom(prefixes []string) bool {
	var callers [256]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); hasPrefix(frame.Function, prefixes) {
			return true
		}
	}
	return false
}

func hasPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
