package probe

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// maxHeaderBytes is http.Transport's default cap on a response's headers.
const maxHeaderBytes = 10 << 20

var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// A directConn carries one clear-text HTTP/1.1 request without a Transport,
// whose pool and goroutines are a third of a probe's cost. A test checks that
// its results and its bytes equal those of a Transport.
type directConn struct {
	conn     net.Conn
	limited  io.LimitedReader
	buffered *bufio.Reader
	unwatch  func() bool
}

func (a *httpAttempt) dialDirect(ctx context.Context) (*directConn, error) {
	conn, err := a.Dial.until(ctx, a.deadline, "tcp", a.address)
	if err != nil {
		return nil, err
	}
	a.watch.enter(awaiting)
	if err := conn.SetDeadline(a.deadline); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%w: %w", ErrLocal, err)
	}
	d := &directConn{conn: conn, limited: io.LimitedReader{R: conn, N: maxHeaderBytes}}
	d.buffered, _ = readers.Get().(*bufio.Reader)
	d.buffered.Reset(&d.limited)
	d.unwatch = context.AfterFunc(ctx, func() { _ = conn.Close() })
	return d, nil
}

// exchange sends the request and reads the headers of the final response.
func (d *directConn) exchange(wire []byte) (*http.Response, error) {
	if _, err := d.conn.Write(wire); err != nil {
		return nil, err
	}
	if _, err := d.buffered.Peek(1); err != nil {
		return nil, err
	}
	for {
		resp, err := http.ReadResponse(d.buffered, nil)
		if err != nil {
			if d.limited.N <= 0 {
				err = fmt.Errorf("net/http: server response headers exceeded %d bytes; aborted", maxHeaderBytes)
			}
			return nil, fmt.Errorf("net/http: HTTP/1.x transport connection broken: %w", err)
		}
		if resp.StatusCode >= 100 && resp.StatusCode < 200 && resp.StatusCode != http.StatusSwitchingProtocols {
			continue
		}
		d.limited.N = math.MaxInt64
		switch {
		case resp.StatusCode == http.StatusSwitchingProtocols && isUpgrade(resp.Header):
			resp.Body = directBody{d.buffered, d.conn} // a Transport hands over the rest of the stream
		case resp.Body != http.NoBody:
			resp.Body = directBody{resp.Body, d.conn}
		}
		return resp, nil
	}
}

func isUpgrade(h http.Header) bool {
	return h.Get("Upgrade") != "" && httpguts.HeaderValuesContainsToken(h["Connection"], "Upgrade")
}

func (d *directConn) release() {
	d.unwatch()
	_ = d.conn.Close()
	d.buffered.Reset(nil)
	readers.Put(d.buffered)
}

// directBody closes the connection on Close. ReadResponse's body would first read to its end.
type directBody struct {
	io.Reader
	io.Closer
}
