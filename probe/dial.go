package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// DialFunc opens a connection for a probe. A nil DialFunc dials from this
// machine with the kubelet's socket options.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// DialContext calls d, or the default if d is nil.
func (d DialFunc) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return d.until(ctx, time.Time{}, network, address)
}

// until dials with a deadline. The default dialer needs no context for that, which is cheaper.
func (d DialFunc) until(ctx context.Context, deadline time.Time, network, address string) (conn net.Conn, err error) {
	if d == nil {
		// A probe's connection is too short-lived for keep-alives, which cost four system calls.
		dialer := net.Dialer{Deadline: deadline, KeepAlive: -1, Control: linger}
		conn, err = dialer.DialContext(ctx, network, address)
	} else {
		if !deadline.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, deadline)
			defer cancel()
		}
		conn, err = d(ctx, network, address)
	}
	if err != nil && outOfResources(err) {
		return nil, fmt.Errorf("%w: %w", ErrLocal, err)
	}
	return conn, err
}

func outOfResources(err error) bool {
	if errors.Is(err, ErrLocal) {
		return false // it is marked already
	}
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	// When the local ports are used up, connect gives EADDRNOTAVAIL. A dialer that sets
	// its source address gets EADDRINUSE from bind.
	for _, errno := range [...]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EADDRNOTAVAIL, syscall.EADDRINUSE} {
		// A resolver keeps only the text of its cause.
		if errors.Is(err, errno) || (isLookup && strings.HasSuffix(lookup.Err, errno.Error())) {
			return true
		}
	}
	return false
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// deadlineAfter returns the zero time, which means none, for a timeout of 0.
func deadlineAfter(now time.Time, timeout time.Duration) time.Time {
	if timeout <= 0 {
		return time.Time{}
	}
	return now.Add(timeout)
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// A connSet owns the connections of one attempt. Transports dial and close in
// the background; closing the set makes sure that nothing outlives the attempt.
type connSet struct {
	dial DialFunc

	mu      sync.Mutex
	conns   []net.Conn
	closed  bool
	lastErr error
}

func (s *connSet) open(ctx context.Context, address string) (net.Conn, error) {
	conn, err := s.dial.DialContext(ctx, "tcp", address)
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() == nil {
		s.lastErr = err
	}
	if err != nil {
		return nil, err
	}
	if s.closed {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	s.conns = append(s.conns, conn)
	return conn, nil
}

// dialError returns the error of the last dial that was not cut short.
func (s *connSet) dialError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastErr
}

func (s *connSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, conn := range s.conns {
		_ = conn.Close()
	}
}
