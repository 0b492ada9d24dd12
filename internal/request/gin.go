package request

import (
	"context"
	"net/http"
	"reflect"
)

// ginKey is gin.ContextKey, under which a *gin.Context returns itself.
const ginKey = "_gin-gonic/gin/contextkey"

// RunOf returns the run that a handler's context is inside of, or nil. Handlers under gin
// often pass their *gin.Context, which hides the values of its request's own context.
func RunOf(ctx context.Context) *Run {
	if state, run := Find(ctx); state != nil {
		return run
	}
	if c := reflect.Indirect(reflect.ValueOf(ctx.Value(ginKey))); c.Kind() == reflect.Struct {
		if r, ok := reflect.TypeAssert[*http.Request](c.FieldByName("Request")); ok && r != nil {
			_, run := Find(r.Context())
			return run
		}
	}
	return nil
}
