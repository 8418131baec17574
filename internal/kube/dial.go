package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	gorilla "github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
)

// Every request that reaches a pod is made in this file.

// ProxyRefused reports whether the port refuses connections at the pod's own
// address, which the kubelet dials too. It asks the API server's pod proxy for
// the path, so a port that is open gets one GET request.
func (c *Client) ProxyRefused(ctx context.Context, pod *corev1.Pod, port int, path string) (bool, error) {
	r := request{resource: pods, namespace: pod.Namespace, name: pod.Name + ":" + strconv.Itoa(port), subresource: "proxy"}
	u := c.url(r)
	// Cleaning the path first keeps ".." from leaving the proxy.
	u.Path += (&url.URL{Path: "/"}).JoinPath(path).Path
	resp, err := c.send(ctx, u)
	if err != nil {
		return false, err
	}
	status := readStatus(resp)
	// An app may answer with a Status of its own, so only two forms count.
	_, dialError, dialFailed := strings.Cut(status.Message, "error trying to reach service: ")
	switch {
	case status.Details != nil && status.Details.Kind == pods.plural:
		return false, statusError(r.permission(), status)
	case dialFailed && strings.Contains(dialError, "connection refused"):
		return true, nil
	case dialFailed && strings.Contains(dialError, "dial"):
		return false, fmt.Errorf("the API server cannot reach the pod: %s", dialError)
	}
	return false, nil
}

// Each message of the port-forward protocol starts with the number of a channel.
// The first message of each channel holds only the port.
const (
	forwardProtocol = "v4.channel.k8s.io"
	dataChannel     = 0
	errorChannel    = 1
	maxFrame        = 1 << 20
)

// Forward connects to a port on the pod's loopback, as kubectl port-forward does.
// The node does not say when it has connected, only when it has failed. So a
// closed port shows later, as a Read that fails with ECONNREFUSED.
func (c *Client) Forward(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error) {
	r := request{resource: pods, namespace: pod.Namespace, name: pod.Name, subresource: "portforward", query: url.Values{"ports": {strconv.Itoa(port)}}}
	transport, holder, err := websocket.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url(r).String(), nil)
	if err != nil {
		return nil, err
	}
	socket, err := websocket.Negotiate(transport, holder, req, forwardProtocol)
	if err != nil {
		return nil, upgradeError(r.permission(), err)
	}
	socket.SetReadLimit(maxFrame)
	// The pipe gives the connection deadlines, which a WebSocket does not survive.
	near, far := net.Pipe()
	conn := &forwardedConn{Conn: near, socket: socket}
	go conn.send(far)
	go conn.receive(far)
	return conn, nil
}

func upgradeError(p Permission, err error) error {
	if failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		if status, ok := errors.AsType[*apierrors.StatusError](failure.Cause); ok {
			// Since 1.35, the API server asks for the verb create as well.
			if strings.Contains(status.ErrStatus.Message, "cannot create") {
				p.Verb = "create"
			}
			return statusError(p, status.ErrStatus)
		}
	}
	return fmt.Errorf("cannot forward a port: %w", err)
}

type forwardedConn struct {
	net.Conn
	socket *gorilla.Conn
	// failure is what the node has reported, if anything.
	failure atomic.Pointer[error]
}

func (c *forwardedConn) send(pipe net.Conn) {
	buffer := make([]byte, 32<<10)
	buffer[0] = dataChannel
	for {
		n, err := pipe.Read(buffer[1:])
		if err != nil {
			return
		}
		// If the socket has closed, receive will tell why.
		_ = c.socket.WriteMessage(gorilla.BinaryMessage, buffer[:1+n])
	}
}

func (c *forwardedConn) receive(pipe net.Conn) {
	defer pipe.Close()
	started := map[byte]bool{}
	for {
		_, message, err := c.socket.ReadMessage()
		switch {
		case err != nil:
			return
		case len(message) < 2:
		case !started[message[0]]:
			started[message[0]] = true
		case message[0] == errorChannel:
			c.failure.Store(new(nodeError(string(message[1:]))))
			return
		default:
			if _, err := pipe.Write(message[1:]); err != nil {
				return
			}
		}
	}
}

// ErrForward is wrapped by an error of a forwarded connection that is the node's
// own, and says nothing about the app.
var ErrForward = errors.New("the node cannot forward the port")

// nodeError reads the container runtime's message.
func nodeError(message string) error {
	switch lower := strings.ToLower(message); {
	case strings.Contains(lower, "connection refused"):
		return &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	case strings.Contains(lower, "connection reset"), strings.Contains(lower, "broken pipe"):
		return &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	}
	return fmt.Errorf("%w: %s", ErrForward, message)
}

func (c *forwardedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *forwardedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *forwardedConn) explain(err error) error {
	if failure := c.failure.Load(); failure != nil && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe)) {
		return *failure
	}
	return err
}

// A pipe refuses a deadline once its other end has closed. A socket does not, and
// the caller must get as far as Read to learn why it closed.

func (c *forwardedConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *forwardedConn) SetReadDeadline(t time.Time) error {
	_ = c.Conn.SetReadDeadline(t)
	return nil
}

func (c *forwardedConn) SetWriteDeadline(t time.Time) error {
	_ = c.Conn.SetWriteDeadline(t)
	return nil
}

func (c *forwardedConn) Close() error { return errors.Join(c.Conn.Close(), c.socket.Close()) }
