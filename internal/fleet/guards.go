package fleet

import "time"

// A Quota describes one call of [Conn.Count].
type Quota struct {
	// Key names the quota and the client. FormerKey is the name under which the first release counted them.
	Key, FormerKey      string
	Requests, GroupSize int
	Window              time.Duration
}

// A Write is an unsafe request to a URL.
//
// A fingerprint matches only under the version that its URL had when it was set.
// A write gives the URL a new version for every Writer but its own. So a DELETE
// voids a PUT's fingerprint, while devices that share one endpoint keep theirs.
type Write struct {
	URL string
	// Writer is the name of the Skipper that the request came through, or "".
	Writer string
}
