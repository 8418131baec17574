package diagnose_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/internal/puppet"
)

// An app serves a listener until it closes. Each one here has one fault.
type app = func(net.Listener) error

func quiet() *log.Logger { return log.New(io.Discard, "", 0) }

func serving(handler http.HandlerFunc, change ...func(*http.Server)) app {
	return func(l net.Listener) error {
		s := &http.Server{Handler: handler, ErrorLog: quiet()}
		defer s.Close()
		for _, each := range change {
			each(s)
		}
		if s.TLSConfig != nil {
			return s.ServeTLS(l, "", "")
		}
		return s.Serve(l)
	}
}

func answering(code int, change ...func(*http.Server)) app {
	return serving(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }, change...)
}

func alsoH2C(s *http.Server) {
	s.Protocols = new(http.Protocols)
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
}

func mutualTLS() *tls.Config {
	config := puppet.TLSConfig()
	config.ClientAuth = tls.RequireAnyClientCert
	return config
}

func withMutualTLS(s *http.Server) { s.TLSConfig = mutualTLS() }

func withNamesOnly(s *http.Server) {
	s.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, errors.New("no such name") }}
}

func withTLSButNoHTTP2(l net.Listener) error {
	return puppet.ServeHTTP(tls.NewListener(l, puppet.TLSConfig()))
}

// localOnly answers code to any Host but localhost; for 0 it hangs up.
func localOnly(code int) app {
	return serving(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.Host, "localhost"):
		case code == 0:
			panic(http.ErrAbortHandler)
		default:
			w.WriteHeader(code)
		}
	})
}

func aborting(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// redisLike speaks a protocol of its own.
func redisLike(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		_, _ = conn.Read(make([]byte, 4096))
		fmt.Fprint(conn, "-ERR unknown command\r\n")
		_ = conn.Close()
	}
}

// frozen never accepts, so only the kernel answers.
func frozen(l net.Listener) error {
	for {
		raw, err := l.(*net.TCPListener).SyscallConn()
		if err == nil {
			err = raw.Control(func(uintptr) {})
		}
		if err != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func grpcApp(register func(*grpc.Server), options ...grpc.ServerOption) app {
	return func(l net.Listener) error {
		s := grpc.NewServer(options...)
		defer s.Stop()
		register(s)
		return s.Serve(l)
	}
}

func noServices(*grpc.Server) {}

func stockHealth(s *grpc.Server) { healthpb.RegisterHealthServer(s, health.NewServer()) }

type namedHealth struct {
	healthpb.UnimplementedHealthServer
}

func (namedHealth) Check(context.Context, *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	return nil, status.Error(codes.NotFound, "unknown service")
}

func healthByNameOnly(s *grpc.Server) { healthpb.RegisterHealthServer(s, namedHealth{}) }

func grpcWithMutualTLS(l net.Listener) error {
	return grpcApp(stockHealth, grpc.Creds(credentials.NewTLS(mutualTLS())))(l)
}

func grpcWithLogin(l net.Listener) error {
	return grpcApp(stockHealth, grpc.UnaryInterceptor(func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
		return nil, status.Error(codes.Unauthenticated, "no token")
	}))(l)
}

// A wiretap records where a prober dials, and all that it sends.
type wiretap struct {
	mu    sync.Mutex
	dials []string
	sent  strings.Builder
}

func (w *wiretap) dial(ctx context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dials = append(w.dials, address)
	w.mu.Unlock()
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return tapped{conn, w}, nil
}

// take returns what was recorded, and forgets it.
func (w *wiretap) take() (dials []string, sent string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	dials, sent, w.dials = w.dials, w.sent.String(), nil
	w.sent.Reset()
	return dials, sent
}

type tapped struct {
	net.Conn
	tap *wiretap
}

func (c tapped) Write(p []byte) (int, error) {
	c.tap.mu.Lock()
	c.tap.sent.Write(p)
	c.tap.mu.Unlock()
	return c.Conn.Write(p)
}
