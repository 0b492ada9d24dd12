package origin

import (
	"hash/maphash"
	"strings"

	"github.com/doorstep/doorstep/internal/entry"
)

// digestSeed is secret, so that a digest tells nothing about a body.
var digestSeed = maphash.MakeSeed()

// A Digest stands, within one process, for a response's status, Location and content.
type Digest struct {
	sum    uint64
	coding string // one that we cannot undo, or ""
}

// DigestOf returns the digest of a response whose handler wrote size bytes. Of one over maxBody, only that size counts.
func DigestOf(d *entry.Draft, size, maxBody int) Digest {
	if size > maxBody {
		return Digest{sum: uint64(size)}
	}
	t, _ := read(d, maxBody)
	digest := Digest{sum: uint64(d.Status) + maphash.Comparable(digestSeed, d.Header.Get("Location")) + 31*maphash.Bytes(digestSeed, t.body)}
	if t.opaque {
		digest.coding = strings.Join(d.Header["Content-Encoding"], ",")
	}
	return digest
}

// Differs reports whether two responses tell a client different things. It cannot
// tell if their codings differ, so two digests may be neither equal nor different.
func (d Digest) Differs(other Digest) bool { return d.coding == other.coding && d.sum != other.sum }
