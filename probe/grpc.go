package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// grpcBufferSize holds a whole check. grpc-go's default is 32 KiB each way.
const grpcBufferSize = 2 << 10

// GRPC calls grpc.health.v1.Health/Check once, on a new connection, and passes
// on SERVING.
type GRPC struct {
	Host string
	Port int
	// Service is the name to ask about; empty means the whole server.
	Service string
	// UseTLS connects with TLS in place of clear text.
	UseTLS bool
	// TLS configures UseTLS; nil verifies nothing, like the kubelet.
	TLS *tls.Config
	// UserAgent replaces the default, to which grpc-go adds its own version.
	UserAgent string
	// Metadata is sent with the call. The kubelet sends none.
	Metadata map[string][]string
	// Authority replaces the :authority header, which is Host and Port by default.
	// Over TLS it is also the server name, and must equal TLS.ServerName if that is set.
	Authority string
	Dial      DialFunc
}

// Probe implements [Prober].
func (p *GRPC) Probe(ctx context.Context, timeout time.Duration) Result {
	watch := &stopwatch{began: time.Now()}
	result := p.attempt(ctx, timeout, watch)
	if ctx.Err() != nil && !result.Outcome.Passed() {
		result = errored(ctx.Err())
	}
	return watch.stamp(result)
}

func (p *GRPC) attempt(ctx context.Context, timeout time.Duration, watch *stopwatch) Result {
	ctx, cancel := withTimeout(ctx, timeout)
	defer cancel()
	conns := &connSet{dial: p.Dial}
	defer conns.close()

	address := hostPort(p.Host, p.Port)
	creds := insecure.NewCredentials()
	if p.UseTLS {
		creds = credentials.NewTLS(tlsOrUnverified(p.TLS))
	}
	client, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(creds),
		grpc.WithUserAgent(cmp.Or(p.UserAgent, UserAgent)),
		grpc.WithAuthority(p.Authority),
		grpc.WithNoProxy(),
		grpc.WithReadBufferSize(grpcBufferSize),
		grpc.WithWriteBufferSize(grpcBufferSize),
		grpc.WithIdleTimeout(0),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			watch.enter(connecting)
			conn, err := conns.open(ctx, address)
			if err == nil && p.UseTLS {
				watch.enter(handshaking)
			}
			prepareHeaderDecoder()
			return conn, err
		}))
	if err != nil {
		return failed(fmt.Errorf("error: failed to connect service at %q: %w", address, err))
	}
	defer client.Close()

	if !awaitReady(ctx, client) {
		cause := conns.dialError()
		if errors.Is(cause, ErrLocal) {
			return errored(cause)
		}
		result := failed(fmt.Errorf("timeout: failed to connect service %q within %v: %w", address, timeout, ctx.Err()))
		result.Err = errors.Join(result.Err, cause)
		return result
	}
	watch.enter(awaiting)
	if len(p.Metadata) > 0 {
		md := metadata.MD{}
		for name, values := range p.Metadata {
			md.Append(name, values...)
		}
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	reply, err := healthpb.NewHealthClient(client).Check(ctx, &healthpb.HealthCheckRequest{Service: p.Service}, grpc.ForceCodecV2(healthCodec{}))
	return judgeHealth(reply, err, timeout)
}

// prepareHeaderDecoder makes hpack build its Huffman table, which it does on first use.
// That is better done while the server accepts the connection than after its reply.
var prepareHeaderDecoder = sync.OnceFunc(func() { _, _ = hpack.HuffmanDecodeToString(nil) })

// awaitReady blocks like the dial in grpcProber.Probe in pkg/probe/grpc. So a closed
// port uses up the whole timeout, and a server that starts meanwhile passes.
func awaitReady(ctx context.Context, client *grpc.ClientConn) bool {
	for {
		state := client.GetState()
		if state == connectivity.Ready {
			return true
		}
		if state == connectivity.Idle {
			client.Connect()
		}
		if !client.WaitForStateChange(ctx, state) {
			return false
		}
	}
}

func judgeHealth(reply *healthpb.HealthCheckResponse, err error, timeout time.Duration) Result {
	result := Result{Outcome: Failure, Err: err}
	switch code := status.Code(err); {
	case code == codes.Unimplemented:
		result.Message = "error: this server does not implement the grpc health protocol (grpc.health.v1.Health): " + status.Convert(err).Message()
	case code == codes.DeadlineExceeded:
		result.Message = fmt.Sprintf("timeout: health rpc did not complete within %v", timeout)
		result.Err = errors.Join(err, context.DeadlineExceeded)
	case err != nil:
		result.Message = "error: health rpc probe failed: " + err.Error()
	case reply.GetStatus() != healthpb.HealthCheckResponse_SERVING:
		result.Message = fmt.Sprintf("service unhealthy (responded with %q)", reply.GetStatus().String())
	default:
		return Result{Outcome: Success, Message: "service healthy"}
	}
	if len(result.Message) > maxOutput {
		result.Message, result.Truncated = result.Message[:maxOutput], true
	}
	return result
}
