package relay

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// The bounds on callers, who need not be the kubelet.
const (
	maxHeaderBytes = 32 << 10
	maxBodyBytes   = 4 << 10
	callerTimeout  = 5 * time.Second // to send a request, and to read the metrics
	maxWaiting     = 256             // connections that have yet to send a whole request
)

// Serve answers on l until ctx ends. It then closes l, and returns once the
// attempts in flight have been answered.
func (r *Relay) Serve(ctx context.Context, l net.Listener) error {
	waiting := &waitingRoom{}
	server := &http.Server{
		Handler:           r,
		ReadHeaderTimeout: callerTimeout,
		ReadTimeout:       callerTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(io.Discard, "", 0),
		ConnContext:       waiting.admit,
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				waiting.leave(conn)
			}
		},
	}
	// The kubelet makes one request a connection, and an idle one would only hold memory.
	server.SetKeepAlivesEnabled(false)

	ended := make(chan error, 1)
	go func() { ended <- server.Serve(l) }()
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

// A waitingRoom holds the connections whose request has not arrived. When it is
// full the oldest is closed. A limit on accepting would let silent callers keep
// the kubelet out, and so get the app killed.
type waitingRoom struct {
	mu    sync.Mutex
	conns []net.Conn
}

type leaveKey struct{}

func (w *waitingRoom) admit(ctx context.Context, conn net.Conn) context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.conns) == maxWaiting {
		_ = w.conns[0].Close()
		w.conns = slices.Delete(w.conns, 0, 1)
	}
	w.conns = append(w.conns, conn)
	return context.WithValue(ctx, leaveKey{}, func() { w.leave(conn) })
}

func (w *waitingRoom) leave(conn net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.Index(w.conns, conn); i >= 0 {
		w.conns = slices.Delete(w.conns, i, i+1)
	}
}

// enterHandler takes a request's connection out of the waiting room.
func enterHandler(req *http.Request) {
	if leave, ok := req.Context().Value(leaveKey{}).(func()); ok {
		leave()
	}
}
