package fleet

import "time"

// A Quota describes one call of [Conn.Count].
type Quota struct {
	// Key names the quota and the client.
	Key string
	// Name is the one that the user gave, if any.
	Name                string
	Requests, GroupSize int
	Window              time.Duration
	// FixedKey is the key under which nodes of the first release count the same requests.
	FixedKey string
	// HasEquals reports that this node has other quotas with the same Requests and Window.
	HasEquals bool
}

// A Write is an unsafe request to a URL.
//
// A fingerprint matches only under the version that its URL had when it was set.
// A write gives the URL a new version for every Writer but its own. So a DELETE
// voids a PUT's fingerprint, while devices that share one endpoint keep theirs.
type Write struct {
	URL string
	// Writer is the name of the Skipper that found the request's key, or "".
	Writer string
}
