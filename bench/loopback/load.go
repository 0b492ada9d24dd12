//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/doorstep/doorstep/bench/internal/site"
	"github.com/doorstep/doorstep/internal/testing/kit"
)

const (
	connections = 64
	visitors    = 10_000
	// Every answer must end in its page's checksum and size, and one in so many is unpacked too.
	unpackEvery = 101
)

// A load sends the site's requests, and checks the answers.
type load struct {
	site     *site.Site
	headers  [visitors][]byte
	trailers [site.Pages][]byte // how each page ends as gzip
}

func newLoad(s *site.Site) *load {
	l := &load{site: s}
	for i := range l.headers {
		var header bytes.Buffer
		_ = site.Visitor(i).Header.Write(&header) // a Buffer takes everything
		l.headers[i] = header.Bytes()
	}
	var content []byte
	for page := range l.trailers {
		content = s.AppendPage(content[:0], page, site.PageSize)
		checksum := binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(content))
		l.trailers[page] = binary.LittleEndian.AppendUint32(checksum, uint32(len(content)))
	}
	return l
}

// send asks for the pages in order, over connections that each wait for one answer at a time.
func (l *load) send(ctx context.Context, addr *net.TCPAddr, pages []int) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range connections {
		group.Go(func() error {
			conn, err := net.DialTCP("tcp", nil, addr)
			if err != nil {
				return err
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(time.Minute)) // it is open
			c := client{conn: conn, reader: bufio.NewReaderSize(conn, 16<<10)}
			for i := int(next.Add(1)) - 1; i < len(pages) && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := l.exchange(&c, i, pages[i]); err != nil {
					return fmt.Errorf("%s: %w", site.Path(pages[i]), err)
				}
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

type client struct {
	conn    net.Conn
	reader  *bufio.Reader
	request []byte
	body    bytes.Buffer
}

func (l *load) exchange(c *client, n, page int) error {
	c.request = fmt.Appendf(c.request[:0], "GET %s HTTP/1.1\r\nHost: shop.test\r\n%s\r\n", site.Path(page), l.headers[n%visitors])
	if _, err := c.conn.Write(c.request); err != nil {
		return err
	}
	res, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	c.body.Reset()
	if _, err := c.body.ReadFrom(res.Body); err != nil {
		return err
	}
	if n%unpackEvery == 0 || res.StatusCode != http.StatusOK || !bytes.HasSuffix(c.body.Bytes(), l.trailers[page]) {
		return site.Check(res.StatusCode, res.Header, c.body.Bytes(), l.site.Page(page))
	}
	return nil
}

// checkRules returns an error unless a cache has kept the two rules that the load does not
// try: a client without gzip gets the plain page from it, and one with a session is not served from it.
func (l *load) checkRules(ctx context.Context, c contender) error {
	for _, rule := range []struct {
		header string
		runs   int
	}{{"Accept-Encoding: identity", 0}, {"Cookie: _ga=GA1.1.2.3; session=alice", 1}} {
		before, err := c.runs(ctx)
		if err != nil {
			return err
		}
		header := site.Visitor(0).Header
		header.Del("Accept-Encoding")
		kit.Add(header, rule.header)
		body, err := c.front.get(ctx, site.Path(0), header)
		if err != nil {
			return err
		}
		after, err := c.runs(ctx)
		if err != nil {
			return err
		}
		if right := bytes.Equal(body, l.site.Page(0)); !right || after-before != rule.runs {
			return fmt.Errorf("with %q, %s ran the handler %d times; the page was right: %t", rule.header, c.name, after-before, right)
		}
	}
	return nil
}

// runs returns how often the contender's handler has run.
func (c contender) runs(ctx context.Context) (int, error) {
	body, err := c.origin.get(ctx, "/runs", http.Header{})
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(body))
}

func (p process) get(ctx context.Context, path string, header http.Header) ([]byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.addr.String()+path, nil)
	if err != nil {
		return nil, err
	}
	r.Host, r.Header = "shop.test", header
	res, err := (&http.Client{Timeout: 30 * time.Second}).Do(r)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	return io.ReadAll(res.Body)
}
