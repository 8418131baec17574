package relay

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// Limits on one request.
const (
	maxHeaderBytes = 32 << 10
	maxBodyBytes   = 4 << 10
	callerTimeout  = 5 * time.Second // to send a request, and to read the metrics
)

type connKey struct{}

// Serve answers on l until ctx ends. It then closes l, and returns once the
// attempts in flight have been answered.
func (r *Relay) Serve(ctx context.Context, l net.Listener) error {
	server := &http.Server{
		Handler:           r,
		ReadHeaderTimeout: callerTimeout,
		ReadTimeout:       callerTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if c, ok := conn.(*limitedConn); ok && state == http.StateClosed {
				c.closed()
			}
		},
	}
	// The kubelet sends one request on each connection, so an idle one would only use memory.
	server.SetKeepAlivesEnabled(false)

	ended := make(chan error, 1)
	go func() { ended <- server.Serve(limit(l, r.routes)) }()
	select {
	case err := <-ended:
		_ = server.Close()
		return err
	case <-ctx.Done():
	}
	r.stopping.Store(true)
	err := server.Shutdown(context.WithoutCancel(ctx))
	<-ended
	return err
}

// requestComplete tells the listener that the whole request has been read.
func requestComplete(req *http.Request) {
	if c, ok := req.Context().Value(connKey{}).(*limitedConn); ok {
		c.markComplete()
	}
}
