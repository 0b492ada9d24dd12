package entry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/doorstep/doorstep/internal/httpcache"
)

const (
	// minCompressed is the size below which gzip saves less than a packet.
	minCompressed = 512
	gzipLevel     = 5
	// gzipOverhead is the size of a header and a trailer.
	gzipOverhead = 18
)

// ErrTooLarge means that a body unpacks to more than the limit.
var ErrTooLarge = errors.New("the body unpacks to more than the limit")

// A packer keeps the tables of a gzip writer, which are far larger than a usual body.
type packer struct {
	writer *gzip.Writer
	out    bytes.Buffer
}

var packers = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzipLevel) // the level is valid
	return &packer{writer: writer}
}}

// pack returns body as gzip, or nil if that would save less than an eighth.
func pack(body []byte) []byte {
	p := packers.Get().(*packer)
	defer packers.Put(p)
	p.out.Reset()
	p.writer.Reset(&p.out)
	_, _ = p.writer.Write(body) // a Buffer takes everything
	_ = p.writer.Close()
	if p.out.Len() > len(body)-len(body)/8 {
		return nil
	}
	return bytes.Clone(p.out.Bytes())
}

// MayRecode reports whether a response may be given another coding than it has.
func MayRecode(h http.Header) bool {
	for _, name := range [...]string{"Content-Range", "Content-Digest", "Repr-Digest", "Digest", "Content-Md5"} {
		if len(h[name]) > 0 {
			return false
		}
	}
	return !httpcache.Lists(h["Cache-Control"], "no-transform")
}

// plainSize returns the size that a gzip body's trailer gives for its content.
func plainSize(packed []byte) int {
	if len(packed) < gzipOverhead {
		return 0
	}
	return int(binary.LittleEndian.Uint32(packed[len(packed)-4:]) &^ (1 << 31))
}

// An unpacker reads a gzip body as its content. It holds no copy of that, so a
// client that stalls costs the same whatever the size. It must be closed.
type unpacker struct {
	packed []byte
	source bytes.Reader
	gzip   gzip.Reader
	// size bounds what is read. at is the position that was asked for, and reached is gzip's, or -1.
	size, at, reached int64
	buffer            [16 << 10]byte
}

var unpackers = sync.Pool{New: func() any { return new(unpacker) }}

func newUnpacker(packed []byte, size int) *unpacker {
	u := unpackers.Get().(*unpacker)
	u.packed, u.size, u.at, u.reached = packed, int64(size), 0, -1
	return u
}

func (u *unpacker) close() {
	u.packed = nil
	u.source.Reset(nil)
	unpackers.Put(u)
}

func (u *unpacker) Read(p []byte) (int, error) {
	if u.at >= u.size {
		return 0, io.EOF
	}
	if u.reached < 0 || u.reached > u.at {
		u.source.Reset(u.packed)
		if err := u.gzip.Reset(&u.source); err != nil {
			return 0, err
		}
		u.reached = 0
	}
	if u.reached < u.at {
		if _, err := io.CopyN(io.Discard, &u.gzip, u.at-u.reached); err != nil {
			return 0, err
		}
	}
	n, err := u.gzip.Read(p[:min(int64(len(p)), u.size-u.at)])
	u.at += int64(n)
	u.reached = u.at
	return n, err
}

func (u *unpacker) Seek(offset int64, whence int) (int64, error) {
	u.at = offset + [...]int64{io.SeekStart: 0, io.SeekCurrent: u.at, io.SeekEnd: u.size}[whence]
	return u.at, nil
}

// Unpack returns the content of a gzip body, which may be at most limit bytes. The
// error is [io.ErrUnexpectedEOF] for a body that stops short.
func Unpack(packed []byte, limit int) ([]byte, error) {
	if !bytes.HasPrefix(packed, []byte("\x1f\x8b")) {
		return nil, gzip.ErrHeader
	}
	u := newUnpacker(packed, limit+1)
	defer u.close()
	// The trailer's size is only a hint, and deflate packs no better than about 1,000 to 1.
	content := bytes.NewBuffer(make([]byte, 0, min(plainSize(packed), limit, 1024*len(packed))+bytes.MinRead))
	_, err := content.ReadFrom(u)
	if content.Len() > limit {
		return nil, ErrTooLarge
	}
	return content.Bytes(), err
}
