package middleware

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/doorstep/doorstep/internal/cachekey"
	"github.com/doorstep/doorstep/internal/counters"
	"github.com/doorstep/doorstep/internal/fingerprint"
	"github.com/doorstep/doorstep/internal/fleet"
	"github.com/doorstep/doorstep/internal/httpcache"
	"github.com/doorstep/doorstep/internal/intercept"
	"github.com/doorstep/doorstep/internal/keylock"
	"github.com/doorstep/doorstep/internal/request"
)

// ErrBadEvent is wrapped by the error of [Skipper.Do] for a body that is over
// the limit or whose key cannot be read. Trying it again will not help.
var ErrBadEvent = errors.New("doorstep: the event cannot be used")

// Unchanged describes a [Skipper]. A zero field means its default.
//
// A path is names joined by dots, such as "battery.level". On an array, a number
// picks one element and a name applies to every element.
//
// A Skipper compares content. It does not recognise a retry, as an Idempotency-Key does.
type Unchanged struct {
	// Name says what is written, such as "devices". It is required. Skippers
	// with one name share their fingerprints, so all that write the same rows
	// must have the same name, and all others another.
	Name string

	// Key is the path of the string or number that identifies the resource.
	Key string
	// KeyFunc takes the place of Key, for one that is in the URL or that includes
	// a tenant. Its error is shown to the client. Under [Skipper.Do], r is nil.
	KeyFunc func(r *http.Request, body []byte) (string, error)

	// Fields are the paths whose values matter. A change to any other is skipped.
	Fields []string
	// FieldsFunc takes the place of Fields. If it fails, the write is not skipped.
	FieldsFunc func(body []byte) ([]string, error)

	// TTL is how long a fingerprint is kept, and so the longest that a resource
	// goes unwritten. The default is 15 minutes.
	TTL time.Duration
	// Wait is how long a write waits for the resource's others before it gets 409. The default is 10 s.
	Wait time.Duration
	// LockTTL is how long the resource's lock outlives a writer that has died. The default is 10 s.
	LockTTL time.Duration
	// MaxBody is the largest body, in bytes; a larger one gets 413. The default is 1 MiB.
	MaxBody int

	// WriteWithoutRedis lets writes through while Redis is away, where the default
	// is 503. This node clears their fingerprints once it is back. Until then, or
	// for TTL if this node dies first, another node may skip a real change.
	WriteWithoutRedis bool
}

// A Skipper leaves out writes that would change nothing. It keeps a fingerprint
// of the fields that matter in each resource's latest successful write.
type Skipper struct {
	node   *Node
	config Unchanged
	key    fingerprint.Path
	fields *fingerprint.Fields
}

// NewSkipper returns a Skipper.
func NewSkipper(node *Node, u Unchanged) *Skipper {
	must(
		require(node != nil, "NewSkipper needs a Node; get one from NewNode"),
		require(u.Name != "", `Unchanged.Name is empty; say what is written, such as "devices"`),
		require((u.Key == "") != (u.KeyFunc == nil), "set one of Unchanged.Key and Unchanged.KeyFunc"),
		require((len(u.Fields) == 0) != (u.FieldsFunc == nil), "set one of Unchanged.Fields and Unchanged.FieldsFunc"),
		orDefault("Unchanged.TTL", &u.TTL, 15*time.Minute),
		orDefault("Unchanged.Wait", &u.Wait, 10*time.Second),
		checkLockTTL("Unchanged.LockTTL", &u.LockTTL),
		orDefault("Unchanged.MaxBody", &u.MaxBody, 1<<20),
	)
	u.TTL = min(u.TTL, longest)
	s := &Skipper{node: node, config: u}
	var badKey, badFields error
	if u.Key != "" {
		s.key, badKey = fingerprint.ParsePath(u.Key)
	}
	s.fields, badFields = fingerprint.ParseFields(u.Fields, func(path string) {
		node.config.Logger.Warn("doorstep: no body so far has had this path of Unchanged.Fields; check its spelling", "name", u.Name, "path", path)
	})
	must(require(badKey == nil, fmt.Sprint("Unchanged.Key: ", badKey)), require(badFields == nil, fmt.Sprint("Unchanged.Fields: ", badFields)))
	return s
}

// Handler answers 204, without running next, to a write with the same method, URL
// and fields as its resource's last, unless another write has gone to that URL since.
// A write counts once next has answered it with a 2xx; writing nothing is no answer.
// next still reads the whole body, and is not cancelled by the client's disconnect.
// Safe methods pass through, and so does a DELETE that has no key.
func (s *Skipper) Handler(next http.Handler) http.Handler {
	s.node.guard.WatchWrites(s.config.TTL)
	return newLayer(s.node, next, s.serve)
}

func (s *Skipper) serve(x exchange) {
	if httpcache.IsSafe(x.r.Method) {
		x.pass()
		return
	}
	held := s.node.guard.NewBody(http.MaxBytesReader(x.w, cmp.Or(x.r.Body, io.ReadCloser(http.NoBody)), int64(s.config.MaxBody)), s.config.MaxBody)
	defer held.Release()
	body, err := s.read(held, x.r.ContentLength)
	if err != nil {
		x.refuse(unreadable(err))
		return
	}
	target := x.writtenURL()
	call := func(w http.ResponseWriter, r *http.Request) {
		held.Release()
		r.Body = io.NopCloser(bytes.NewReader(body))
		t := &intercept.Writer{Client: w}
		defer func() {
			// A chain inside reports the write; without one, do it here. A POST needs no report:
			// it changed only the rows that its key names, and other Skippers write other rows.
			if !x.state.Notes().Reported && t.Status/100 != 4 && r.Method != http.MethodPost {
				x.reportWrite(target)
			}
		}()
		x.call(t, r)
	}

	job, err := s.job(x.r, body)
	switch {
	case err != nil && x.r.Method == http.MethodDelete:
		call(x.w, x.r.WithContext(x.r.Context()))
		return
	case err != nil:
		x.refuse(Refusal{Status: http.StatusBadRequest, Layer: "skip", Detail: "The body names no resource: " + err.Error() + "."})
		return
	}
	x.state.Note(func(n *request.Notes) { n.Skipper = cmp.Or(n.Skipper, s.config.Name) })
	job.Write = writeTo(target, x.state.Notes().Skipper)
	ctx, cancel := withoutDisconnect(x.r.Context())
	defer cancel()
	if x.guard("skip", job, x.r.WithContext(ctx), call) {
		x.state.SetOutcome(counters.Skipped, "")
		x.w.WriteHeader(http.StatusNoContent)
	}
}

// withoutDisconnect keeps only ctx's deadline. A handler that gave up when its client
// did would free the lock while its write was still on the way, to land after the next one.
func withoutDisconnect(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithoutCancel(ctx), func() {}
}

// writtenURL returns the path that a write goes to, the same inside and outside
// [http.StripPrefix]. Host and query are left out, which at worst makes a repeat run.
func (x exchange) writtenURL() string {
	if received := cachekey.ReceivedURL(x.r); received != nil && strings.HasSuffix(received.Path, x.r.URL.Path) {
		return received.Path
	}
	return x.r.URL.Path
}

func writeTo(target, skipper string) fleet.Write {
	return fleet.Write{URL: bounded(path.Clean("/" + target)), Writer: skipper}
}

// reportWrite keeps the next repeat at target from being skipped, under every
// Skipper but the one that this write has come through.
func (x exchange) reportWrite(target string) {
	if !x.node.guard.WatchesWrites() {
		return
	}
	if notes := x.state.Notes(); notes.Outcome != counters.Skipped && notes.Outcome != counters.Refused {
		x.state.Note(func(n *request.Notes) { n.Reported = true })
		x.node.guard.Written(x.r.Context(), writeTo(target, notes.Skipper))
	}
}

func (s *Skipper) read(body io.Reader, length int64) ([]byte, error) {
	if limit := int64(s.config.MaxBody); length > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	return io.ReadAll(body)
}

func unreadable(err error) Refusal {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return Refusal{Status: http.StatusRequestEntityTooLarge, Layer: "skip",
			Detail: fmt.Sprintf("The body is over the limit of %d bytes.", tooLarge.Limit)}
	}
	if errors.Is(err, keylock.ErrNoRoom) {
		return overloaded("skip", "Too many large bodies are waiting to be written.")
	}
	return Refusal{Status: http.StatusBadRequest, Layer: "skip", Detail: "The body did not arrive whole."}
}

// Do is Handler for a queue's consumer. It calls write unless body has the same
// fields as its resource's last, and reports whether it did. If it could not
// tell, the error is [ErrBadEvent], [ErrLocked], [ErrUnavailable] or the context's.
func (s *Skipper) Do(ctx context.Context, body []byte, write func(context.Context) error) (called bool, _ error) {
	if len(body) > s.config.MaxBody {
		return false, fmt.Errorf("%w: it is over Unchanged.MaxBody", ErrBadEvent)
	}
	job, err := s.job(nil, body)
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrBadEvent, err)
	}
	return s.node.guarded(ctx, job, write)
}

// Forget makes the resource's next write run. Call it after something else has
// changed the resource. After an error this node tries again when Redis is back,
// for up to 65,536 resources.
func (s *Skipper) Forget(ctx context.Context, key string) error {
	return s.node.guard.Forget(ctx, s.resource(key))
}

func (s *Skipper) resource(key string) string {
	return "skip " + bounded(string(fingerprint.AppendText(nil, s.config.Name))+key)
}

// job reads an event. If its fields are ambiguous, the job has no fingerprint,
// so it always runs and clears the stored one.
func (s *Skipper) job(r *http.Request, body []byte) (keylock.Job, error) {
	u := &s.config
	doc, notJSON := fingerprint.Parse(body)
	key, err := "", notJSON
	if u.KeyFunc != nil {
		if key, err = u.KeyFunc(r, body); err == nil && key == "" {
			err = errors.New("its key is empty")
		}
	} else if err == nil {
		key, err = doc.Key(s.key)
	}
	if err != nil {
		return keylock.Job{}, err
	}

	job := keylock.Job{Key: s.resource(key), Wait: u.Wait, TTL: u.LockTTL, Keep: u.TTL, Size: len(body), Alone: u.WriteWithoutRedis}
	if notJSON == nil || u.FieldsFunc != nil {
		job.Fingerprint = s.fingerprint(job.Key, r, doc, body)
	}
	return job, nil
}

func (s *Skipper) fingerprint(resource string, r *http.Request, doc fingerprint.Document, body []byte) string {
	var action string
	if r != nil {
		if len(r.Header["If-None-Match"]) > 0 { // a repeated create is due a 412 from the handler
			return ""
		}
		// The same body with another method or query, such as ?dry_run=1, is no repeat.
		// The port is left out, since nodes may listen on different ones.
		action = r.Method + " " + (&url.URL{Host: r.Host}).Hostname() + " " + r.URL.RequestURI()
	}
	form := fingerprint.AppendText(fingerprint.AppendText(make([]byte, 0, 256), resource), action)
	form, certain := s.fields.Append(form, doc, s.key)
	if s.config.FieldsFunc != nil {
		values, err := s.config.FieldsFunc(body)
		for _, value := range values {
			form = fingerprint.AppendText(form, value)
		}
		certain = certain && err == nil
	}
	if !certain {
		return ""
	}
	return strconv.FormatUint(xxhash.Sum64(form), 36)
}
