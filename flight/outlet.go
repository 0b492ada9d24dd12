package flight

import (
	"net/http"
	"sync"
	"time"
)

// flushDelay is how long a first flush is put off. Proxies flush ordinary
// responses; one that ends within this time can still leave with an ETag.
const flushDelay = 50 * time.Millisecond

// An outlet carries a recorded response to the leader's own client. Flushed
// bytes go out on a goroutine of their own, the pump, so that a slow client
// holds up neither the handler nor the followers behind it.
type outlet struct {
	client http.ResponseWriter
	owner  Owner
	status int
	header http.Header

	// These belong to the pump while it runs, and otherwise to the handler.
	opened   bool
	muted    bool // the client wants no body
	panicked func()
	pumping  sync.WaitGroup
	opening  sync.WaitGroup // the pump is writing the header

	mu      sync.Mutex // guards the fields below against the pump
	body    []byte     // only ever appended to, and only by the handler
	sent    int
	due     bool // a flush is waiting
	started bool // the pump has run
	stopped bool
	timer   *time.Timer // non-nil while the pump is scheduled or running
}

func (o *outlet) keep(p []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.body = append(o.body, p...)
}

func (o *outlet) grow(room int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.body = append(make([]byte, 0, room), o.body...)
}

func (o *outlet) flushSoon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.due = true
	if o.timer != nil || o.stopped {
		return
	}
	delay := flushDelay
	if o.started {
		delay = 0
	}
	o.pumping.Add(1)
	o.timer = time.AfterFunc(delay, o.pump)
}

func (o *outlet) pump() {
	defer o.pumping.Done()
	defer func() {
		// The client's writer is outer middleware's code. Its panic belongs on
		// the request's goroutine; here it would end the process.
		if v := recover(); v != nil {
			o.panicked = func() { panic(v) }
		}
	}()
	for chunk, ok := o.next(); ok; chunk, ok = o.next() {
		if !o.opened {
			func() {
				defer o.opening.Done()
				_, _ = o.write(nil)
			}()
		}
		// A client that has gone is no reason to stop recording for the followers.
		_, _ = o.write(chunk)
		_ = http.NewResponseController(o.client).Flush()
	}
}

func (o *outlet) next() (chunk []byte, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stopped || !o.due {
		o.timer = nil
		return nil, false
	}
	if !o.started {
		o.opening.Add(1)
	}
	chunk = o.body[o.sent:]
	o.sent, o.due, o.started = len(o.body), false, true
	return chunk, true
}

// stop lets the pump take nothing more, and reports whether it took anything.
func (o *outlet) stop() (started bool) {
	defer o.opening.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.timer != nil && o.timer.Stop() {
		o.timer = nil
		o.pumping.Done()
	}
	o.stopped = true
	return o.started
}

func (o *outlet) wait() {
	o.stop()
	o.pumping.Wait()
	if raise := o.panicked; raise != nil {
		o.panicked = nil
		raise()
	}
}

// drain takes the client back from the pump, and sends the header and what was kept.
func (o *outlet) drain() {
	o.wait()
	_, _ = o.write(o.body[o.sent:]) // a later write reports a lost client
	o.body, o.sent = nil, 0
	if o.due {
		o.due = false
		_ = http.NewResponseController(o.client).Flush()
	}
}

func (o *outlet) write(p []byte) (int, error) {
	if !o.opened {
		o.opened = true
		o.muted = !o.owner.SendHeader(o.status, o.header)
	}
	if o.muted || len(p) == 0 {
		return len(p), nil
	}
	return o.client.Write(p)
}
