package traffic

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
)

// A protocol is what clients speak on a port.
type protocol uint8

const (
	unknown protocol = iota // the first client to connect finds out
	plainTCP
	plainHTTP
	httpOverTLS
	h2c
	plainGRPC
	grpcOverTLS
)

var (
	httpNames = []string{
		"http", "https", "web", "api", "ui", "metrics", "kubernetes.io/ws", "kubernetes.io/wss",
		"80", "443", "3000", "5000", "8000", "8080", "8443",
	}
	// Some of these servers log an HTTP request as an attack, so they never get one.
	otherNames = []string{
		"tcp", "redis", "postgres", "postgresql", "mysql", "mongo", "mongodb", "amqp", "mqtt", "kafka", "memcache",
		"smtp", "ssh", "22", "25", "53", "389", "1433", "1883", "2181", "3306", "4222", "4369", "5432", "5672", "6379",
		"9042", "9092", "11211", "26379", "27017",
	}
)

// identify takes the protocol from a probe on the port, or else from the port's
// names and numbers, if these leave no doubt. It also collects the port's hosts.
func (p *Port) identify(pod *corev1.PodSpec) {
	p.names = append(p.names, strconv.Itoa(p.Number))
	for _, route := range p.Routes {
		if route.Host != "" {
			p.hosts = append(p.hosts, strings.Replace(route.Host, "*", "www", 1))
		}
	}
	for _, c := range podspec.Containers(pod) {
		for _, h := range podspec.Handlers(c) {
			if h.Host() == "" && h.Port(c) == p.Number {
				p.protocol = cmp.Or(p.protocol, protocolOf(h))
				p.learnFrom(h.HTTPGet)
			}
		}
		for _, declared := range c.Ports {
			if int(declared.ContainerPort) == p.Number {
				p.names = append(p.names, declared.Name)
			}
		}
	}
	p.likelyHTTP = p.likelyHTTP || p.named(httpNames) || p.Routes != nil
	if p.protocol == unknown && !p.likelyHTTP && p.named(otherNames) {
		p.protocol = plainTCP
	}
}

func (p *Port) learnFrom(get *corev1.HTTPGetAction) {
	if get == nil {
		return
	}
	p.probePaths = append(p.probePaths, get.Path)
	for _, header := range get.HTTPHeaders {
		if strings.EqualFold(header.Name, "Host") {
			p.hosts = append(p.hosts, header.Value)
		}
	}
}

func (p protocol) isGRPC() bool { return p == plainGRPC || p == grpcOverTLS }

func (p protocol) scheme() string {
	if p == httpOverTLS || p == grpcOverTLS {
		return "https"
	}
	return "http"
}

func protocolOf(h podspec.Handler) protocol {
	switch get := h.HTTPGet; {
	case h.GRPC != nil && h.GRPC.Mode != nil && *h.GRPC.Mode == corev1.GRPCProbeModeTLS:
		return grpcOverTLS
	case h.GRPC != nil:
		return plainGRPC
	case get == nil:
		return unknown
	case get.Scheme == corev1.URISchemeHTTPS:
		return httpOverTLS
	case get.Protocol != nil && *get.Protocol == corev1.HTTPProtocolHTTP2:
		return h2c
	}
	return plainHTTP
}

// firstAnswerWait is how long a server has to answer before it is taken for one
// that waits for more input.
const firstAnswerWait = 3 * time.Second

// detect sends one HTTP request, and tells the protocol from the reply. It returns
// an error if the port gives no sign of life.
func (p *Port) detect(ctx context.Context, address string, dial dialFunc) (protocol, error) {
	reply, err := p.firstBytes(ctx, address, dial)
	const settingsFrame = 4 // with which every HTTP/2 server begins
	switch {
	case err != nil:
		return unknown, err
	case len(reply) >= 9 && reply[0] == 0 && reply[3] == settingsFrame:
		return plainGRPC, nil
	case bytes.HasPrefix(reply, []byte("HTTP/")) && !bytes.HasSuffix(reply, []byte(" 400")):
		return plainHTTP, nil
	}
	// A TLS server answers clear text with a 400, an alert or nothing.
	switch secure := p.detectTLS(ctx, address, dial); {
	case secure != unknown:
		return secure, nil
	case bytes.HasPrefix(reply, []byte("HTTP/")):
		return plainHTTP, nil
	}
	return plainTCP, nil
}

// firstBytes returns nothing, and no error, if the server closes the connection.
func (p *Port) firstBytes(ctx context.Context, address string, dial dialFunc) ([]byte, error) {
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// A server that closes early shows in the read.
	host := append(slices.Clip(p.hosts), address)[0]
	_, _ = fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nConnection: close\r\n\r\n", host, userAgent)
	reader, statusLine := bufio.NewReader(conn), len("HTTP/1.1 200")
	if !p.likelyHTTP {
		_ = conn.SetReadDeadline(time.Now().Add(firstAnswerWait))
	}
	reply, err := reader.Peek(statusLine)
	if half, ok := conn.(interface{ CloseWrite() error }); ok && len(reply) == 0 &&
		errors.Is(err, os.ErrDeadlineExceeded) {
		// A live server that only reads, such as a log collector, closes when its input ends.
		_, _ = half.CloseWrite(), conn.SetReadDeadline(time.Time{})
		reply, _ = reader.Peek(statusLine)
	}
	if len(reply) == 0 {
		return nil, ctx.Err()
	}
	return reply, nil
}

func (p *Port) detectTLS(ctx context.Context, address string, dial dialFunc) protocol {
	ctx, cancel := context.WithTimeout(ctx, firstAnswerWait)
	defer cancel()
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return unknown
	}
	defer conn.Close()
	config, wantsCertificate := unverifiedTLS(), false
	config.NextProtos = []string{"http/1.1", "h2"}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		wantsCertificate = true
		return &tls.Certificate{}, nil
	}
	secure := tls.Client(conn, config)
	switch err := secure.HandshakeContext(ctx); {
	case wantsCertificate:
		return plainTCP // these clients have none
	case err != nil:
		return unknown
	case secure.ConnectionState().NegotiatedProtocol != "" || p.likelyHTTP:
		return httpOverTLS
	}
	return plainTCP
}

func unverifiedTLS() *tls.Config {
	//nolint:gosec // the certificate is for the Service's name, and clients dial the pod's address
	return &tls.Config{InsecureSkipVerify: true}
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)
