// Package healthprobe makes sondelet a replacement for grpc-health-probe. It has
// that tool's flags, messages and exit codes, because scripts depend on them.
//
// It does not use package probe, which follows the kubelet: grpc-health-probe has
// two timeouts, takes any gRPC target, and honours proxy variables.
package healthprobe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/text"
)

// Command is the first argument that selects this mode.
const Command = "grpc-health-probe"

// The exit codes of grpc-health-probe.
const (
	exitServing = iota
	exitBadOptions
	exitNoConnection
	exitCallFailed
	exitNotServing
)

// maxMessage limits the text that a server can put in the output.
const maxMessage = 10 << 10

// IsProgramName reports whether a program at this path should act as grpc-health-probe.
// That tool's releases have names such as grpc_health_probe-linux-amd64.
func IsProgramName(path string) bool {
	return strings.HasPrefix(strings.ReplaceAll(filepath.Base(path), "_", "-"), Command)
}

// Listing puts the command in sondelet's help. Main runs it, because cobra has
// other rules for flags and exit codes.
func Listing() *cobra.Command {
	cmd := &cobra.Command{
		Use:   Command,
		Short: "Act as grpc_health_probe, with its flags, messages and exit codes",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return cli.Usage(cmd, errors.New(Command+" must be the first argument"))
		},
	}
	cmd.SetHelpFunc(func(cmd *cobra.Command, _ []string) { _, _ = parse([]string{"-h"}, cmd.OutOrStdout()) })
	return cmd
}

// Main makes one health check, and returns the exit code.
func Main(streams *cli.Streams, args []string) int {
	o, err := parse(args, streams.Err)
	if err != nil {
		return exitBadOptions // the flag package has printed it
	}
	if o.version {
		fmt.Fprintln(streams.Out, "sondelet", cli.Version())
		return exitServing
	}
	if err := o.validate(); err != nil {
		fmt.Fprintln(streams.Err, "error:", err)
		return exitBadOptions
	}
	progress := io.Discard
	if o.verbose {
		progress = streams.Err
		fmt.Fprintln(progress, strings.Join(o.describe(), "\n"))
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		fmt.Fprintf(streams.Err, "cancellation received (signal: %v)\n", <-signals)
		cancel()
	}()

	code, message := o.check(ctx, progress)
	if code != exitServing {
		message = text.Shorten(text.Clean(o.redactor().String(message)), maxMessage)
	}
	fmt.Fprintln(streams.Err, message)
	return code
}

func (o *options) check(ctx context.Context, progress io.Writer) (code int, message string) {
	creds := insecure.NewCredentials()
	if o.tls {
		config, err := o.tlsConfig()
		if err != nil {
			return exitBadOptions, "failed to initialize tls credentials. error=" + err.Error()
		}
		creds = credentials.NewTLS(config)
	}

	fmt.Fprintln(progress, "establishing connection")
	began := time.Now()
	conn, err := o.connect(ctx, creds)
	if errors.Is(err, context.DeadlineExceeded) {
		return exitNoConnection, fmt.Sprintf("timeout: failed to connect service %q within %v", o.addr, o.connectTimeout)
	} else if err != nil {
		return exitNoConnection, fmt.Sprintf("error: failed to connect service at %q: %v", o.addr, err)
	}
	defer conn.Close()
	connected := time.Now()
	fmt.Fprintf(progress, "connection established (took %v)\n", connected.Sub(began))

	ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(ctx, o.metadata), o.rpcTimeout)
	defer cancel()
	reply, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: o.service})
	switch {
	case status.Code(err) == codes.Unimplemented:
		return exitCallFailed, "error: this server does not implement the grpc health protocol (grpc.health.v1.Health): " + status.Convert(err).Message()
	case status.Code(err) == codes.DeadlineExceeded:
		return exitCallFailed, fmt.Sprintf("timeout: health rpc did not complete within %v", o.rpcTimeout)
	case err != nil:
		return exitCallFailed, "error: health rpc failed: " + err.Error()
	case reply.GetStatus() != healthpb.HealthCheckResponse_SERVING:
		return exitNotServing, fmt.Sprintf("service unhealthy (responded with %q)", reply.GetStatus().String())
	}
	fmt.Fprintf(progress, "time elapsed: connect=%v rpc=%v\n", connected.Sub(began), time.Since(connected))
	return exitServing, "status: SERVING"
}

// connect blocks, and retries a refused connection until the time is up.
//
//nolint:staticcheck // the newer grpc.NewClient resolves addresses differently, and does not block
func (o *options) connect(ctx context.Context, creds credentials.TransportCredentials) (*grpc.ClientConn, error) {
	ctx, cancel := context.WithTimeout(ctx, o.connectTimeout)
	defer cancel()
	dialOptions := []grpc.DialOption{grpc.WithTransportCredentials(creds), grpc.WithUserAgent(o.userAgent), grpc.WithBlock()}
	if o.gzip {
		// Importing encoding/gzip instead would make every gRPC probe announce gzip, which the kubelet does not.
		dialOptions = append(dialOptions, grpc.WithCompressor(grpc.NewGZIPCompressor()), grpc.WithDecompressor(grpc.NewGZIPDecompressor()))
	}
	return grpc.DialContext(ctx, o.addr, dialOptions...)
}
