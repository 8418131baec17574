package puppet

import (
	"compress/gzip"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// ServeHTTP serves Routes over HTTP/1.1.
func ServeHTTP(l net.Listener) error { return Log(logToFile).server().Serve(l) }

func coldUntil(warm time.Time, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/job/") && time.Now().Before(warm) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (note Log) server() *http.Server {
	return &http.Server{Handler: note.routes(), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
}

// TLSConfig has a certificate that is self-signed, nameless and expired.
func TLSConfig() *tls.Config {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	expired := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der := must(x509.CreateCertificate(rand.Reader, expired, expired, key.Public(), key))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}

// ServeHTTPS serves Routes over TLS, with HTTP/2 on offer.
func ServeHTTPS(l net.Listener) error { return Log(logToFile).serveHTTPS(l) }

func (note Log) serveHTTPS(l net.Listener) error {
	s := note.server()
	s.TLSConfig = TLSConfig()
	return s.ServeTLS(l, "", "")
}

// ServeH2C speaks HTTP/2 with prior knowledge and nothing else.
func ServeH2C(l net.Listener) error { return Log(logToFile).serveH2C(l) }

func (note Log) serveH2C(l net.Listener) error {
	s := note.server()
	s.Protocols = new(http.Protocols)
	s.Protocols.SetUnencryptedHTTP2(true)
	return s.Serve(l)
}

// ServeTCP reads each connection to its end.
func ServeTCP(l net.Listener) error { return Log(logToFile).serveTCP(l) }

func (note Log) serveTCP(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		n, err := io.Copy(io.Discard, conn)
		note("tcp", Fields{"bytes": n, "reset": err != nil})
		_ = conn.Close()
	}
}

// Routes answers as the path of each request tells it to.
func Routes() http.Handler { return Log(logToFile).routes() }

func (note Log) routes() http.Handler {
	var mu sync.Mutex
	calls := map[string]int{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		note("http", Fields{"method": r.Method, "uri": r.RequestURI, "proto": r.Proto, "host": r.Host, "headers": r.Header})
		route, arg, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		n, _ := strconv.Atoi(arg)
		switch route {
		case "status": // /status/503
			w.WriteHeader(n)
			fmt.Fprint(w, "status body")
		case "seq": // /seq/200,500 answers in turn and repeats the last
			steps := strings.Split(arg, ",")
			mu.Lock()
			step := min(calls[r.RequestURI], len(steps)-1)
			calls[r.RequestURI]++
			mu.Unlock()
			w.WriteHeader(must(strconv.Atoi(steps[step])))
		case "sleep", "job": // /sleep/2s
			select {
			case <-time.After(must(time.ParseDuration(arg))):
			case <-r.Context().Done():
			}
		case "redirect": // /redirect?to=URL
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
		case "hops": // /hops/3 redirects three times
			if n > 0 {
				http.Redirect(w, r, "/hops/"+strconv.Itoa(n-1), http.StatusFound)
			}
		case "endless":
			for r.Context().Err() == nil {
				fmt.Fprint(w, strings.Repeat("x", 4096))
			}
		case "stall": // headers, then nothing
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case "short": // fewer bytes than announced
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "x")
		case "gzip":
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			fmt.Fprint(z, "ok")
			_ = z.Close()
		case "raw": // /raw?bytes=TEXT writes TEXT and hangs up
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprint(conn, r.URL.Query().Get("bytes"))
			_ = conn.Close()
		default:
			fmt.Fprint(w, "ok")
		}
	})
}

// ServeGRPC serves gRPC health, which answers as the service's name tells it to.
func ServeGRPC(l net.Listener) error { return Log(logToFile).serveGRPC(l) }

func (note Log) serveGRPC(l net.Listener) error { return note.serveHealth(l) }

// ServeGRPCTLS is ServeGRPC over TLS.
func ServeGRPCTLS(l net.Listener) error { return Log(logToFile).serveGRPCTLS(l) }

func (note Log) serveGRPCTLS(l net.Listener) error {
	return note.serveHealth(l, grpc.Creds(credentials.NewTLS(TLSConfig())))
}

func (note Log) serveHealth(l net.Listener, options ...grpc.ServerOption) error {
	s := grpc.NewServer(options...)
	defer s.Stop()
	health.RegisterHealthServer(s, healthServer{note: note})
	return s.Serve(l)
}

type healthServer struct {
	health.UnimplementedHealthServer
	note Log
}

func (h healthServer) Check(ctx context.Context, r *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	h.note("grpc", Fields{"service": r.Service, "agent": md.Get("user-agent")})
	switch r.Service {
	case "":
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
	case "not-serving":
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_NOT_SERVING}, nil
	case "unknown":
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_UNKNOWN}, nil
	case "unimplemented":
		return nil, status.Error(codes.Unimplemented, "no health service")
	case "slow":
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return nil, status.Error(codes.NotFound, "unknown service")
}
